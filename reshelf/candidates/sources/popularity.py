"""The popularity baselines: overall, recent, and within the session."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reshelf.api.parameters import Positive
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import ItemScores, SparseScores
from reshelf.core.jit import Floats, Ints
from reshelf.events.schema import DAY
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays


@dataclass(kw_only=True)
class PopularSource(TrainableSource):
    """score(i) = i's fraction of all interactions."""

    def select_interactions(self, dataset: SessionDataset) -> Ints:
        """Return the item of each interaction to count."""
        return dataset.items

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        counts = np.bincount(self.select_interactions(dataset), minlength=dataset.item_count)
        return {"shares": (counts / max(counts.sum(), 1)).astype(np.float32)}

    def prepare_scoring(self) -> None:
        fractions = self.model["shares"]
        order = np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)]
        # ABSENT is -1, so it selects the appended NaN.
        scores = np.append(fractions, np.float32(np.nan))[self.state_to_model_index]
        self.popularity = PopularityScores(self.model_to_state_index[order], scores)

    def score_items(self, context: RequestContext) -> ItemScores:
        return self.popularity


@dataclass(kw_only=True)
class RecentlyPopularSource(PopularSource):
    """score(i) = i's fraction of the interactions in the log's last `days` days."""

    days: Positive = 1.0

    def select_interactions(self, dataset: SessionDataset) -> Ints:
        return dataset.items[dataset.times.max(initial=0) - dataset.times <= self.days * DAY]


@dataclass(kw_only=True)
class SessionPopularSource(PopularSource):
    """score(i) = i's interaction count in this session + its fraction of all interactions, which only breaks ties."""

    def score_items(self, context: RequestContext) -> ItemScores:
        interactions = context.visitor.interactions
        items = interactions["item"][interactions["sessions_ago"] == 0]
        counts = SparseScores.from_items(items, np.ones(len(items), np.float32))
        return SessionPopularityScores(self.popularity, counts, counts.get_top_k(len(items)))


class PopularityScores(NamedTuple):
    ranked_items: Ints  # the items with a positive score, highest first
    scores: Floats  # by state index

    def get_top_k(self, k: int) -> Ints:
        return self.ranked_items[:k]

    def get_scores(self, item_indices: Ints) -> Floats:
        return self.scores.take(item_indices, mode="clip")[None]


class SessionPopularityScores(NamedTuple):
    popularity: PopularityScores
    session_counts: SparseScores
    session_items: Ints

    def get_top_k(self, k: int) -> Ints:
        union = dict.fromkeys(self.session_items.tolist() + self.popularity.get_top_k(k).tolist())
        items = np.array(list(union), np.int32)
        return SparseScores.from_items(items, self.get_scores(items)[0]).get_top_k(k)

    def get_scores(self, item_indices: Ints) -> Floats:
        fractions = self.popularity.get_scores(item_indices)
        return np.fmax(fractions, self.session_counts.get_scores(item_indices) + np.fmax(fractions, 0))
