"""Bayesian personalized ranking (Rendle et al., 2009), fitted by implicit."""

from dataclasses import dataclass

import numpy as np

from reshelf.api.parameters import Count, Positive, Seed
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import DotProductScores, ItemScores, create_empty_scores
from reshelf.core.accumulator import ABSENT
from reshelf.errors import NotTrainedError
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays


@dataclass(kw_only=True)
class BprSource(TrainableSource):
    """score(i) = visitor · item + the item's bias.

    The visitor's vector is always folded in from their recent items, so it is never stale and the model stores none.
    """

    factors: Count = 31
    iterations: Count = 30
    learning_rate: Positive = 0.1
    regularization: Positive = 0.01
    by_user: bool = True
    seed: Seed = 0

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        from implicit.cpu.bpr import BayesianPersonalizedRanking
        from implicit.recommender_base import ModelFitError
        from scipy.sparse import csr_matrix

        if not len(dataset.items):
            return {"vectors": np.zeros((0, self.factors + 1), np.float32), "visitor_norm": np.ones(1, np.float32)}
        model = BayesianPersonalizedRanking(
            self.factors,
            self.learning_rate,
            self.regularization,
            iterations=self.iterations,
            num_threads=1,  # More threads make the factors nondeterministic.
            random_state=self.seed,
        )
        try:
            model.fit(csr_matrix(dataset.build_count_matrix(by_user=self.by_user)), show_progress=False)
        except ModelFitError:
            message = f"bpr diverged at learning_rate = {self.learning_rate:g}: set a lower value"
            raise NotTrainedError(message) from None
        norms = np.linalg.norm(model.user_factors[:, :-1], axis=1)
        return {"vectors": model.item_factors, "visitor_norm": np.quantile(norms, [0.9]).astype(np.float32)}

    def score_items(self, context: RequestContext) -> ItemScores:
        model_indices = self.to_model_indices(context.visitor.recent_items["item"])
        vectors = self.model["vectors"]
        if not len(vectors):
            return create_empty_scores()
        query = vectors[model_indices[model_indices != ABSENT]].sum(axis=0)
        query *= self.model["visitor_norm"][0] / max(np.linalg.norm(query[:-1]), 1e-9)
        query[-1] = 1  # The last factor is the bias.
        return DotProductScores(query, vectors, self.state_to_model_index, self.model_to_state_index)
