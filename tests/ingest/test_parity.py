"""An event is parsed identically from a file, in Python, over HTTP and inline."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from reshelf import InputError
from reshelf.events.aliases import EVENT_COLUMN_ALIASES, EVENT_TYPE_BY_ALIAS
from reshelf.events.schema import Event, sort_in_replay_order, to_frame
from reshelf.events.validation import create_batch_parser, parse_event
from reshelf.ingest.importer import import_files
from reshelf.service.http.request_body import decode_batch
from reshelf.store.event_log import EventLog

TIME = datetime(2024, 3, 14, 9, 15, tzinfo=UTC)
MIDNIGHT = datetime(2024, 3, 14, tzinfo=UTC)
VIEW = {"time": "2024-03-14T09:15:00Z", "type": "view", "item": "a", "session": "s"}
TIME_VARIANTS = [
    *(1710407700 * 1000**power for power in range(4)),
    *(1710407700.0, "1710407700", "1710407700000", 20240314091500),
    *("2024-03-14 09:15", "2024-03-14 09:15:00 UTC", "2024-03-14T10:15:00+0100", "2024/03/14 04:15:00 GMT-05"),
    *("14.03.2024 09:15", "3/14/2024 9:15 AM", "Thu, 14 Mar 2024 09:15:00 GMT", "March 14, 2024 09:15"),
]
CASES = [
    *(({"time": time}, {}) for time in TIME_VARIANTS),
    ({"time": "2024-03-14"}, {"time": MIDNIGHT}),
    ({"time": "09:15:00", "date": "2024-03-14"}, {}),
    ({"time": "2024-03-14", "timeframe": 33_300_000}, {}),
    ({"type": "Add To Cart"}, {"type": "cart"}),
    *(({"user": user}, {}) for user in ("guest", "Anonymous", "AnonymousUser", -1)),
    ({"user": 0, "session": "guest"}, {"user": "0", "session": "guest"}),
    ({"item": 17850.0, "user": 7}, {"item": "17850", "user": "7"}),
    ({"user": "", "order": " ", "query": "", "price": "", "list": None}, {}),
    ({"user": "undefined", "order": "None", "id": "null", "anonymous_id": "00000000-0000-0000-0000-000000000000"}, {}),
    ({"price": "$1,299.50", "quantity": "2"}, {"price": 1299.5, "quantity": 2}),
    ({"price": "9,90 €"}, {"price": 9.9}),
    ({"type": "purchase", "quantity": -2, "price": -5}, {"type": "refund", "quantity": 2, "price": 5}),
    ({"type": "cart", "quantity": -1}, {"type": "uncart", "quantity": 1}),
    ({"type": "purchase", "session": None, "order": "o"}, {"type": "purchase", "session": "o", "order": "o"}),
    ({"position": 0}, {}),
    ({"CustomerID": "None", "visitorId": "b"}, {"user": "b", "anonymous_id": "b"}),
    ({"Customer ID": "u", "anonymousId": "b"}, {"user": "u", "anonymous_id": "b"}),
    ({"session": None, "device_id": "b"}, {"session": None, "anonymous_id": "b"}),
]


def read_file(directory, rows):
    directory.mkdir(exist_ok=True)
    (path := directory / "events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    log = EventLog(directory / "shop")
    import_files(log, path)
    return log.scan_events().drop("offset").collect()


def read_body(rows):
    events, rejected = decode_batch(json.dumps(rows).encode(), create_batch_parser())
    assert rejected == []
    return to_frame(events)


@pytest.mark.parametrize(("fields", "changes"), CASES, ids=str)
def test_event_is_equal_on_every_path(tmp_path, fields, changes):
    row = VIEW | fields
    expected = to_frame([Event(**VIEW | {"time": TIME} | changes)]).to_dicts()
    assert read_file(tmp_path, [row]).to_dicts() == expected
    assert read_body([row]).to_dicts() == expected
    assert to_frame([parse_event(row)]).to_dicts() == expected
    inline = to_frame([parse_event(row, inline=True)]).drop("session")
    assert inline.to_dicts() == pl.DataFrame(expected).drop("session").to_dicts()


@pytest.mark.parametrize(
    "fields",
    [{"time": 5}, {"time": "03/04/2024"}, {"time": "soon"}, {"price": "1,299"}, {"price": -1}, {"session": "None"}],
    ids=str,
)
def test_invalid_event_is_rejected_on_every_path(tmp_path, fields):
    with pytest.raises(InputError):
        read_file(tmp_path, [VIEW | fields])
    with pytest.raises(InputError, match=next(iter(fields))):
        parse_event(VIEW | fields)


def test_observe_accepts_every_type_name(empty_shop):
    empty_shop.observe([VIEW | {"type": name.upper()} for name in EVENT_TYPE_BY_ALIAS])
    assert empty_shop.log.scan_events().collect()["type"].to_list() == list(EVENT_TYPE_BY_ALIAS.values())


@pytest.mark.parametrize("field", ["item", "session", "order", "query", "list", "id", "anonymous_id"])
def test_parse_event_accepts_every_column_name(field):
    other_fields = {name: value for name, value in VIEW.items() if name != field}
    assert {
        getattr(parse_event(other_fields | {name.upper(): "x"}), field) for name in EVENT_COLUMN_ALIASES[field]
    } == {"x"}


def test_tracker_event_lines_get_equal_ids_across_batches(tmp_path, small_batches):
    rows = [VIEW | {"type": "impression", "item": item, "event_id": "e"} for item in "abcdefghijkl"]
    expected = ["e", *(f"e/{item}" for item in "bcdefghijkl")]
    assert read_file(tmp_path, rows)["id"].to_list() == read_body(rows)["id"].to_list() == expected


def test_export_restores_events_that_have_only_anonymous_id(empty_shop, cli_shop):
    times = ["2024-03-14 09:00", "2024-03-14 09:10", "2024-03-14 11:00"]
    empty_shop.observe(
        [{"type": "view", "item": "a", "anonymous_id": id_, "time": time} for id_ in "xy" for time in times]
    )
    expected = empty_shop.log.read_events()
    assert expected.group_by("session").len()["len"].sort().to_list() == [1, 1, 2, 2]
    assert empty_shop.import_files(expected).duplicates == 6
    assert empty_shop.import_files(expected.select("time", "type", "item", "anonymous_id")).duplicates == 6
    import_files(EventLog(cli_shop.directory), expected)
    assert EventLog(cli_shop.directory).read_events().equals(sort_in_replay_order(expected))


def test_import_matches_rows_stored_without_anonymous_id_or_with_placeholder(cli_shop):
    EventLog(cli_shop.directory).append([Event("view", TIME, "a", "b1"), Event("view", TIME, "b", "undefined")])
    rows = [
        VIEW | {"session": None, "user_id": None, "client_id": "b1"},
        VIEW | {"session": None, "user_id": "undefined", "client_id": "b2", "item": "b"},
    ]
    assert cli_shop.import_content(rows, name="events.jsonl")["duplicates"] == 2


@pytest.mark.parametrize("field", ["user", "session", "anonymous_id"])
def test_rank_logs_no_list_when_only_id_is_placeholder(empty_shop, field):
    ranking = empty_shop.rank(["a", "b"], shown=2, **{field: "undefined"})
    assert (sorted(ranking.items), ranking.list, len(empty_shop.log.read_events())) == (["a", "b"], None, 0)


def test_rank_logs_list_without_placeholder_user(empty_shop):
    empty_shop.rank(["a"], shown=1, user="None", anonymous_id="b", time=1710407700000)
    assert empty_shop.log.read_events().select("time", "user", "anonymous_id").rows() == [(TIME, None, "b")]
