from dataclasses import dataclass

import numpy as np

from reshelf import FitResult, TrainableReranker

FEATURES = ("viewed_before", "category_ratio_1", "popularity_week", "discounted")


def get_inputs(candidates):
    return np.nan_to_num(np.column_stack([candidates.get_feature(name) for name in FEATURES]))


@dataclass(kw_only=True)
class RidgeReranker(TrainableReranker):
    """Ridge regression of whether the visitor chose an item. One model serves all objectives."""

    alpha: float = 1.0

    def build_example(self, request, candidates, timeline):
        return get_inputs(candidates), np.isin(candidates.items, list(request.relevance_grades))

    def fit(self, examples, schema, current):
        if not examples:
            return [FitResult("list", 0, "none", "the log has no interactions")]
        inputs, labels = (np.concatenate(parts) for parts in zip(*examples, strict=True))
        self.weights = np.linalg.solve(inputs.T @ inputs + self.alpha * np.eye(len(FEATURES)), inputs.T @ labels)
        return [FitResult("list", len(examples), "new model", f"fitted on {len(labels):,} items")]

    def score(self, candidates):
        return get_inputs(candidates) @ self.weights

    def save(self):
        return {"weights": self.weights}

    def load(self, arrays, schema):
        self.weights = arrays["weights"]
