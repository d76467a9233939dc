"""`reshelf move`: from SQLite to Redis."""

import pytest
from typer.testing import CliRunner

from reshelf import InputError, Shop
from reshelf.cli import app
from reshelf.errors import StoreError
from reshelf.state import snapshots
from reshelf.store.journal.redis import RedisJournal
from reshelf.store.journal.sqlite import SqliteJournal
from reshelf.store.migration import migrate_to_redis
from tests.integration.store.redis_process import PASSWORD
from tests.store.helpers import build_view, collect_rankings, configure_store


@pytest.mark.parametrize("archive", [None, "../shared", "memory://{tmp}"])
def test_move_preserves_events_models_snapshots_and_tombstones(untrained_shop, simulation, redis, tmp_path, archive):
    old_shop, directory = untrained_shop, untrained_shop.directory
    old_shop.train("ar")
    old_shop.observe([build_view("a", user="erased")])
    old_shop.forget("erased")
    old_shop.maintain(force=True)
    old_shop.observe([build_view("a", id="1")])
    expected = old_shop.log.read_events(), collect_rankings(old_shop, simulation)
    configure_store(directory, url=redis.url, **({"archive": archive.format(tmp=tmp_path)} if archive else {}))
    with pytest.raises(InputError, match="reshelf move"):
        Shop(directory)

    result = CliRunner().invoke(app, ["move", str(directory)])
    assert result.exit_code == 0 and PASSWORD not in result.output
    assert not list(directory.glob("log.sqlite*")) and (directory / "segments").exists() == (archive is None)
    with Shop(directory) as moved_shop:
        assert (
            moved_shop.log.read_events().equals(expected[0]) and collect_rankings(moved_shop, simulation) == expected[1]
        )
        assert moved_shop.recommend(pipeline="ar").model == "1" and snapshots.load_snapshot(moved_shop.log)
        assert (
            moved_shop.observe([build_view("a", id="1"), build_view("a", user="erased"), build_view("b")]).accepted == 1
        )
        assert moved_shop.train("ar").version == "2"
        moved_shop.log.compact()
        # A process that opened the shop before the move neither appends events nor deletes unlisted segments.
        for operation in (lambda: old_shop.observe([build_view("c")]), old_shop.log.compact):
            with pytest.raises(StoreError, match="moving to Redis"):
                operation()
        assert len(moved_shop.log.read_events()) == len(expected[0]) + 1


@pytest.mark.parametrize("failing_method", [(RedisJournal, "create"), (SqliteJournal, "delete_files")])
def test_move_resumes_when_interrupted(empty_shop, redis, monkeypatch, failing_method):
    empty_shop.observe([build_view("a")])
    empty_shop.close()
    configure_store(empty_shop.directory, url=redis.url, archive="../shared")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*failing_method, lambda *_: 1 / 0)
        migrate_to_redis(empty_shop.directory)
    migrate_to_redis(empty_shop.directory)
    with Shop(empty_shop.directory) as moved_shop:
        assert moved_shop.recommend().items == ["a"]


def test_move_rejects_database_of_another_shop(shop, empty_shop, redis):
    configure_store(empty_shop.directory, url=redis.url)
    with pytest.raises(InputError, match="already has a shop"):
        migrate_to_redis(empty_shop.directory)
    assert empty_shop.observe([build_view("a")]).accepted == 1
