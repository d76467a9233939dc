"""Journals that are restored from an older copy or lost, and `reshelf recover`."""

import json

import polars as pl
import pytest

from reshelf.errors import StoreError
from reshelf.events.schema import Event, to_frame
from reshelf.state import snapshots
from reshelf.store import checkpoint
from reshelf.store.recovery import recover_journal
from tests.store.helpers import (
    ERASED_USER,
    build_view,
    fail_with_store_error,
    find_files_containing,
    get_items,
    get_ranked_items,
    run_command,
    write_segments,
)


def downgrade_to_format_1(log):
    log.blob_store.remove(checkpoint.CHECKPOINT_FILE_NAME)
    log.blob_store.write("shop.json", json.dumps({"format": 1, "identity": log.shop_id}).encode())


def test_stale_journal_rejects_writes_until_recovered(shop, open_shop, directory, journal_copy):
    write_segments(shop, "abcdefg")
    shop.observe([build_view("h", id="h")])
    journal_copy.save()
    idle_shop = open_shop()
    write_segments(shop, "i")
    shop.observe([build_view("z")])
    assert get_ranked_items(shop) == "abcdefghiz"
    (segment_name,) = shop.log.blob_store.list_names("segments")

    journal_copy.restore()
    for running_shop in (idle_shop, shop):
        for write, argument in [
            (running_shop.observe, [build_view("x")]),
            (running_shop.update_items, [{"item": "x"}]),
            (running_shop.import_files, pl.DataFrame([build_view("x")])),
            (running_shop.forget, "u"),
        ]:
            with pytest.raises(StoreError, match="reshelf recover"):
                write(argument)
    for operation in (open_shop, shop.log.compact, idle_shop.log.read_events):
        with pytest.raises(StoreError, match="reshelf recover"):
            operation()
    assert shop.log.blob_store.list_names("segments") == [segment_name]
    assert get_ranked_items(shop) == "abcdefghiz"

    assert "holds 9 events" in run_command("recover", directory)
    assert idle_shop.observe([build_view("h", id="h"), build_view("j")]).accepted == 1
    shop.maintain(force=True)
    assert get_items(shop) == get_ranked_items(shop) == get_ranked_items(open_shop()) == "abcdefghij"


def test_recover_keeps_erasures_imports_and_models(shop, open_shop, directory, journal_copy, tmp_path):
    shop.observe([build_view("a"), build_view("b", 1), build_view("z", user=ERASED_USER)])
    journal_copy.save()
    shop.import_files(pl.DataFrame([build_view("c", 2)]), pl.DataFrame({"item": ["c"], "price": [2.5]}))
    shop.train("ar")
    shop.forget(ERASED_USER)
    shop.close()
    journal_copy.restore()

    assert recover_journal(directory) == (True, 3)
    assert find_files_containing(tmp_path, ERASED_USER) == []
    recovered = open_shop()
    assert recovered.observe([build_view("z", user=ERASED_USER)]).accepted == 0
    assert get_items(recovered) == "abc"
    assert [item.price for record in recovered.log.read_item_records() for item in record.body] == [2.5]
    assert recovered.recommend(user="u", pipeline="ar").model == "1"


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_recover_keeps_tail_rows_that_are_in_no_segment(shop, open_shop, directory, journal_copy, has_checkpoint):
    shop.observe([build_view("a")])
    shop.import_files(pl.DataFrame([build_view("b")]))
    journal_copy.save()
    shop.import_files(pl.DataFrame([build_view("c")]))
    if not has_checkpoint:
        downgrade_to_format_1(shop.log)
    journal_copy.restore()
    assert recover_journal(directory) == (True, 3)
    shop.observe([build_view("d")])
    assert recover_journal(directory) == (False, 4)
    assert get_items(open_shop()) == "abcd"


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_recover_rebuilds_lost_journal(shop, open_shop, directory, journal_copy, has_checkpoint):
    shop.import_files(pl.DataFrame([build_view("a")]), pl.DataFrame({"item": ["a"], "price": [2.5]}))
    write_segments(shop, "bc")
    shop.close()
    if not has_checkpoint:
        downgrade_to_format_1(shop.log)
    journal_copy.delete_journal()
    with pytest.raises(StoreError, match="reshelf recover"):
        open_shop()
    assert recover_journal(directory) == (True, 3)
    recovered = open_shop()
    assert get_ranked_items(recovered) == "abc"
    assert [item.price for record in recovered.log.read_item_records() for item in record.body] == [2.5]


