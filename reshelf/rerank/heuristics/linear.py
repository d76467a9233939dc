"""The `rules` reranker: a linear model with fixed weights, and the fallback wherever there is no trained model."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Floats, Records, kernel
from reshelf.rerank.base import Reranker

# Each feature is first divided by its maximum over the candidates. Negative and missing values count as 0.
FEATURE_WEIGHTS = {
    "sknn.score": 0.5,
    "popularity_week": 0.3,
    "sales_month": 0.8,
    "category_ratio_1": 0.9,
    "brand_ratio_1": 0.15,
    "title_affinity": 0.7,
    "discount_level": 0.1,
}
# An item in the visitor's history gains REMINDER_BONUS × (1 + 1 / (1 + items_since)).
REMINDER_BONUS = np.float32(2)
# In an input list, an item loses RANK_PENALTY × log(its position).
RANK_PENALTY = np.float32(0.7)
# In recommendations, an item loses this if it was carted in this session, or was purchased and is not replenishable.
OWNED_PENALTY = np.float32(5)

FEATURE_NAMES, WEIGHT_VALUES = (*FEATURE_WEIGHTS, "items_since"), tuple(FEATURE_WEIGHTS.values())
REMINDER_ROW, PENALTY_ROW, TOTAL_ROW = range(len(FEATURE_WEIGHTS), len(FEATURE_WEIGHTS) + 3)


@dataclass(kw_only=True)
class LinearHeuristicReranker(Reranker):
    """Ranks reminders first, then by similar sessions, trends and intent, and stays close to an input order."""

    suppresses_owned = True

    def get_required_sources(self) -> tuple[str, ...]:
        return ("sknn",)

    def score(self, candidates: CandidateSet) -> Floats:
        return _compute_contributions(candidates)[TOTAL_ROW]

    def explain(self, candidates: CandidateSet, rows: Records) -> dict[str, Floats]:
        names = [*FEATURE_NAMES, "engine_rank" if candidates.context.objective == "list" else "in_cart"]
        return dict(zip(names, _compute_contributions(candidates)[:TOTAL_ROW, rows], strict=True))


def _compute_contributions(candidates: CandidateSet) -> Floats:
    """Return a row for each weighted feature, then REMINDER_ROW, PENALTY_ROW and TOTAL_ROW, with a column per item."""
    totals = np.zeros(len(candidates), np.float32)
    matrix = np.array([*map(candidates.get_feature, FEATURE_NAMES), _compute_penalties(candidates), totals])
    _apply_weights(matrix)
    return matrix


@kernel
def _apply_weights(matrix: Floats) -> None:
    """Replace the feature values in `matrix` by their contributions, and sum them into TOTAL_ROW."""
    zero, one = np.float32(0), np.float32(1)
    for row, weight in enumerate(WEIGHT_VALUES):
        maximum = np.float32(1e-30)
        for item in range(matrix.shape[1]):
            matrix[row, item] = matrix[row, item] if matrix[row, item] > 0 else zero
            maximum = max(maximum, matrix[row, item])
        for item in range(matrix.shape[1]):
            matrix[row, item] *= np.float32(weight) / maximum
    for item in range(matrix.shape[1]):
        items_since = matrix[REMINDER_ROW, item]
        bonus = zero if np.isnan(items_since) else REMINDER_BONUS + REMINDER_BONUS / (one + items_since)
        matrix[REMINDER_ROW, item] = bonus
        matrix[PENALTY_ROW, item] = -matrix[PENALTY_ROW, item]
        for row in range(TOTAL_ROW):
            matrix[TOTAL_ROW, item] += matrix[row, item]


def _compute_penalties(candidates: CandidateSet) -> Floats:
    if candidates.context.objective == "list":
        return _compute_rank_penalties(len(candidates))
    return OWNED_PENALTY * candidates.ownership.is_owned


@lru_cache(maxsize=16)
def _compute_rank_penalties(item_count: int) -> Floats:
    return RANK_PENALTY * np.log(np.arange(1, item_count + 1, dtype=np.float32))
