"""Erasure by session and anonymous id, and of future-dated events."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from reshelf import InputError
from reshelf.cli import app
from tests.store.helpers import build_view, find_files_containing

ADA, SESSION, DEVICE = "ada@example.test", "session-7f3k9", "device-2b8xq"
SHARED_DEVICE_EVENTS = [
    build_view("anonymous", user=None, session=SESSION, anonymous_id=DEVICE),
    build_view("anonymous-without-device", user=None, session=SESSION),
    build_view("anonymous-without-session", user=None, anonymous_id=DEVICE),
    build_view("ada", user=ADA, session="ada-session", anonymous_id=DEVICE),
    build_view("bob", user="bob", session="bob-session", anonymous_id=DEVICE),
    build_view("other", user=None, session="other-session", anonymous_id="other-device"),
]


def get_item_set(shop):
    return set(shop.log.read_events()["item"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([ADA], {"bob", "other"}),
        (["--anonymous-id", DEVICE], {"ada", "bob", "other"}),
        (["--session", SESSION, "--session", "bob-session"], {"anonymous-without-session", "ada", "bob", "other"}),
    ],
)
def test_forget_command_erases_anonymous_events_and_keeps_other_users(shop, arguments, expected):
    shop.observe(SHARED_DEVICE_EVENTS)
    result = CliRunner().invoke(app, ["forget", str(shop.directory), *arguments, "--json"], catch_exceptions=False)
    assert json.loads(result.stdout) == {"events": len(SHARED_DEVICE_EVENTS) - len(expected)}
    erased = [event for event in SHARED_DEVICE_EVENTS if event["item"] not in expected]
    assert shop.observe(erased).accepted == shop.import_files(pl.DataFrame(erased)).kept == 0
    assert get_item_set(shop) == expected
    assert find_files_containing(shop.directory.parent, SESSION) == []


def test_forget_finds_device_when_login_event_has_only_the_session(empty_shop):
    repeated_id = build_view("device-as-user", user=DEVICE, anonymous_id=DEVICE)
    empty_shop.observe([*SHARED_DEVICE_EVENTS[:3], repeated_id, build_view("ada", user=ADA, session=SESSION)])
    assert empty_shop.forget(ADA) == 5
    assert find_files_containing(empty_shop.directory, DEVICE) == []


def test_forget_rejects_missing_ids_and_a_string_for_a_list(empty_shop):
    with pytest.raises(InputError, match="sessions"):
        empty_shop.forget(sessions=SESSION)
    with pytest.raises(InputError, match="--session"):
        CliRunner().invoke(app, ["forget", str(empty_shop.directory)], catch_exceptions=False)


@pytest.mark.parametrize("field", ["user", "session", "anonymous_id"])
def test_forget_blocks_future_event_but_not_new_events(empty_shop, field):
    visitor = {"user": None, field: ADA}
    future = build_view("future", time=datetime.now(UTC) + timedelta(hours=23), **visitor)
    empty_shop.observe([future])
    exported = empty_shop.log.read_events()
    assert (empty_shop.forget(ADA) if field == "user" else empty_shop.forget(**{f"{field}s": [ADA]})) == 1
    assert empty_shop.observe([future, build_view("live", time=None, **visitor)]).accepted == 1
    assert empty_shop.import_files(exported).kept == 0
    empty_shop.import_files(pl.DataFrame([future, future | {"item": "imported"}]))
    assert get_item_set(empty_shop) == {"live", "imported"}
