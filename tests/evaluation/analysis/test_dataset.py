"""The analysis dataset, on logs small enough to compute by hand."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from reshelf import InputError
from reshelf.evaluation.analysis.dataset import build_dataset
from reshelf.evaluation.analysis.factors import DISSERTATION_FEATURES
from reshelf.replay.timeline import Timeline

MINUTES_PER_DAY = 1_440
ITEMS = [
    {"item": "a", "brand": "Ash", "color": "red", "category": "shoes/boots", "price": 50},
    {"item": "b", "brand": "Ash", "color": "blue", "category": "shoes/sandals", "price": 50},
    {"item": "c", "brand": "Elm", "color": "red", "category": "bags/totes", "price": 50},
    {"item": "d", "brand": "Elm", "category": "shoes/boots", "price": 50},
]


def build_event(minute, event_type, item, **fields):
    time = datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=minute)
    session = f"s{minute // MINUTES_PER_DAY}"
    return {"time": time, "type": event_type, "item": item, "user": "u", "session": session, **fields}


def build_impressions(minute, items, **fields):
    return [
        build_event(minute, "impression", item, position=position, **fields) for position, item in enumerate(items, 1)
    ]


@pytest.fixture
def analyze_events(empty_shop):
    def analyze(*events):
        empty_shop.update_items(ITEMS)
        empty_shop.observe(events)
        return empty_shop.analyze()

    return analyze


def test_downstream_label_requires_click_and_interaction_in_same_or_next_session(analyze_events):
    rows = analyze_events(
        *build_impressions(0, "abcd", list="first"),
        *build_impressions(1, "ab", list="unclicked"),
        *(build_event(2, "click", item, list="first") for item in "abc"),
        build_event(3, "wish", "a"),
        build_event(4, "cart", "b"),
        build_event(4, "purchase", "d"),
        build_event(5, "purchase", "a", user="another", session="t"),
        build_event(MINUTES_PER_DAY, "purchase", "b"),
        build_event(2 * MINUTES_PER_DAY, "purchase", "c"),
    ).rows
    assert rows["item"].to_list() == list("abcdab")
    assert rows["clicked"].to_list() == [True, True, True, False, False, False]
    for label, item in {"wished": "a", "carted": "b", "bought": "b"}.items():
        assert rows.filter(label)["item"].to_list() == [item]


@pytest.mark.parametrize("event_type", ["click", "view"])
def test_click_without_list_id_labels_latest_impression_of_its_item(analyze_events, event_type):
    analysis = analyze_events(
        *build_impressions(0, "ab"),
        *build_impressions(1, "ba"),
        build_event(2, event_type, "a"),
        *build_impressions(3, "ac"),
        build_event(MINUTES_PER_DAY, event_type, "c"),
    )
    assert analysis.rows["clicked"].to_list() == [False, False, False, True, False, False]
    assert ("no click events" in str(analysis)) == (event_type == "view")


def test_features_are_computed_as_of_before_the_list(analyze_events):
    rows = analyze_events(
        *build_impressions(0, "ac"),
        build_event(1, "purchase", "c"),
        *build_impressions(MINUTES_PER_DAY, "ab"),
        build_event(MINUTES_PER_DAY + 1, "click", "b"),
        build_event(MINUTES_PER_DAY + 2, "view", "a"),
        *build_impressions(MINUTES_PER_DAY + 144, "adbc"),
        build_event(MINUTES_PER_DAY + 145, "view", "d"),
    ).rows.tail(4)
    expected = {
        "viewed_before": [1, 0, 0, 0],
        "shown_before": [1, 0, 1, 1],
        "times_shown": [2, 0, 1, 1],
        "days_since_first_shown": [1.1, None, 0.1, 1.1],
        "days_since_last_shown": [0.1, None, 0.1, 1.1],
        "sessions_since_first_shown": [1, None, 0, 1],
        "sessions_since_last_shown": [0, None, 0, 1],
        "same_level_1": [1, 1, 1, 0],
        "same_level_2": [1, 1, 0, 0],
        "same_level_3": [None] * 4,
        "same_likeness": [1, 3 / 4, 3 / 5, 2 / 5],
        "level_2_ratio_1": [1 / 2, 1 / 2, 1 / 2, 0],
        "level_1_ratio_2": [2 / 3, 2 / 3, 2 / 3, 1 / 3],
        "clicked_color": [0, None, 1, 0],
        "bought_brand": [0, 1, 0, 1],
        "neighbour_brand": [1 / 2, 1 / 3, 1 / 3, 1 / 2],
        "neighbour_level_1": [1, 2 / 3, 2 / 3, 0],
        # Three interactions so far, and every popularity fraction adds 1 to its denominator.
        "brand_popularity": [2 / 4, 1 / 4, 2 / 4, 1 / 4],
        "color_popularity": [2 / 4, None, 1 / 4, 2 / 4],
        "level_1_popularity": [2 / 4, 2 / 4, 2 / 4, 1 / 4],
    }
    for name, values in expected.items():
        assert rows[name].to_list() == pytest.approx(values), name


def test_category_level_features_match_serving_features(untrained_shop):
    rows = build_dataset(Timeline.from_log(untrained_shop.log), 5_000, seed=0).rows.drop_nulls("same_level_3")
    assert rows["level_3_ratio_3"].n_unique() > 20
    # No simulated category has four levels, so the third is the category itself.
    for level_feature, category_feature in (("same_level_3", "same_category"), ("level_3_ratio_3", "category_ratio_3")):
        assert rows[level_feature].to_list() == pytest.approx(rows[category_feature].to_list())
    assert (rows["shown_before"] == (rows["times_shown"] > 0)).all()


def test_dissertation_features_map_to_95_distinct_columns():
    assert len({name for names in DISSERTATION_FEATURES.values() for name in names.values()}) == 95


def test_analyze_uses_views_as_rows_when_log_has_no_lists(analyze_events):
    analysis = analyze_events(
        *(build_event(minute, "view", item) for minute, item in enumerate("aaba")),
        build_event(5, "purchase", "a"),
        build_event(6, "view", "c"),
    )
    assert analysis.rows["item", "viewed_before", "bought"].rows() == [
        ("a", 0, True),
        ("b", 0, False),
        ("a", 1, True),
        ("c", 0, False),
    ]
    assert "no shown lists" in str(analysis)
    assert analysis.summary[0] == "The log has too few cases for any finding."
    assert not analysis.findings


@pytest.mark.parametrize("event_types", [[], ["view"], ["purchase"], ["impression"]])
def test_analyze_rejects_log_without_successes(analyze_events, event_types):
    with pytest.raises(InputError, match="nothing to analyze"):
        analyze_events(*(build_event(0, event_type, "a") for event_type in event_types))


def test_build_dataset_samples_whole_visitors_with_features_of_whole_log(untrained_shop):
    timeline = Timeline.from_log(untrained_shop.log)
    whole, sample, same_seed, other_seed = (
        build_dataset(timeline, max_rows, seed).rows for max_rows, seed in ((10**6, 0), (999, 1), (999, 1), (999, 2))
    )
    assert 900 < len(sample) < len(whole) / 4
    assert sample.equals(same_seed)
    assert set(sample["visitor"]) != set(other_seed["visitor"])
    sample_dependent_columns = ("product", "peers", "trending")
    expected = whole.filter(pl.col("visitor").is_in(sample["visitor"].implode()))
    assert sample.drop(sample_dependent_columns).equals(expected.drop(sample_dependent_columns))


def test_build_dataset_uses_views_when_log_has_few_lists(empty_shop, simulation):
    first_list = simulation.events.filter(type="click")["list"][0]
    empty_shop.import_files(
        simulation.events.filter(pl.col("list").fill_null(first_list) == first_list), simulation.items
    )
    dataset = build_dataset(Timeline.from_log(empty_shop.log), 500, seed=0)
    assert not dataset.has_lists
    assert dataset.labels == ["wished", "carted", "bought"]
