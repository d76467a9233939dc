"""Behaviour that every built-in reranker has in a pipeline."""

import shutil

import numpy as np
import pytest

from reshelf import Shop
from reshelf.api.config import PipelineSpec
from reshelf.rerank.registry import RERANKERS
from tests.rerank.helpers import train_and_save_pipelines

HYBRID_TABLES = {
    "weighted": {"method": "weighted", "parts": [{"method": "remind", "weight": 2}, {"source": "ar"}, "rules"]},
    "cascade": {"method": "cascade", "parts": ["fm_filter", "trend", "iint"]},
}
# LambdaMART is slow to fit, and `default` already covers it.
SPECS = {
    f"my-{name}": PipelineSpec(sources={"ar": {}}, reranker=HYBRID_TABLES.get(name, name))
    for name in RERANKERS
    if name != "lambdamart"
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, trained_directory):
    """Every reranker over `ar`, fitted in one replay and served from its stored model."""
    with Shop(shutil.copytree(trained_directory, tmp_path_factory.mktemp("rerankers") / "shop")) as shop:
        train_and_save_pipelines(shop, SPECS)
        yield shop


@pytest.mark.parametrize("name", ["default", *SPECS])
class TestEveryReranker:
    def test_rank_returns_deterministic_permutation(self, shop, simulation, returning_user, name):
        items = [*simulation.items.filter("in_stock")["item"][:60], "unknown"]
        ranking = shop.rank(items, pipeline=name, **returning_user)
        assert sorted(ranking.items) == sorted(items)
        assert ranking.scores == sorted(ranking.scores, reverse=True)
        assert np.isfinite(ranking.scores).all()
        assert shop.rank(items, pipeline=name, **returning_user) == ranking

    def test_rank_keeps_order_of_unknown_items(self, shop, returning_user, name):
        items = [f"unknown-{index}" for index in range(37)]
        if name != "default":  # Its trees read the input position.
            assert shop.rank(items, pipeline=name, **returning_user).items == items
        assert shop.rank([], pipeline=name, **returning_user).items == []

    def test_recommend_returns_k_items_for_known_and_unknown_users(self, shop, simulation, returning_user, name):
        context_item = simulation.events["item"].drop_nulls().mode().min()
        for visitor in (returning_user, {"user": "unknown-user"}):
            items = shop.recommend(k=15, item=context_item, pipeline=name, **visitor).items
            assert len(set(items) - {context_item}) == 15
        assert len(shop.recommend(k=15, pipeline=name).items) == 15

    def test_explain_factors_sum_to_score(self, shop, returning_user, name):
        ranking = shop.recommend(pipeline=name, explain=True, **returning_user)
        actual = [sum(entry.factors.values()) for entry in ranking.explanations]
        assert actual == pytest.approx(ranking.scores, abs=1e-4)
