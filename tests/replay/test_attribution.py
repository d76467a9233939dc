"""The five click-to-list attribution rules, run on shared examples.

Each list's id equals its query, so that rules which attribute a click to a query give comparable results.
"""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from reshelf import Shop
from reshelf.events.schema import CLICK
from reshelf.ingest.formats.vendor_schema import link_clicks
from reshelf.replay.attribution import attribute_interactions, label_impressions
from reshelf.replay.labeling import build_request_after
from reshelf.replay.replayer import Replayer
from reshelf.replay.sessions import iter_sessions
from reshelf.replay.timeline import Timeline

START_TIME = datetime(2025, 3, 1, 12, tzinfo=UTC)


def build_event(minute, event_type, **fields):
    return {"time": START_TIME + timedelta(minutes=minute), "type": event_type, "session": "s", **fields}


def build_list(minute, name, shown, unseen="", **fields):
    """Return a search for `name` and its results. Each character of `shown` and `unseen` is an item id."""
    results = [("impression", item) for item in shown] + [("unseen", item) for item in unseen]
    return [build_event(minute, "search", query=name)] + [
        build_event(minute, event_type, item=item, position=position, list=name, query=name, **fields)
        for position, (event_type, item) in enumerate(results, 1)
    ]


def build_click(minute, item, **fields):
    return [build_event(minute, "click", item=item, **fields)]


def label_timeline(timeline):
    events = pl.DataFrame({name: timeline.events[name] for name in ("time", "type", "session", "item")})
    return label_impressions(events.with_columns(timeline.lists["list"]).with_row_index("event_index"), CLICK)


def iter_attributed_lists(timeline):
    for session in iter_sessions(timeline, (CLICK,)):
        yield from attribute_interactions(session)


def attribute_for_training(timeline):
    lists = (list_events for list_events, interactions in iter_attributed_lists(timeline) if interactions)
    return next((timeline.id_maps.queries.ids[list_events[0].query] for list_events in lists), None)


def attribute_for_analysis(timeline):
    return label_timeline(timeline).filter("clicked")["list"].first()


def attribute_in_state(timeline):
    (click,) = (event for session in iter_sessions(timeline, (CLICK,)) for event in session if event.type == CLICK)
    request = build_request_after(click, "view", {})
    (interaction,) = Replayer(timeline).advance_and_build_context(request).visitor.interactions
    return timeline.id_maps.queries.ids[interaction["query"]] or None


def attribute_in_backfill(events, directory):
    """Log `events` without their results, and title the items so that each query finds its original results."""
    results = [event for event in events if event["type"] in ("impression", "unseen")]
    queries = {item: {event["query"] for event in results if event["item"] == item} for item in "abcd"}
    with Shop(directory) as shop:
        shop.update_items([{"item": item, "title": " ".join(["item", *queries[item]])} for item in queries])
        shop.observe([event for event in events if event not in results])
        return attribute_for_training(shop.build_timeline())


def attribute_with_every_rule(events, directory):
    """Return, for each rule, the list to which it attributes the one click in `events`, or None."""
    with Shop(directory / "complete") as shop:
        shop.observe(events)
        timeline, frame = Timeline.from_log(shop.log), shop.log.read_events()
    return {
        "training": attribute_for_training(timeline),
        "analysis": attribute_for_analysis(timeline),
        "ingest": link_clicks(frame).filter(type="click")["list"].item(),
        "state": attribute_in_state(timeline),
        "backfill": attribute_in_backfill(events, directory / "searches"),
    }


BOOTS, LAMPS = build_list(0, "boots", "ab"), build_list(1, "lamps", "ac")

# Each example: the events, and the list on which all rules agree.
AGREEMENTS = {
    "one list": (BOOTS + build_click(1, "a"), "boots"),
    "latest list with the item": (BOOTS + LAMPS + build_click(2, "a"), "lamps"),
    "latest list lacks the item": (BOOTS + LAMPS + build_click(2, "b"), "boots"),
    "later list": (BOOTS + build_click(0.5, "a") + LAMPS, "boots"),
    "id of the latest list": (BOOTS + LAMPS + build_click(2, "a", list="lamps"), "lamps"),
    "29 minutes later": (BOOTS + build_click(29, "a"), "boots"),
    "item in no list": (BOOTS + build_click(1, "d"), None),
    "other session": (BOOTS + build_click(1, "a", session="other"), None),
}

# Each example: the events, the list of most rules, and the lists of the rules that differ.
DIFFERENCES = {
    "id of an earlier list": (
        BOOTS + LAMPS + build_click(2, "a", list="boots"),
        "boots",
        {"state": "lamps", "backfill": "lamps"},
    ),
    "id of an unlogged list": (BOOTS + build_click(1, "a", list="unlogged"), "boots", {"ingest": "unlogged"}),
    "31 minutes later": (BOOTS + build_click(31, "a"), "boots", {"ingest": None}),
    "earlier list shown again": (
        BOOTS + LAMPS + build_list(2, "boots", "ab") + build_click(3, "a"),
        "boots",
        {"analysis": "lamps"},
    ),
    "unseen in the latest list": (
        BOOTS + build_list(1, "lamps", "c", unseen="a") + build_click(2, "a"),
        "boots",
        {"backfill": "lamps"},
    ),
    "id of a list without impressions": (
        BOOTS + build_list(1, "lamps", "", unseen="ac") + build_click(2, "a", list="lamps"),
        "lamps",
        {"analysis": "boots", "state": "boots"},
    ),
    "search without results": (BOOTS + build_list(1, "lamps", "") + build_click(2, "d"), None, {"state": "lamps"}),
    "own recommendation": (
        BOOTS + build_list(1, "lamps", "ac", pipeline="default") + build_click(2, "a"),
        "lamps",
        {"training": None},
    ),
}


@pytest.mark.parametrize("example", AGREEMENTS)
def test_attribution_rules_agree(example, tmp_path):
    events, expected = AGREEMENTS[example]
    actual = attribute_with_every_rule(events, tmp_path)
    assert actual == dict.fromkeys(actual, expected)


@pytest.mark.parametrize("example", DIFFERENCES)
def test_attribution_rules_differ_as_documented(example, tmp_path):
    events, majority, exceptions = DIFFERENCES[example]
    actual = attribute_with_every_rule(events, tmp_path)
    assert actual == dict.fromkeys(actual, majority) | exceptions


@pytest.mark.parametrize("types_without_list_id", [[], ["click"], ["click", "impression"]], ids=str)
def test_label_impressions_equals_attribute_interactions(untrained_shop, types_without_list_id):
    events = untrained_shop.log.read_events()
    timeline = Timeline(events.with_columns(list=pl.when(~pl.col("type").is_in(types_without_list_id)).then("list")))
    expected = {
        impression.event_index
        for impressions, interactions in iter_attributed_lists(timeline)
        for impression in impressions
        if any(event.type == CLICK and event.item == impression.item for event in interactions)
    }
    assert len(expected) > 500
    assert set(label_timeline(timeline).filter("clicked")["event_index"]) == expected
