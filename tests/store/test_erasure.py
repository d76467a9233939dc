"""Erasure of users from the log, the files and the state."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from reshelf import InputError, Shop
from reshelf.cli import app
from reshelf.state import manager, snapshots
from reshelf.store import compaction, erasure
from tests.integration.servers import wait_until
from tests.store.helpers import (
    ERASED_USER,
    NOON,
    build_view,
    collect_rankings,
    find_files_containing,
    get_returning_users,
)

SESSION = "session-2b8xq"


def test_forget_leaves_no_trace_in_any_file(imported_shop, open_shop, tmp_path):
    other_shop = open_shop()
    export_path = tmp_path.parent / f"{tmp_path.name}.csv"
    rows = [f"2024-01-01,view,a,{ERASED_USER},", f"never,view,a,{ERASED_USER},", "never,view,a,bob,"]
    rows += [f"2024-01-01,view,b,,{SESSION}", f"2024-01-01,view,c,bob,{SESSION}"]
    export_path.write_text("\n".join(["time,type,item,user,session", *rows, ""]))
    imported_shop.import_files(export_path)
    imported_shop.observe(
        [
            build_view("d", user=ERASED_USER, session=SESSION, id="erased-event"),
            build_view("d", user=ERASED_USER, query="erased query"),
        ]
    )
    imported_shop.maintain(force=True)
    for index in range(300):
        imported_shop.observe([build_view(str(index), user=ERASED_USER if index % 3 else "bob", id=f"{index}")])
    other_shop.rank(["a", "b"], user=ERASED_USER, shown=1)
    event_count = len(imported_shop.log.read_events())
    extensions = {name.rpartition(".")[2] for name in find_files_containing(tmp_path, ERASED_USER)}
    assert extensions >= {"parquet", "zip", "csv"}

    assert imported_shop.forget(ERASED_USER) == 206 == event_count - len(imported_shop.log.read_events())
    for _ in range(2):
        for text in (ERASED_USER, "erased-event", "erased query"):
            assert find_files_containing(tmp_path, text) == []
        assert imported_shop.import_files(export_path).kept == 0
        other_shop.maintain(force=True)
    assert imported_shop.log.read_events().filter(session=SESSION)["user"].to_list() == ["bob"]
    assert any(name.endswith(".csv") for name in find_files_containing(tmp_path, "bob"))


def test_forget_gives_rankings_of_shop_that_never_had_the_user(imported_shop, open_shop, simulation, tmp_path):
    other_shop, (user, *_) = open_shop(), get_returning_users(simulation)
    imported_shop.train("ar")
    initial_rankings = collect_rankings(other_shop, simulation)
    other_shop.recommend(user=user, pipeline="ar")  # Loads the model before the erasure.
    imported_shop.maintain(force=True)
    imported_shop.forget(user)
    other_shop.maintain()
    with Shop(tmp_path / "reference") as reference_shop:
        sessions = simulation.events.filter(user=user)["session"].implode()
        is_erased = (pl.col("user") == user).fill_null(pl.col("session").is_in(sessions))
        reference_shop.import_files(simulation.events.filter(~is_erased), simulation.items)
        expected = collect_rankings(reference_shop, simulation)
        assert collect_rankings(other_shop, simulation) == collect_rankings(open_shop(), simulation) == expected
        assert expected != initial_rankings
    for returning_user in get_returning_users(simulation):
        request = {"user": returning_user, "pipeline": "ar", "time": simulation.end}
        assert other_shop.recommend(**request) == open_shop().recommend(**request)


def test_forget_hides_history_in_other_process_before_rebuild(shop, open_shop, monkeypatch):
    monkeypatch.setattr(manager.StateManager, "schedule_maintenance", lambda self: None)
    other_shop = open_shop()
    shop.observe(
        [
            build_view("a", user=None, session=SESSION),
            build_view("b", 1, user=ERASED_USER, session=SESSION),
            build_view("c"),
        ]
    )

    def get_recent_items(**visitor):
        ranking = other_shop.rank(["x", "a", "b", "c", "d"], pipeline="recent", time=NOON, **visitor)
        return ranking.items[: ranking.items.index("x")]

    assert get_recent_items(user=ERASED_USER) == get_recent_items(session=SESSION) == ["b", "a"]
    shop.forget(ERASED_USER)
    assert get_recent_items(user=ERASED_USER) == get_recent_items(session=SESSION) == []
    assert get_recent_items(user="u") == ["c"]
    shop.observe([build_view("d", user=ERASED_USER, session=SESSION, time=None)])
    assert get_recent_items(user=ERASED_USER) == ["d"]
    other_shop.maintain()
    assert get_recent_items(user=ERASED_USER) == ["d"]


def test_forget_triggers_background_rebuild_in_every_process(shop, open_shop):
    other_shop = open_shop()
    shop.observe([build_view("erased-item", user=ERASED_USER)])
    assert shop.recommend().items == other_shop.recommend().items == ["erased-item"]
    shop.forget(ERASED_USER)
    wait_until(lambda: shop.recommend().items == other_shop.recommend().items == [])


def test_tombstones_reject_old_events_and_accept_new_ones(shop, open_shop):
    other_shop = open_shop()
    old_events = [
        build_view("a", user=ERASED_USER, session=SESSION, id="1"),
        build_view("b", user=None, session=SESSION),
    ]
    other_shop.observe(old_events)
    shop.forget(ERASED_USER)
    assert other_shop.observe(old_events).accepted == 0
    unstored_events = [
        build_view("c", user=None, session="earlier"),
        build_view("d", user=ERASED_USER, session="earlier"),
        build_view("e", session=SESSION),
    ]
    report = other_shop.import_files(pl.DataFrame(old_events + unstored_events))
    assert (report.kept, report.duplicates, "erased" in report.notes[-1]) == (1, 4, True)
    other_shop.observe([build_view("f", user=ERASED_USER, time=None)])
    assert shop.log.read_events()["item"].to_list() == ["e", "f"]


def test_snapshot_is_discarded_when_erasure_happens_after_copy(shop, open_shop, tmp_path, monkeypatch):
    shop.observe([build_view("a", user=ERASED_USER)])
    other_shop, save = open_shop(), snapshots.save_snapshot
    monkeypatch.setattr(
        snapshots, "save_snapshot", lambda *args, **kwargs: (other_shop.forget(ERASED_USER), save(*args, **kwargs))
    )
    shop.maintain(force=True)
    assert find_files_containing(tmp_path, ERASED_USER) == []


def test_forget_command_compares_ids_as_strings(shop):
    shop.observe([build_view("a", user="007"), build_view("a", user="7"), build_view("a", user="8")])
    result = CliRunner().invoke(app, ["forget", str(shop.directory), "007", "8", "nobody", "--json"])
    assert json.loads(result.stdout) == {"events": 2}
    assert shop.log.read_events()["user"].to_list() == ["7"]
    assert shop.forget(7) == 1


@pytest.mark.parametrize("user", ["", None, "x" * 600])
def test_forget_rejects_invalid_id(shop, user):
    with pytest.raises(InputError, match="user"):
        shop.forget(user)


@pytest.mark.parametrize("visitor", [{"user": ERASED_USER}, {"user": None, "session": SESSION}])
def test_forget_erases_old_events_appended_during_erasure(shop, open_shop, monkeypatch, tmp_path, visitor):
    other_shop, late_events = open_shop(), [build_view("late-view", **visitor), build_view("b", user="bob")]

    def remove_events(*arguments):
        other_shop.observe([late_events.pop() for _ in late_events.copy()])
        compaction.remove_events(*arguments)

    shop.observe([build_view("a", user=ERASED_USER, session=SESSION)])
    monkeypatch.setattr(erasure, "remove_events", remove_events)
    assert shop.forget(ERASED_USER) == 2
    assert shop.log.read_events()["user"].to_list() == ["bob"]
    assert find_files_containing(tmp_path, "late-view") == []
