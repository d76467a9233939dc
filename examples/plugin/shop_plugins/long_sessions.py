from dataclasses import dataclass

import numpy as np

from reshelf import SparseScores, TrainableSource


@dataclass(kw_only=True)
class LongSessionSource(TrainableSource):
    """The items that are popular in sessions of at least `min_length` interactions."""

    min_length: int = 3

    def fit_parameters(self, dataset):
        is_long = np.bincount(dataset.sessions)[dataset.sessions] >= self.min_length
        return {"counts": np.bincount(dataset.items[is_long])}

    def prepare_scoring(self):
        counts = self.model["counts"]
        self.scores = SparseScores.from_items(self.model_to_state_index[: len(counts)], counts)

    def score_items(self, context):
        return self.scores
