from datetime import timedelta

import numpy as np
import polars as pl

from reshelf.evaluation.offline import EvaluationConfig
from reshelf.evaluation.offline.splits import iter_folds
from reshelf.events.schema import to_micros
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from tests.evaluation.offline.helpers import CUT, get_targets, observe_session


def test_event_filters_change_targets(empty_shop):
    observe_session(empty_shop, "early", -1, "a a b b rare")
    observe_session(empty_shop, "u", 0, "a a rare b")
    observe_session(empty_shop, "short", 1, "b a")
    assert get_targets(empty_shop, "next") == "a rare b a"
    assert get_targets(empty_shop, "next", drop_repeats=True) == "rare b a"
    assert get_targets(empty_shop, "next", min_item_support=2) == "a b a"
    assert get_targets(empty_shop, "next", min_session_length=3) == "a rare b"


def test_time_split_hides_later_events_from_models_and_earlier_requests(empty_shop):
    observe_session(empty_shop, "early", -1, "a b")
    for day in range(3):
        observe_session(empty_shop, f"u{day}", day, "x y")
    cases = empty_shop.evaluate(["ar", "sknn"], tasks="next", cut=CUT, k=1).cases.sort("time")
    assert cases.filter(pipeline="ar")["hr"].to_list() == [0, 0, 0]
    frozen = empty_shop.evaluate("sknn", tasks="next", cut=CUT, k=2, frozen=True).cases
    live = empty_shop.evaluate("sknn", tasks="next", cut=CUT, k=2).cases.sort("time")
    assert live.filter(pipeline="sknn")["hr"].to_list() == [0, 1, 1]
    assert frozen.filter(pipeline="sknn")["hr"].to_list() == [0, 0, 0]


def test_training_timeline_excludes_catalog_updates_after_cut(small_shop):
    small_shop.update_items([{"item": "c", "brand": "early", "time": CUT - timedelta(days=5)}])
    small_shop.update_items([{"item": "c", "brand": "late", "time": CUT + timedelta(minutes=1)}])
    timeline = next(iter_folds(Timeline.from_log(small_shop.log), EvaluationConfig(cut=CUT))).get_training_timeline()
    assert [change.item.brand for change in timeline.catalog] == ["early"]


def test_sliding_split_yields_consecutive_windows(untrained_shop):
    actual = untrained_shop.evaluate("recent", tasks="next", split="sliding", folds=3)
    spans = actual.cases.group_by("fold").agg(first=pl.min("time"), last=pl.max("time")).sort("fold")
    assert (spans["first"] >= pl.Series([split["cut"] for split in actual.splits])).all()
    assert (spans["last"][:-1] < spans["first"][1:]).all() and len(spans) == 3


def test_user_split_tests_latest_sessions_and_warns_of_leakage(empty_shop):
    for user in "vwxyz":
        for day in range(6):
            observe_session(empty_shop, user, day, f"a day{day}")
    actual = empty_shop.evaluate("recent", tasks="next", split="users")
    cases = actual.cases.filter(pipeline="recent")
    assert set(cases["targets"].list.first()) == {"day4", "day5"}
    assert cases.group_by("fold").agg(pl.n_unique("user"))["user"].to_list() == [4] * 5
    assert "leaks future data" in actual.notes[0]


def test_later_stock_changes_do_not_affect_past_requests(small_shop):
    def evaluate_ranks():
        return small_shop.evaluate("recent", tasks="purchase", cut=CUT).cases["ranks"].to_list()

    expected = evaluate_ranks()
    small_shop.update_items([{"item": "a", "in_stock": False}, {"item": "c", "deleted": True}])
    assert evaluate_ranks() == expected


def test_undated_catalog_update_fills_missing_fields_retroactively(small_shop):
    small_shop.update_items([{"item": "a", "title": "Boots"}])
    small_shop.update_items([{"item": "a", "title": "Red boots", "brand": "Acme", "size": "9"}])
    timeline = small_shop.build_timeline()
    replayer = Replayer(timeline.filter_events(np.ones(len(timeline), bool), to_micros(CUT)))
    replayer.advance_to(0)
    actual = replayer.state.catalog.get_item(replayer.state.id_maps.items.find_index("a"))
    assert (actual.title, actual.brand, actual.attributes) == ("Boots", "Acme", {"size": "9"})
