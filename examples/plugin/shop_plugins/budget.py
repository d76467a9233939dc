from dataclasses import dataclass

import numpy as np

from reshelf import Reranker


@dataclass(kw_only=True)
class BudgetReranker(Reranker):
    """Popular items first, with a penalty for those priced above the visitor's recent items."""

    penalty: float = 1.0

    def score(self, candidates):
        popularity = np.log(candidates.get_feature("popularity_week") + 1e-4)
        excess = np.fmax(candidates.get_feature("price_against_habit") - 1, 0)  # fmax turns NaN into 0
        return popularity - self.penalty * excess
