"""Outages, data loss and backups that only a shop on Redis can have."""

import pytest

from reshelf.errors import StoreError
from reshelf.store.backup import create_backup
from reshelf.store.migration import migrate_to_redis
from reshelf.store.recovery import recover_journal
from tests.store.helpers import (
    build_view,
    configure_store,
    fail_with_store_error,
    get_items,
    get_ranked_items,
    write_segments,
)


def test_appends_continue_when_archive_is_unavailable(shop, open_shop):
    other_replica = open_shop()
    write_segments(shop, "a")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(shop.log.blob_store), "open", fail_with_store_error)
        with pytest.raises(StoreError, match="unavailable"):
            shop.log.compact()
        for replica, item in [(shop, "b"), (other_replica, "c")]:
            assert replica.observe([build_view(item)]).accepted == 1
            assert replica.update_items([{"item": item}]).accepted == 1
    assert get_items(shop) == "abc"


def test_maintain_writes_no_snapshot_when_process_read_lost_tail_rows(shop, open_shop, directory, journal_copy):
    shop.observe([build_view("a")])
    journal_copy.save()
    shop.observe([build_view("z")])
    assert get_ranked_items(shop) == "az"
    journal_copy.restore()
    new_shop = open_shop()
    for item in "bc":  # These reuse the lost offset and pass it.
        new_shop.observe([build_view(item)])
    with pytest.raises(StoreError, match="reshelf recover"):
        shop.maintain(force=True)
    assert shop.log.blob_store.list_names("snapshots") == []
    recover_journal(directory)
    shop.maintain(force=True)
    assert get_ranked_items(shop) == get_ranked_items(open_shop()) == "abc"


def test_backup_is_restored_to_redis_by_move(shop, open_shop, directory, redis, tmp_path):
    write_segments(shop, "a")
    create_backup(shop.log, tmp_path / "backup")
    write_segments(shop, "z")
    shop.maintain(force=True)
    shop.close()
    redis.client.flushall()
    configure_store(tmp_path / "backup", url=redis.url, archive=shop.config.store.archive)
    migrate_to_redis(tmp_path / "backup")
    restored = open_shop()
    write_segments(restored, "bc")
    assert get_items(restored) == get_ranked_items(restored) == "abc"
