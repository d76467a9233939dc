"""Catalog updates merge field by field, and the same way for every reader of the log."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from reshelf import Shop
from reshelf.evaluation.data_quality.checks import LogSample
from reshelf.events.item_updates import build_item_frame
from reshelf.ingest.exporter import export_files
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline

NOW = datetime.now(UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
FIELD_VALUES = {
    "price": [1.0, 2.0, 3.0],
    "list_price": [4.0, 5.0],
    "in_stock": [True, False],
    "deleted": [True, False],
    "category": ["x/y", "x/z"],
    "size": ["09", "10"],
    "name": ["p", "q"],
}


def build_update(rng, time):
    update = {"item": rng.choice("abc"), "time": time}
    return update | {name: rng.choice(FIELD_VALUES[name]) for name in rng.sample(list(FIELD_VALUES), 2)}


def get_rows(shop):
    return [{name: value for name, value in row.items() if value is not None} for row in shop.get_catalog().to_dicts()]


@pytest.mark.parametrize("seed", range(5))
def test_dated_updates_merge_in_any_arrival_order(empty_shop, seed):
    rng = random.Random(seed)
    updates = [build_update(rng, NOW - age * MINUTE) for age in range(30, 0, -1)]
    expected = {}
    for update in updates:
        expected.setdefault(update["item"], {}).update({name: update[name] for name in update.keys() - {"time"}})
    for update in rng.sample(updates, len(updates)):
        empty_shop.update_items([update])
    assert get_rows(empty_shop) == [expected[item] for item in sorted(expected)]


@pytest.mark.parametrize(
    ("offsets", "expected_index"),
    [
        ([None, -HOUR], 1),  # A first undated value is an initial value.
        ([-HOUR, None], 1),
        ([None, None, -HOUR], 1),  # A later undated value holds from its arrival.
        ([None, 23 * HOUR], 1),
        ([23 * HOUR, None], 1),
        ([23 * HOUR, timedelta(0)], 1),
        ([23 * HOUR, -HOUR], 0),
    ],
)
def test_undated_and_future_updates_take_effect_on_arrival(empty_shop, offsets, expected_index):
    for index, offset in enumerate(offsets):
        time = None if offset is None else datetime.now(UTC) + offset
        empty_shop.update_items([{"item": "a", "price": index, "size": index, "time": time}])
    assert get_rows(empty_shop) == [{"item": "a", "price": expected_index, "size": str(expected_index)}]


def test_late_update_reaches_ranking_and_search_filters(empty_shop):
    empty_shop.update_items([{"item": item, "title": "boots", "price": 50, "time": NOW - HOUR} for item in "ab"])
    assert empty_shop.search("boots", filters={"max_price": 45}).items == []
    empty_shop.update_items([{"item": item, "brand": "Acme", "time": NOW - MINUTE} for item in "ab"])
    empty_shop.update_items([{"item": item, "price": 40, "time": NOW - 2 * MINUTE} for item in "ab"])
    empty_shop.update_items([{"item": "a", "in_stock": False, "time": NOW - 3 * MINUTE}])
    assert empty_shop.search("boots", filters={"max_price": 45}).items == ["b"]
    assert empty_shop.rank(["a", "b"]).items == empty_shop.recommend().items == ["b"]


@pytest.mark.parametrize("seed", range(5))
def test_replay_check_and_export_equal_live_catalog(empty_shop, tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(12):
        times = rng.choices([None, None, NOW - rng.randrange(3) * HOUR, NOW + 23 * HOUR], k=2)
        empty_shop.update_items([build_update(rng, time) for time in times])
    expected = empty_shop.get_catalog()

    replayer = Replayer(Timeline.from_log(empty_shop.log))
    replayer.advance_to(0)
    state = replayer.state
    replayed = [state.catalog.get_item(state.id_maps.items.find_index(item)) for item in expected["item"]]
    assert build_item_frame(replayed).equals(expected)
    checked = LogSample.from_log(empty_shop.log).catalog.sort("item")
    assert checked.equals(expected.select(checked.columns))

    path = tmp_path / "items.parquet"
    export_files(empty_shop.log, tmp_path / "events.parquet", path)
    with Shop(tmp_path / "copy") as copy:
        copy.import_files(items=path)
        assert copy.get_catalog().equals(expected)
        assert [shop.import_files(items=path).items for shop in (empty_shop, copy)] == [0, 0]


@pytest.mark.parametrize("stored", ["Shoes > Winter", " Shoes/Winter/"])
@pytest.mark.parametrize("requested", ["shoes", "shoes/winter", "Shoes > Winter"])
def test_category_paths_match_with_either_separator(empty_shop, stored, requested):
    empty_shop.update_items([{"item": "a", "category": stored}, {"item": "b", "category": "Hats"}])
    assert empty_shop.search("", filters={"category": requested}).items == ["a"]
    assert empty_shop.recommend(rules={"only": {"category": requested}}).items == ["a"]
    assert empty_shop.get_catalog()["category"].to_list() == ["Shoes/Winter", "Hats"]


def test_get_catalog_has_typed_columns_when_empty(empty_shop):
    actual = empty_shop.get_catalog()
    assert (actual.height, actual.schema["item"], actual.schema["price"]) == (0, pl.String, pl.Float64)
