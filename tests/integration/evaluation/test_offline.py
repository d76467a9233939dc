import shutil
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from reshelf import Shop
from tests.evaluation.offline.helpers import POPULAR_BASELINE


@pytest.fixture(scope="module")
def shop(tmp_path_factory, imported_directory):
    with Shop(shutil.copytree(imported_directory, tmp_path_factory.mktemp("evaluated") / "shop")) as opened:
        yield opened


@pytest.fixture(scope="module")
def result(shop):
    return shop.evaluate(["rules", "ar", "ar+rf"])


def test_evaluate_ranks_equal_serving_ranks(shop, simulation, result, empty_shop):
    """The serving shop is trained on the same events, and observes the later ones up to each request."""
    cut, events = result.splits[0]["cut"], shop.log.read_events()
    empty_shop.import_files(events.filter(pl.col("time") < cut), simulation.items.filter(pl.col("time") < cut))
    empty_shop.train("ar+rf")
    cases = result.cases.filter(task="next", pipeline="ar+rf").sort("time").head(25)
    observed_until = cut - timedelta(microseconds=1)
    for request in cases.iter_rows(named=True):
        new_events = events.filter(pl.col("time") > observed_until, pl.col("time") <= request["time"]).to_dicts()
        empty_shop.observe([{name: value for name, value in row.items() if value is not None} for row in new_events])
        observed_until, fields = request["time"], {name: request[name] for name in ("user", "session", "time")}
        items = empty_shop.recommend(20, goal="view", pipeline="ar+rf", **fields).items
        assert request["ranks"] == [items.index(item) + 1 if item in items else None for item in request["targets"]]
    assert cases["hr"].sum() > 3


def test_pipeline_scores_are_independent_of_other_pipelines(shop, result):
    actual = shop.evaluate("ar+rf", tasks="purchase").scores.filter(pipeline="ar+rf")
    assert_frame_equal(actual, result.scores.filter(task="purchase", pipeline="ar+rf"))


def test_result_tables_are_consistent(result):
    assert result.tasks == ["lists", "purchase", "next"]
    means = result.cases.group_by("task", "pipeline").agg(
        expected_mrr=(pl.col("mrr") * pl.col("weight")).sum() / pl.sum("weight")
    )
    table = result.table().join(means, on=("task", "pipeline"))
    assert table["mrr"].to_list() == pytest.approx(table["expected_mrr"].to_list())
    assert (table["mrr_low"] < table["mrr"]).all() and (table["mrr"] < table["mrr_high"]).all()
    by_segment = result.scores.filter(pl.col("group").str.ends_with("visitors"), task="next", pipeline="ar")
    assert by_segment["cases"].sum() == result.table("next")["cases"][0]
    traits = {row["pipeline"]: row for row in result.traits.filter(task="next").iter_rows(named=True)}
    assert traits[POPULAR_BASELINE]["reminders"] > traits["ar"]["reminders"]
    assert traits["ar+rf"]["model_mb"] > traits["ar"]["model_mb"] > traits["rules"]["model_mb"] == 0
    assert traits["ar+rf"]["training_s"] > traits["ar"]["training_s"] > 0 < traits["ar"]["latency_ms"]
