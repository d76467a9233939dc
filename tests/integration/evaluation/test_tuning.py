import json
from datetime import timedelta

import polars as pl
from typer.testing import CliRunner

from reshelf import Shop
from reshelf.cli import app

CONFIG_TEXT = """# A comment that tuning must preserve.
[pipelines.poor]  # Too few neighbours.
sources.sknn = { k = 2, sample = 3 }
"""


def test_tune_command_improves_poor_parameters_and_writes_servable_pipeline(untrained_shop):
    path = untrained_shop.directory / "reshelf.toml"
    path.write_text(CONFIG_TEXT)
    arguments = ["tune", str(untrained_shop.directory), "--pipeline", "poor", "--task", "next", "--metric", "hr"]
    actual = json.loads(CliRunner().invoke(app, [*arguments, "--trials", "5", "--sample", "0.4", "--json"]).stdout)
    assert actual["after"] > actual["before"]
    test_hit_rates = {row["pipeline"]: row["hr"] for row in actual["test"]["scores"] if row["group"] == "all"}
    assert test_hit_rates["poor-tuned"] > test_hit_rates["poor"]
    assert path.read_text().startswith(CONFIG_TEXT)
    with Shop(untrained_shop.directory) as shop:
        assert shop.config.pipelines["poor-tuned"].sources == actual["spec"]["sources"]
        assert shop.recommend(pipeline="poor-tuned").pipeline == "poor-tuned"


def test_tune_search_is_independent_of_test_events(untrained_shop):
    events = untrained_shop.log.read_events()
    options = {"cut": events["time"][12_000], "trials": 1, "tasks": "lists", "sample": 0.5}
    first = untrained_shop.tune("hr1", **options)
    extra_events = events.tail(2_000).with_columns(
        pl.col("time") + timedelta(seconds=1), pl.col("item").reverse().backward_fill().forward_fill(), id=None
    )
    untrained_shop.import_files(extra_events)
    second = untrained_shop.tune("hr1", **options)
    assert (second.before, second.trials) == (first.before, first.trials)
    assert not second.test.scores.equals(first.test.scores)
    assert (untrained_shop.directory / "reshelf.toml").read_text().count("hr1-tuned.reranker]\n") == 1
