"""A failed write loses nothing and does not fail rankings, and SQLite's writes and checkpoints exclude each other."""

import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from reshelf import Shop
from reshelf.errors import StoreError
from reshelf.store.journal import sqlite
from tests.store.helpers import NOON, build_view

REQUESTS = {
    "rank": lambda shop, **options: shop.rank(["a", "b"], user="u", time=NOON, **options),
    "recommend": lambda shop, **options: shop.recommend(2, user="u", time=NOON, **options),
    "search": lambda shop, **options: shop.search("boots", user="u", time=NOON, **options),
}


@pytest.fixture(params=REQUESTS)
def get_ranking(request):
    return REQUESTS[request.param]


def add_items(shop):
    shop.update_items([{"item": item, "title": "boots"} for item in "ab"])
    shop.observe([build_view("b")])


@contextmanager
def simulate_full_disk(max_file_bytes=0):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_shown_returns_ranking_without_list_id_when_disk_is_full(empty_shop, get_ranking, caplog):
    add_items(empty_shop)
    expected = get_ranking(empty_shop)
    with simulate_full_disk():
        actual = get_ranking(empty_shop, shown=2)
    assert (actual, len(actual.items), actual.list) == (expected, 2, None)
    assert "a shown list could not be logged: cannot write" in caplog.text
    list_id = get_ranking(empty_shop, shown=2).list
    assert empty_shop.log.read_events()["list"].drop_nulls().to_list() == [list_id] * 2


def test_shown_returns_no_list_id_when_log_drops_its_events(empty_shop, get_ranking):
    add_items(empty_shop)
    empty_shop.forget("u")  # The request's time precedes the erasure.
    ranking = get_ranking(empty_shop, shown=2)
    assert (len(ranking.items), ranking.list, len(empty_shop.log.read_events())) == (2, None, 0)


def test_sqlite_journal_excludes_other_writers_during_commits_and_checkpoints(tmp_path, monkeypatch):
    """SQLite's own write lock is free at the start of these statements, which is what the WAL-reset bug needs."""
    connect, outcomes = sqlite3.connect, {}

    def write_concurrently(statement):
        if statement in outcomes and outcomes[statement] is None:
            try:
                other_shop.observe([build_view("b")])
                outcomes[statement] = "written"
            except StoreError as error:
                outcomes[statement] = "excluded" if "another writer" in str(error) else str(error)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(write_concurrently)
        return connection

    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(Shop(tmp_path)) as other_shop:
        monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
        with Shop(tmp_path) as shop:
            outcomes |= dict.fromkeys(["BEGIN IMMEDIATE", "COMMIT", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"])
            shop.observe([build_view("a")])
            shop.log.journal.purge_deleted_rows()
        assert outcomes == dict.fromkeys(outcomes, "excluded")
        assert other_shop.observe([build_view("b")]).accepted == 1


@pytest.mark.parametrize("operation", ["observe", "maintain", "forget", "import"])
def test_write_fails_atomically_and_can_be_retried_when_disk_is_full(untrained_shop, simulation, operation):
    shop, user = untrained_shop, simulation.events["user"].drop_nulls()[0]
    shop.observe([build_view(str(index)) for index in range(100)])
    expected_events, ranking = shop.log.read_events(), shop.recommend(user=user, time=simulation.end)
    write = {
        "observe": lambda: shop.observe([build_view("a")]),
        "maintain": lambda: shop.maintain(force=True),
        "forget": lambda: shop.forget(user),
        "import": lambda: shop.import_files(simulation.events.with_columns(item="type")),
    }[operation]

    with simulate_full_disk(max_file_bytes=1_000):
        with pytest.raises(StoreError, match="cannot write"):
            write()
        assert shop.recommend(user=user, time=simulation.end) == ranking
    assert shop.log.read_events().equals(expected_events)
    assert not list(shop.directory.rglob("*.draft"))
    write()
