"""The contract of `Reranker` and `TrainableReranker`."""

from pathlib import Path

import numpy as np
import pytest

from reshelf.ranking.pipeline import Pipeline
from reshelf.rerank.base import score_candidates
from reshelf.rerank.registry import RERANKERS
from reshelf.testing.base_contract import (
    PIPELINE,
    ComponentContract,
    Table,
    get_simulated_state,
    get_simulation,
    iter_requests,
    open_simulated_shop,
)


class RerankerContract(ComponentContract):
    """A trainable reranker is trained on a simulated shop, and tested as loaded from its stored model."""

    registry = RERANKERS

    def test_reranker_scores_and_serves_every_request(self, table: Table, tmp_path: Path) -> None:
        state, simulation = get_simulated_state(), get_simulation()
        with open_simulated_shop(tmp_path, {"reranker": table}) as shop:
            if version := shop.train(PIPELINE).version:
                pipeline = Pipeline.load(shop.models, PIPELINE, version, state)
            else:
                pipeline = Pipeline.from_name(PIPELINE, shop.config.pipelines)
            assert pipeline.reranker is not None

            for context, offers in iter_requests(state):
                candidates = pipeline.build_candidate_set(context, offers)
                scores = score_candidates(pipeline.reranker, candidates).copy()
                assert scores.shape == (len(offers),), "score() must return one score for each row"
                assert (scores < np.inf).all(), "a score must be neither NaN nor +inf"
                repeated_scores = pipeline.reranker.score(pipeline.build_candidate_set(context, offers))
                np.testing.assert_array_equal(repeated_scores, scores, "scores must be deterministic")
                repeated_scores = pipeline.reranker.score(candidates)
                np.testing.assert_array_equal(repeated_scores, scores, "score() must not modify the features")

            user = simulation.events["user"].drop_nulls().mode().sort()[0]
            item_ids = [*simulation.items.filter("in_stock")["item"].head(30), "unknown"]
            ranking = shop.rank(item_ids, user=user, time=simulation.end, pipeline=PIPELINE, explain=True)
            assert sorted(ranking.items) == sorted(item_ids)
            factor_sums = [sum(explanation.factors.values()) for explanation in ranking.explanations or ()]
            assert factor_sums == pytest.approx(ranking.scores, abs=1e-4)
            assert len(set(shop.recommend(15, user=user, time=simulation.end, pipeline=PIPELINE).items)) == 15
