import shutil

import polars as pl
import pytest

from reshelf import Shop
from reshelf.api.config import PipelineSpec
from reshelf.rerank.registry import RERANKERS
from tests.rerank.helpers import train_and_save_pipelines

HYBRID_PARAMETERS = {"weighted": {"parts": ["remind", "trend"]}, "cascade": {"parts": ["fm", "trend"]}}
# `default` covers LambdaMART.
SPECS = {
    f"my-{name}": PipelineSpec(reranker={"method": name, **HYBRID_PARAMETERS.get(name, {})})
    for name in RERANKERS
    if name != "lambdamart"
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, trained_directory):
    with Shop(shutil.copytree(trained_directory, tmp_path_factory.mktemp("rerankers") / "shop")) as shop:
        train_and_save_pipelines(shop, SPECS)
        yield shop


@pytest.mark.parametrize("name", ["default", *SPECS])
def test_search_permutes_hits_for_every_reranker(shop, simulation, name):
    searches = simulation.events.filter(pl.col("type") == "search", pl.col("user").is_not_null()).tail(40)
    in_stock, reordered_count = set(simulation.items.filter("in_stock")["item"]), 0
    for search in searches.select("query", "user", "session", "time").iter_rows(named=True):
        hits = [item for item in shop.search(k=100, pipeline="original", **search).items if item in in_stock]
        actual = shop.search(k=len(hits), pipeline=name, **search)
        assert (actual.pipeline, sorted(actual.items)) == (name, sorted(hits))
        reordered_count += actual.items != hits
    assert reordered_count
