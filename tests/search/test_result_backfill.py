from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from reshelf.api.config import PipelineSpec
from reshelf.replay.labeling import build_latest_requests
from tests.search.products import PRODUCTS

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def build_session(session, *events):
    times = (NOON + timedelta(minutes=minute) for minute in range(len(events)))
    return [{"time": time, "session": session, **event} for time, event in zip(times, events, strict=True)]


def summarize_lists(shop):
    """Return (query, item count, relevance grades) for each labelled request of the `list` objective."""
    timeline = shop.build_timeline()
    items, queries = timeline.id_maps.items.ids, timeline.id_maps.queries.ids
    summaries = []
    for request in build_latest_requests(timeline, "list", 100):
        grades = {items[index]: grade for index, grade in request.relevance_grades.items()}
        summaries.append((queries[request.query], len(request.list_event_indices), grades))
    return sorted(summaries)


@pytest.fixture
def shop(empty_shop):
    empty_shop.update_items([*PRODUCTS, {"item": "later", "title": "Lamp", "time": NOON + timedelta(days=1)}])
    return empty_shop


def test_backfill_attributes_interaction_to_last_search_with_its_item(shop):
    events = [
        {"type": "view", "item": "131"},
        {"type": "search", "query": "Lamp"},
        {"type": "view", "item": "140"},
        {"type": "search", "query": "boots"},
        {"type": "view", "item": "002"},
        {"type": "purchase", "item": "141"},
        {"type": "search", "query": "nothing"},
        {"type": "view", "item": "unknown"},
    ]
    shop.observe(build_session("s", *events) + build_session("idle", {"type": "search", "query": "red"}))
    assert summarize_lists(shop) == [("boots", 100, {"002": 1}), ("lamp", 20, {"140": 1, "141": 3})]
    assert shop.build_timeline().logged_event_count == len(shop.log.read_events()) == 9


def test_backfill_uses_query_of_click_when_search_is_not_logged(shop):
    shop.observe(build_session("s", *({"type": "click", "item": item, "query": "lamp"} for item in ("140", "141"))))
    assert summarize_lists(shop) == [("lamp", 20, {"140": 1, "141": 1})]


def test_backfill_skips_search_when_its_list_is_logged(shop):
    impressions = [{"type": "impression", "item": item, "list": "l"} for item in ("140", "141")]
    shop.observe(
        build_session("s", {"type": "search", "query": "lamp"}, *impressions, {"type": "click", "item": "141"})
    )
    assert summarize_lists(shop) == [("", 2, {"141": 1})]


def test_train_and_evaluate_use_backfilled_lists(empty_shop, simulation):
    events = simulation.events.filter(pl.col("type") != "impression").drop("list", "position")
    empty_shop.import_files(events, simulation.items)
    empty_shop.config.pipelines["small"] = PipelineSpec(
        reranker={"method": "lambdamart", "trees": 10, "max_cases": 200}
    )
    trained = empty_shop.train("small")
    assert trained.events == len(events)
    assert next(objective["cases"] for objective in trained.jobs if objective["job"] == "list") > 100
    table = empty_shop.evaluate("remind", tasks=["lists", "lists.bought"]).table()
    assert table.group_by("task").agg(pl.col("cases").min())["cases"].min() > 5
