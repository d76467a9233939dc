"""Retraining: when the current model is replaced, and how much one visitor contributes."""

import random
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from reshelf import Shop
from reshelf.replay.sampling import select_training_requests
from tests.rerank.helpers import train_models

START = datetime(2025, 3, 1, tzinfo=UTC)
CONFIG_TEXT = """
[pipelines.default]
sources = { recent = {}, trending = {} }
reranker = { method = "lambdamart", max_cases = 600, trees = 25 }
"""


def make_list_events(day, clicked_positions, get_visitor=lambda index: {}):
    """Return one list per clicked position. Items are never repeated, so only the position can be learned."""
    events = []
    for index, clicked_position in enumerate(clicked_positions):
        list_id, time = f"{day}-{index}", START + timedelta(days=day, minutes=index)
        common = {"session": list_id, "list": list_id, "time": time} | get_visitor(index)
        events += [{"type": "impression", "item": f"{list_id}-{n}", "position": n, **common} for n in range(1, 6)]
        events.append({"type": "click", "item": f"{list_id}-{clicked_position}", **common})
    return events


@pytest.fixture
def shop(tmp_path):
    """Its list model ranks the fourth item first."""
    (tmp_path / "reshelf.toml").write_text(CONFIG_TEXT)
    with Shop(tmp_path) as shop:
        shop.observe(make_list_events(0, [4] * 200))
        assert train_models(shop)["list"] == "new model"
        yield shop


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([], id="unchanged log"),
        pytest.param(make_list_events(1, [1] * 120, lambda _: {"session": "crawler"}), id="crawler session"),
        pytest.param(make_list_events(1, [1] * 90, lambda _: {"session": "crawler"}), id="short crawler session"),
        pytest.param(make_list_events(1, [1] * 700, lambda _: {"user": "crawler"}), id="crawler user"),
        pytest.param(make_list_events(1, [1] * 200, lambda _: {"anonymous_id": "crawler"}), id="crawler device"),
        pytest.param(make_list_events(1, random.Random(0).choices(range(1, 6), k=100)), id="random clicks"),
        pytest.param(make_list_events(1, [1] * 20), id="few visitors"),
    ],
)
def test_train_keeps_current_model_without_significant_evidence(shop, events):
    shop.observe(events)
    assert train_models(shop)["list"] == "current model"
    ranking = shop.rank(list("abcde"))
    assert (ranking.pipeline, ranking.items[0]) == ("default", "d")


def test_train_replaces_current_model_when_many_visitors_change(shop):
    shop.observe(make_list_events(1, [2] * 600))
    assert train_models(shop)["list"] == "new model"
    assert shop.rank(list("abcde")).items[0] == "b"


def test_train_replaces_current_model_when_settings_change(shop):
    (shop.directory / "reshelf.toml").write_text(CONFIG_TEXT.replace("trees = 25", "trees = 50"))
    with Shop(shop.directory) as reopened:
        assert train_models(reopened)["list"] == "new model"
        assert train_models(reopened)["list"] == "current model"


def test_train_keeps_objective_model_when_its_examples_are_gone(shop, simulation):
    other_directory = shop.directory / "other"
    Shop(other_directory).close()
    shutil.copytree(shop.directory / "models", other_directory / "models", dirs_exist_ok=True)
    shutil.copy(shop.directory / "reshelf.toml", other_directory)
    with Shop(other_directory) as other:
        other.import_files(simulation.events.filter(type="view"))
        assert train_models(other) == {"list": "current model", "purchase": "none", "view": "new model"}
        assert other.rank(list("abcde")).items[0] == "d"


def test_train_keeps_fallback_model_when_lists_have_few_visitors(tmp_path, simulation):
    (tmp_path / "reshelf.toml").write_text(CONFIG_TEXT)
    with Shop(tmp_path) as shop:
        shop.import_files(simulation.events.filter(type="view"))
        assert train_models(shop)["view"] == "new model"
        shop.observe(make_list_events(0, [1] * 45))
        assert train_models(shop)["list"] == "current model"
        assert shop.rank(list("abcde")).pipeline == "default"


def test_select_training_requests_excludes_bots_and_caps_outliers_only(empty_shop):
    empty_shop.observe(make_list_events(0, [1] * 400, lambda index: {"user": f"household-{index % 10}"}))
    empty_shop.observe(make_list_events(1, [1] * 300, lambda _: {"user": "outlier"}))
    empty_shop.observe(make_list_events(2, [1] * 120, lambda _: {"user": "bot", "session": "bot"}))
    timeline = empty_shop.build_timeline()
    requests = select_training_requests(timeline, "list", 100_000)
    actual = Counter(timeline.id_maps.users.get_id(request.user) for request in requests)
    assert actual == {f"household-{index}": 40 for index in range(10)} | {"outlier": 120}
