"""The rows of a response, and their scores after the business rules."""

from typing import NamedTuple

import numpy as np

from reshelf.core.jit import Doubles, Flags, Records

UNSCORED_ROW = -1  # the row of a backfilled or pinned item that the reranker did not score


class RankedRows(NamedTuple):
    """The items of a response, best first. The last two fields are None if no rules were applied."""

    rows: Records  # of the candidate set
    scores: list[float]
    model_scores: Doubles | None = None  # the scores before the rules
    is_featured: Flags | None = None  # pinned or boosted

    @classmethod
    def from_rule_result(cls, rows: Records, model_scores: Doubles, is_featured: Flags) -> "RankedRows":
        """Derive non-increasing `scores`: an item that a rule has moved takes the score of its new neighbor."""
        upper_bounds = np.minimum.accumulate(np.where(is_featured, np.inf, model_scores))
        lower_bounds = np.maximum.accumulate(np.where(is_featured, -np.inf, upper_bounds)[::-1])[::-1]
        scores = np.minimum.accumulate(model_scores.clip(lower_bounds, upper_bounds))
        return cls(rows, scores.tolist(), model_scores, is_featured)