@pytest.mark.parametrize("later_items", ["c", "cdefghi"], ids=["compacted", "merged"])
def test_stale_journal_is_detected_and_recovered_in_format_1(shop, open_shop, directory, journal_copy, later_items):
    write_segments(shop, "a")
    shop.observe([build_view("b")])
    journal_copy.save()
    write_segments(shop, later_items)
    shop.close()
    downgrade_to_format_1(shop.log)
    journal_copy.restore()
    with pytest.raises(StoreError, match="reshelf recover"):
        open_shop()
    recover_journal(directory)
    assert get_items(open_shop()) == "ab" + later_items


def test_open_migrates_format_1_despite_orphan_of_interrupted_compaction(shop, open_shop):
    write_segments(shop, "a")
    shop.observe([build_view("b")])
    shop.log.segments.write("segment", shop.log.scan_events().filter(item="b").collect())
    shop.close()
    downgrade_to_format_1(shop.log)
    migrated = open_shop()
    assert json.loads(migrated.log.blob_store.read("shop.json"))["format"] == 2
    assert len(checkpoint.read_checkpoint(migrated.log.blob_store).rows) == 1
    assert get_items(migrated) == "ab"


def test_open_migrates_format_1_and_quarantines_interrupted_import(shop, open_shop, tmp_path, caplog):
    write_segments(shop, "a")
    name = shop.log.segments.write("segment", to_frame([Event(**build_view("z", user=ERASED_USER))])).name
    content = shop.log.blob_store.read(f"segments/{name}")
    shop.close()
    downgrade_to_format_1(shop.log)
    migrated = open_shop()
    write_segments(migrated, "b")
    assert get_items(migrated) == "ab"
    assert migrated.log.blob_store.read(f"quarantine/{name}") == content
    assert f"quarantine/{name}" in caplog.text
    migrated.forget(ERASED_USER)
    assert find_files_containing(tmp_path, ERASED_USER) == []
    assert list(tmp_path.rglob(name)) == []


def test_open_defers_migration_when_archive_is_unwritable(shop, open_shop):
    write_segments(shop, "a")
    shop.close()
    downgrade_to_format_1(shop.log)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(shop.log.blob_store), "write", fail_with_store_error)
        upgraded = open_shop()
        assert get_ranked_items(upgraded) == "a"
    write_segments(upgraded, "b")
    assert json.loads(upgraded.log.blob_store.read("shop.json"))["format"] == 2


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("is_committed", [False, True])
def test_compaction_loses_no_event_when_process_crashes(
    shop, open_shop, directory, journal_copy, is_committed, is_restored
):
    shop.observe([build_view("a")])
    journal_copy.save()
    shop.observe([build_view("b")])
    with shop.log.journal.acquire_lock("files"), pytest.MonkeyPatch.context() as patch:
        if not is_committed:
            patch.setattr(shop.log.journal, "commit", lambda update: None)
        shop.log.flush_tail()  # Outside `lock_manifest`, nothing runs after the commit.
    if is_restored:
        journal_copy.restore()
        with pytest.raises(StoreError, match="reshelf recover"):
            open_shop()
        recover_journal(directory)
    restarted = open_shop()
    write_segments(restarted, "c")
    assert get_items(restarted) == "abc"
    assert len(restarted.log.blob_store.list_names("segments")) == len(restarted.log.get_manifest().files)


def test_open_rejects_journal_behind_snapshot(shop, open_shop, journal_copy):
    shop.observe([build_view("a")])
    journal_copy.save()
    shop.observe([build_view("b")])
    state = shop._sync_state()
    snapshots.save_snapshot(shop.log, state.offset, snapshots.copy_state(state, None), wait=True)
    journal_copy.restore()
    with pytest.raises(StoreError, match="reshelf recover"):
        open_shop()


def test_open_rejects_archive_older_than_journal(shop, open_shop, directory):
    write_segments(shop, "abcdefg")
    blob_store = shop.log.blob_store
    older_files = {
        name: blob_store.read(name) for name in [*blob_store.list_files("segments"), checkpoint.CHECKPOINT_FILE_NAME]
    }
    write_segments(shop, "h")
    blob_store.remove("segments")
    for name, content in older_files.items():
        blob_store.write(name, content)
    for operation in (open_shop, shop.log.compact, lambda: recover_journal(directory)):
        with pytest.raises(StoreError, match="restore the matching archive"):
            operation()
    assert len(blob_store.list_names("segments")) == 7
