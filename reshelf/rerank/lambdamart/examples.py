"""Training examples: the features and gains of one request's items, and their position and sampling biases."""

import math
from typing import NamedTuple

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Floats, Records
from reshelf.events.schema import IMPRESSION
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.lambdamart.cold_start import is_cold_item
from reshelf.state.counters import POSITION_DECAY

# By relevance grade: no interaction, click, cart, purchase.
GAINS = np.array([0, 1, 1.5, 2], np.float32)

# A negative is sampled with probability HARD_NEGATIVE_RANK / its best rank in any source, or at least the minimum.
HARD_NEGATIVE_RANK, MIN_SAMPLING_PROBABILITY = 2.0, 0.06
# For subsampled requests, every probability below 1 is multiplied by this.
SUBSAMPLED_NEGATIVE_FRACTION = 0.5


class CompressedMatrix(NamedTuple):
    """A compressed float32 matrix. Uncompressed, the examples' features would be half of the memory of training."""

    content: bytes
    shape: tuple[int, ...]

    @classmethod
    def from_matrix(cls, matrix: Floats) -> "CompressedMatrix":
        import pyarrow

        return cls(pyarrow.compress(matrix.tobytes(), "zstd", asbytes=True), matrix.shape)

    def decompress(self) -> Floats:
        import pyarrow

        content = pyarrow.decompress(self.content, 4 * math.prod(self.shape), "zstd")
        return np.frombuffer(content, np.float32).reshape(self.shape)


class Example(NamedTuple):
    labeled_request: LabeledRequest
    compressed_features: CompressedMatrix
    gains: Floats
    biases: Floats  # added to the scores during training, so that the trees do not fit them
    weight: float
    is_validation: bool  # true for the latest requests
    fallback_scores: Floats | None  # the scores of `rules`, on validation examples and for a warm start
    visitor: int = 0  # a key from `get_session_visitors`, on validation examples

    @property
    def features(self) -> Floats:
        """The matrix of shape (feature_count, item_count), decompressed on each access."""
        return self.compressed_features.decompress()


def compute_gains(request: LabeledRequest, candidates: CandidateSet) -> Floats:
    gains = np.zeros(len(candidates), np.float32)
    for item, grade in request.relevance_grades.items():
        gains[candidates.items == item] = GAINS[grade]
    return gains


def sample_negatives(
    candidates: CandidateSet, gains: Floats, rng: np.random.Generator, is_subsampled: bool = False
) -> tuple[Records, Floats]:
    """Return the positive rows and sampled negative ones, without cold items, and the biases of the logQ correction."""
    scores = np.array([candidates.get_feature_group(source)[0] for source in candidates.sources])
    ranks = np.where(np.isnan(scores), np.inf, (-scores).argsort(kind="stable").argsort() + 1)
    probabilities = np.clip(HARD_NEGATIVE_RANK / ranks.min(axis=0), MIN_SAMPLING_PROBABILITY, 1)
    if is_subsampled:
        probabilities[probabilities < 1] *= SUBSAMPLED_NEGATIVE_FRACTION
    is_sampled = (gains > 0) | (rng.random(len(candidates)) < probabilities)
    rows = np.flatnonzero(is_sampled & ~is_cold_item(candidates))
    return rows, -np.log(probabilities[rows], dtype=np.float32)


def get_impressed_rows(request: LabeledRequest, timeline: Timeline, corrects_bias: bool) -> tuple[Records, Floats]:
    """Return a list's rows with an impression, and their log examination probabilities (0 unless `corrects_bias`)."""
    events = timeline.events[list(request.list_event_indices)]
    rows = np.flatnonzero(events["type"] == IMPRESSION)
    if not len(rows):  # The list was reconstructed from its query.
        return np.arange(len(events)), np.zeros(len(events), np.float32)
    log_positions = np.log(events["position"][rows].clip(min=1), dtype=np.float32)
    return rows, np.float32(-POSITION_DECAY * corrects_bias) * log_positions


def is_reordered(request: LabeledRequest, timeline: Timeline) -> bool:
    """Return whether the list was shown in another order than the engine's."""
    return bool((np.diff(timeline.events["position"][list(request.list_event_indices)]) < 0).any())
