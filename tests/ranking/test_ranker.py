"""Routing of requests: experiment arms, the original order and shadow mode."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from reshelf import InputError, Shop
from reshelf.cli import app
from reshelf.replay.labeling import build_latest_requests
from reshelf.replay.timeline import Timeline
from tests.ranking.helpers import (
    INPUT_LIST,
    NOON,
    VIEW_OF_C,
    get_arm,
    make_event,
    open_configured_shop,
    open_experiment_shop,
    run_experiment_command,
)


def test_rank_serves_pipeline_of_arm_and_logs_arm(tmp_path):
    with open_experiment_shop(tmp_path) as shop:
        rankings = [shop.rank(INPUT_LIST, user=str(n), events=VIEW_OF_C, shown=3) for n in range(12)]
        assert {(r.arm, r.pipeline, r.items[0]) for r in rankings} == {
            ("spring/control", "original", "a"),
            ("spring/new", "rules", "c"),
        }
        assert set(shop.log.read_events().select("list", "arm").rows()) == {(r.list, r.arm) for r in rankings}
        assert {shop.recommend(user=str(n)).pipeline for n in range(12)} == {"trending", "rules"}
        assert get_arm(shop, user="0", pipeline="rules") is None
        assert (shop.rank(INPUT_LIST).arm, shop.rank(INPUT_LIST).pipeline) == (None, "original")


def test_original_pipeline_applies_only_explicit_filters(empty_shop):
    empty_shop.update_items([{"item": "a", "in_stock": False}])
    ranking = empty_shop.rank(INPUT_LIST, pipeline="original", rules={"exclude": ["b"], "pin": ["c"]}, explain=True)
    assert ranking.items == ["a", "c"]
    assert [sum(entry.factors.values()) for entry in ranking.explanations] == ranking.scores


def test_shadow_mode_logs_served_and_shadow_positions(tmp_path):
    with open_configured_shop(tmp_path, "shadow = true") as shop:
        for user, clicked_item in zip("uvwx", "cccb", strict=True):
            ranking = shop.rank(INPUT_LIST, user=user, events=VIEW_OF_C, shown=3, time=NOON)
            shop.observe([make_event("click", clicked_item, user=user, list=ranking.list)])
        assert (ranking.items, ranking.pipeline) == (INPUT_LIST, "original")
        logged = shop.log.read_events().filter(type="impression", list=ranking.list)
        assert logged.select("item", "position", "engine_rank", "shadow_position", "pipeline").rows() == [
            ("a", 1, 1, 2, "rules"),
            ("b", 2, 2, 3, "rules"),
            ("c", 3, 3, 1, "rules"),
        ]
        assert len(build_latest_requests(Timeline.from_log(shop.log), "list", 10)) == 4
    [report] = json.loads(run_experiment_command(tmp_path, "--json"))["shadow"]
    assert (report["lists"], report["shown"]["value"], report["shadow"]["value"]) == pytest.approx((4, 3 / 8, 5 / 6))
    assert "Shadow order of rules" in run_experiment_command(tmp_path)


def test_shadow_position_survives_export_and_import(tmp_path):
    with open_configured_shop(tmp_path, "shadow = true") as shop:
        shop.rank(INPUT_LIST, user="u", events=VIEW_OF_C, shown=2)
    export_path, copy_directory = str(tmp_path / "events.parquet"), tmp_path / "copy"
    for command in (["export", str(tmp_path), export_path], ["import", str(copy_directory), export_path]):
        CliRunner().invoke(app, command, catch_exceptions=False)
    with Shop(copy_directory) as shop:
        assert shop.log.read_events().sort("position").get_column("shadow_position").equals(pl.Series([2, 3, 1]))


@pytest.mark.parametrize(
    ("config_text", "message"),
    [
        ('[experiment]\nname = "x"\narms.a = {}', "arms"),
        ('[experiment]\nname = "x/y"\narms = {a = {}, b = {}}', "name"),
        ('[experiment]\nname = "x"\narms = {a = {}, b = {pipeline = "nonsense"}}', "nonsense"),
        ('[experiment]\nname = "x"\narms = {a = {weight = 0}, b = {weight = 0}}', "weight"),
        ('shadow = true\n[experiment]\nname = "x"\narms = {a = {}, b = {}}', "shadow"),
    ],
)
def test_shop_rejects_invalid_experiment(tmp_path, config_text, message):
    with pytest.raises(InputError, match=message):
        open_configured_shop(tmp_path, config_text)
