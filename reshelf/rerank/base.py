"""The reranker interfaces."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from reshelf.api.parameters import Component
from reshelf.api.requests import Objective
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.core.jit import Floats, Records
from reshelf.replay.labeling import OBJECTIVES
from reshelf.replay.sampling import select_training_requests
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.store.model_store import ModelArrays

DEFAULT_REQUESTS_PER_OBJECTIVE = 10_000


@dataclass(kw_only=True)
class Reranker(Component):
    """Orders an input list, or the sources' candidates. The shop's business rules apply afterwards.

    Attributes:
        suppresses_owned: Whether the pipeline withholds or demotes the items that the visitor has carted or purchased.
            The published methods rank them as their papers define.
    """

    suppresses_owned: ClassVar[bool] = False

    @abstractmethod
    def score(self, candidates: CandidateSet) -> Floats:
        """Score the items.

        Args:
            candidates: The items, their features and the request. It can be empty.

        Returns:
            One score for each row, higher first, never NaN or +inf. Ties keep the input order, or that of a pipeline's
            only source. -inf removes an item from recommendations, and moves it to the end of an input list.
        """

    def get_required_sources(self) -> tuple[str, ...]:
        """Return the sources whose features `score` reads. The pipeline adds missing ones, with no candidates."""
        return ()

    def explain(self, candidates: CandidateSet, rows: Records) -> dict[str, Floats] | None:
        """Attribute scores to features.

        Args:
            candidates: As in `score`.
            rows: The rows to explain.

        Returns:
            For each feature or group name, its contribution to each row's score. None makes the caller estimate them,
            by scoring again with one group at a time set to its median.
        """
        return None


def score_candidates(reranker: Reranker, candidates: CandidateSet) -> Floats:
    """Call `reranker.score`, and validate a plug-in's result, because kernels do not check array bounds."""
    result = reranker.score(candidates)
    if not reranker.is_plugin:
        return result
    scores, name = np.asarray(result), f"{type(reranker).__name__}.score"
    if scores.shape != (len(candidates),) or scores.dtype.kind not in "biuf":
        expected = f"numbers of shape ({len(candidates)},)"
        raise ValueError(f"{name}: expected {expected}, got {type(result).__name__} of {scores.dtype} {scores.shape}")
    if not scores.max(initial=0) < np.inf:
        row = int(np.argmin(scores < np.inf))
        raise ValueError(f"{name}: expected a finite score or -inf, got {scores[row]} in row {row}")
    # float32 would round large values, such as timestamps, into ties.
    return scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)


class FitResult(NamedTuple):
    """The result of training for one objective.

    Attributes:
        job: The objective.
        cases: The number of examples.
        chosen: What serves: "new model", "current model", "rules", or "none" if the log could not train a model.
        reason: The justification, for the output of `reshelf train`.
    """

    job: Objective
    cases: int
    chosen: str
    reason: str


@dataclass(kw_only=True)
class TrainableReranker(Reranker):
    """A reranker with a model.

    Training replays the log, calls `build_example` at each request of `select_requests`, and passes the examples to
    `fit`. No feature of an example depends on a later event.

    Attributes:
        reads_sources: False lets pipelines that differ only in their sources share one fit.
        fits_objectives_separately: True lets an evaluation skip the examples of the objectives that it does not test.
    """

    reads_sources: ClassVar[bool] = True
    fits_objectives_separately: ClassVar[bool] = False

    def select_requests(self, timeline: Timeline) -> Sequence[LabeledRequest]:
        """Return the past requests to train on. By default, the latest 10,000 of each objective."""
        limit = DEFAULT_REQUESTS_PER_OBJECTIVE
        return [request for objective in OBJECTIVES for request in select_training_requests(timeline, objective, limit)]

    @abstractmethod
    def build_example(self, request: LabeledRequest, candidates: CandidateSet, timeline: Timeline) -> Any:
        """Extract what `fit` needs from one past request.

        Args:
            request: Its `relevance_grades` maps the indices of the items that the visitor chose to grades from 1 to 3.
            candidates: The items and features as `score` would have received them.
            timeline: The encoded log. On a cluster it holds only the request's own events.

        Returns:
            Any picklable value that does not reference `candidates`, or None to skip the request.
        """

    @abstractmethod
    def fit(self, examples: Sequence[Any], schema: FeatureSchema, current: Any) -> list[FitResult]:
        """Fit the model.

        Args:
            examples: The results of `build_example`, in replay order. It can be empty.
            schema: The pipeline's feature names.
            current: The reranker that serves now, or None.

        Returns:
            A result for each objective. If all have `chosen="none"`, no model is stored.
        """

    @abstractmethod
    def save(self) -> ModelArrays:
        """Return the model as NumPy arrays and strings by name."""

    @abstractmethod
    def load(self, arrays: ModelArrays, schema: FeatureSchema) -> None:
        """Restore the model from what `save` returned."""

    def mark_outdated(self) -> None:
        """Record that this reranker was trained under other settings than the one that receives it as `current`."""

    def has_model_for(self, objective: Objective) -> bool:
        """Return False to let the `rules` pipeline serve the objective."""
        return True
