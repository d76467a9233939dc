"""Order lines that share an id, reloaded confirmation pages, and reported impressions of served lists."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from reshelf import Shop
from reshelf.events.validation import parse_event
from tests.ingest.helpers import build_ga4_event

START = datetime(2024, 3, 14, 9, tzinfo=UTC)


def build_line(item, seconds=0, **fields):
    time = START + timedelta(seconds=seconds)
    return {"type": "purchase", "time": time, "item": item, "user": "u", "order": "o", "price": 5} | fields


def send_events(shop, channel, rows):
    """Return the number of events that were stored."""
    if channel == "file":
        return shop.import_files(pl.DataFrame(rows)).kept
    if channel == "live_after_compaction":
        shop.log.compact()
    return shop.observe(rows).accepted


@pytest.fixture(params=["file,file", "live,live", "file,live", "live,file", "live,live_after_compaction"])
def channels(request):
    return request.param.split(",")


LINE_A, LINE_B = build_line("a"), build_line("b")
SCENARIOS = {
    "shared id": ([LINE_A | {"id": "o"}], [LINE_B | {"id": "o"}, LINE_A | {"id": "o"}], 1),
    "shared id, reordered": (
        [LINE_A | {"id": "o"}, LINE_B | {"id": "o"}],
        [LINE_B | {"id": "o"}, LINE_A | {"id": "o"}],
        0,
    ),
    "shared id, other price": ([LINE_A | {"id": "o"}], [LINE_A | {"id": "o", "price": 0}], 1),
    "shared id, longest": ([LINE_A | {"id": "o" * 512}], [LINE_B | {"id": "o" * 512}], 1),
    "equal lines with own ids": ([LINE_A | {"id": "1"}], [LINE_A | {"id": "2"}], 1),
    "reload": ([LINE_A, LINE_A, LINE_B], [build_line(item, 40) for item in "aab"], 0),
    "reload with new id": ([LINE_A | {"id": "1"}], [build_line("a", 40, id="2")], 0),
    "reload without price": ([LINE_A], [build_line("a", 40, price=None, quantity=1)], 0),
    "reload after login": ([LINE_A | {"user": None, "session": "s"}], [build_line("a", 40, session="s")], 0),
    "added line": ([LINE_A], [build_line("a", 40), build_line("a", 40)], 1),
    "other quantity": ([LINE_A], [build_line("a", 1, quantity=2)], 1),
    "other visitor": ([LINE_A], [build_line("a", 40, user="v")], 1),
    "restored tab": ([LINE_A], [build_line("a", 2 * 86_400)], 0),
    "weekly subscription": ([LINE_A], [build_line("a", 7 * 86_400 - 3_600)], 1),
    "daily numbers": ([LINE_A | {"user": None}], [build_line("a", 86_400, user=None)], 1),
    "server and browser": ([LINE_A], [build_line("a", 2, user=None, session="s")], 0),
    "other anonymous visitor": (
        [LINE_A | {"user": None, "session": "s"}],
        [build_line("a", 2, user=None, session="t")],
        1,
    ),
    "shared id, no order": (
        [LINE_A | {"id": "o", "order": None}],
        [LINE_A | {"id": "o", "order": None, "price": 0}],
        1,
    ),
    "shared id, refunds": (
        [LINE_A | {"id": "o"}, LINE_B | {"id": "o"}],
        [build_line(item, 20 * 86_400, type="refund", id="o") for item in "abb"],
        2,
    ),
    "no order": ([LINE_A | {"order": None}], [build_line("a", 40, order=None)], 1),
    "second refund": ([LINE_A | {"type": "refund"}], [build_line("a", 40, type="refund")], 1),
}


def test_order_lines_are_stored_once(empty_shop, channels):
    # Each scenario has its own order and visitors, so one shop holds them all.
    def isolate_rows(name, rows):
        fields = ("id", "order", "user", "session")
        return [row | {field: (name + row[field])[:512] for field in fields if row.get(field)} for row in rows]

    actual, expected = {}, {}
    for name, (first, second, new_count) in SCENARIOS.items():
        batches = (isolate_rows(name, rows) for rows in (first, second))
        actual[name] = [send_events(empty_shop, channel, rows) for channel, rows in zip(channels, batches, strict=True)]
        expected[name] = [len(first), new_count]
    assert actual == expected
    assert len(empty_shop.log.read_events()) == sum(map(sum, expected.values()))


def test_import_keeps_earliest_report_and_is_idempotent(empty_shop):
    rows = [build_line("a", 40), build_line("a", 40), LINE_A, LINE_A]
    assert [send_events(empty_shop, "file", rows) for _ in range(2)] == [2, 0]
    assert empty_shop.log.read_events()["time"].to_list() == [START, START]


def test_import_keeps_order_lines_that_span_batches(empty_shop, small_batches):
    assert send_events(empty_shop, "file", [build_line(str(index), id="o") for index in range(40)]) == 40
    assert send_events(empty_shop, "file", [LINE_A | {"order": "p"}] * 40) == 40


def test_observe_keeps_equal_lines_when_time_is_omitted(empty_shop):
    lines = [LINE_A | {"time": None}] * 2
    assert [empty_shop.observe(lines).accepted for _ in range(2)] == [2, 0]


def test_append_separates_requests_of_one_group_commit(empty_shop):
    assert len(empty_shop.log.append([parse_event(row) for row in (LINE_A, LINE_A, LINE_A, LINE_A)], [2, 2])) == 2


def test_observe_stores_order_once_when_writers_race(empty_shop):
    with Shop(empty_shop.directory) as other, ThreadPoolExecutor(2) as pool:
        for order in map(str, range(10)):
            lines = [LINE_A | {"order": order}, LINE_B | {"order": order}]
            receipts = pool.map(Shop.observe, (empty_shop, other), (lines, lines))
            assert sorted(receipt.accepted for receipt in receipts) == [0, 2]


@pytest.mark.parametrize("has_pipeline", [False, True])
def test_reported_impressions_count_once_per_served_list(empty_shop, channels, has_pipeline):
    ranking = empty_shop.rank(["a", "b", "c"], shown=2, user="u", time=START)
    report = {"type": "impression", "user": "u", "list": ranking.list, "pipeline": "default" if has_pipeline else None}
    for seconds, (channel, expected) in enumerate(zip(channels, (1, 0), strict=True), 1):
        rows = [report | {"item": item, "time": START + timedelta(seconds=seconds)} for item in ranking.items]
        assert send_events(empty_shop, channel, rows) == expected
    assert empty_shop.log.read_events().filter(type="impression")["item"].to_list() == ranking.items


@pytest.mark.parametrize("list_id", ["homepage", "a" * 32])
def test_impressions_of_shops_own_list_are_all_kept(empty_shop, channels, list_id):
    for seconds, channel in enumerate(channels):
        assert send_events(empty_shop, channel, [build_line("a", seconds, type="impression", list=list_id)]) == 1


def test_ga4_import_drops_repeated_records_and_placeholder_users(cli_shop):
    item = {"item_id": "a", "quantity": 1}
    cart = build_ga4_event(0, "add_to_cart", item, user="None")
    records = [
        cart,
        cart,
        cart | {"batch_event_index": 2},
        build_ga4_event(5, "purchase", item, item),
        build_ga4_event(9, "purchase", item, item),
    ]
    report = cli_shop.import_content(records, name="events.jsonl")
    assert (report["kept"], report["duplicates"]) == (4, 3)
    expected = [(event_type, "12.50", "12.50") for event_type in ("cart", "cart", "purchase", "purchase")]
    assert cli_shop.export_events("type", "user", "anonymous_id") == expected
    assert cli_shop.import_content(records, name="events.jsonl")["kept"] == 0


def test_segment_and_ubi_imports_fill_anonymous_id(cli_shop):
    track = {"event": "Product Viewed", "timestamp": "2024-01-01", "properties": {"product_id": "a"}}
    cli_shop.import_content([track | {"userId": "undefined", "anonymousId": "x"}], name="segment.jsonl")
    cli_shop.import_content(
        [{"query_id": "q", "user_query": "a", "client_id": "y", "timestamp": "2024-01-02"}], name="ubi.jsonl"
    )
    assert cli_shop.export_events("user", "anonymous_id") == [("x", "x"), ("y", "y")]
