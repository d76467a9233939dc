"""Reminders (Lerche, Jannach and Ludewig, 2016): items from the visitor's history rank first."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.scores import SparseScores
from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Records
from reshelf.events.schema import CLICK, PURCHASE, VIEW
from reshelf.rerank.heuristics.single_signal import (
    AttributeNames,
    SingleFactorReranker,
    get_attribute_ratios,
    to_filter_scores,
)
from reshelf.state.catalog import CATEGORY
from reshelf.state.visitor_history import MAX_HISTORY_SESSIONS, build_visitor_history

# Small enough that recency only breaks the ties of a similarity.
TIE_BREAK_WEIGHT = np.float32(1e-3)


@dataclass(kw_only=True)
class RecencyReranker(SingleFactorReranker):
    """Ranks the items of this session and the `sessions` before it by their latest interaction. Others score 0."""

    factor = "reminders"

    sessions: Annotated[int, Meta(ge=0, le=MAX_HISTORY_SESSIONS)] = 6

    def score(self, candidates: CandidateSet) -> Floats:
        return self._score_recency(candidates, candidates.context.visitor.recent_items)

    def _score_recency(self, candidates: CandidateSet, recent_items: Records) -> Floats:
        """Return scores that decrease linearly from 1, for the newest of `recent_items`, towards 0."""
        items = recent_items["item"][recent_items["sessions_ago"] <= self.sessions]
        return _sum_by_candidate(candidates, items, np.arange(len(items), 0, -1) / max(len(items), 1))

    def _get_interactions(self, candidates: CandidateSet) -> Records:
        interactions = candidates.context.visitor.interactions
        return interactions[interactions["sessions_ago"] <= self.sessions]


@dataclass(kw_only=True)
class RemindReranker(RecencyReranker):
    """Recently viewed: only views and clicks count."""

    def score(self, candidates: CandidateSet) -> Floats:
        visitor = candidates.context.visitor
        views = visitor.interactions[_is_view_or_click(visitor.interactions)]
        view_history = build_visitor_history(views, visitor.exposures, visitor.sessions, visitor.time, NONE)
        return self._score_recency(candidates, view_history.recent_items)


@dataclass(kw_only=True)
class IntensityReranker(RecencyReranker):
    """Ranks by the number of interactions with the item, then by recency."""

    def score(self, candidates: CandidateSet) -> Floats:
        items = self._get_interactions(candidates)["item"]
        return _sum_by_candidate(candidates, items, np.ones(len(items))) + super().score(candidates)


@dataclass(kw_only=True)
class ItemSimilarityReranker(RecencyReranker):
    """Ranks by the fraction of the latest session's interactions with the same attributes (`traits`), then recency."""

    traits: AttributeNames = ("brand", "color", "category", "price_level")

    def score(self, candidates: CandidateSet) -> Floats:
        recency = super().score(candidates)
        similarity = np.fmax(get_attribute_ratios(candidates, self.traits, 1), np.float32(0)).mean(axis=0)
        return (recency > 0) * similarity + TIE_BREAK_WEIGHT * recency


@dataclass(kw_only=True)
class SessionSimilarityReranker(RecencyReranker):
    """score(i) = Σ cos(c, s) over the visitor's own sessions s that contain i, then recency.

    c is the latest session, and s is c itself or one of the `k` earlier ones that are most similar to it.
    """

    k: Annotated[int, Meta(ge=1, le=MAX_HISTORY_SESSIONS)] = 2

    def score(self, candidates: CandidateSet) -> Floats:
        interactions = self._get_interactions(candidates)
        if not len(interactions):
            return np.zeros(len(candidates), np.float32)
        items, columns = np.unique(interactions["item"], return_inverse=True)
        rows = interactions["sessions_ago"] - interactions["sessions_ago"].min()
        incidence = np.zeros((rows.max() + 1, len(items)))  # Row 0 is the latest session.
        incidence[rows, columns] = 1
        cosines = incidence @ incidence[0] / np.sqrt(incidence.sum(axis=1).clip(min=1) * incidence[0].sum())
        neighbors = np.argsort(-cosines, kind="stable")[: self.k + 1]
        similarity = _sum_by_candidate(candidates, items, cosines[neighbors] @ incidence[neighbors])
        return similarity + TIE_BREAK_WEIGHT * super().score(candidates)


@dataclass(kw_only=True)
class FeatureFilter(SingleFactorReranker):
    """Filters out reminders from a category in which the visitor has purchased, until they view it again."""

    factor = "reminders"

    def score(self, candidates: CandidateSet) -> Floats:
        interactions = candidates.context.visitor.interactions
        is_purchase = interactions["type"] == PURCHASE
        if not is_purchase.any():
            return np.zeros(len(candidates), np.float32)
        is_relevant = is_purchase | _is_view_or_click(interactions)
        # `interactions` is newest first, so a category's first index is its latest interaction.
        categories = _get_categories(candidates, interactions["item"][is_relevant])
        categories, latest_indices = np.unique(categories, return_index=True)
        excluded_categories = categories[is_purchase[is_relevant][latest_indices]]
        is_reminder = np.isin(candidates.items, interactions["item"])
        is_in_excluded_category = np.isin(_get_categories(candidates, candidates.items), excluded_categories)
        return to_filter_scores(is_reminder & is_in_excluded_category)


def _is_view_or_click(interactions: Records) -> Records:
    return (interactions["type"] == VIEW) | (interactions["type"] == CLICK)


def _get_categories(candidates: CandidateSet, items: Records) -> Records:
    """Return each item's category index. An item without a category gets a unique negative one."""
    categories = candidates.context.state.catalog.item_arrays.attributes[items, CATEGORY]
    return np.where(categories == NONE, -items, categories)


def _sum_by_candidate(candidates: CandidateSet, items: Records, values: Records) -> Floats:
    """Return for each candidate the sum of the `values` at its occurrences in `items`, or 0."""
    sums = SparseScores.from_items(np.ascontiguousarray(items), values).get_scores(candidates.items)[0]
    return np.fmax(sums, np.float32(0))
