"""`reshelf backup`, and restoring a whole directory."""

import shutil
import threading
from contextlib import closing

import pytest

from reshelf import InputError, Shop
from reshelf.errors import StoreError
from reshelf.store import compaction
from reshelf.store.backup import create_backup
from reshelf.store.event_log import EventLog
from tests.store.helpers import (
    ERASED_USER,
    NOON,
    build_view,
    find_files_containing,
    get_items,
    get_ranked_items,
    run_command,
    write_segments,
)


def test_backup_is_independent_shop(shop, directory, tmp_path):
    shop.observe([build_view("a"), build_view("b", 1, anonymous_id="browser"), build_view("z", user=ERASED_USER)])
    shop.forget(ERASED_USER)
    shop.train("ar")
    shop.observe([build_view("c", 2, id="c")])
    shop.update_items([{"item": "a", "in_stock": False}])
    expected = shop.log.read_events(), shop.recommend(user="u", pipeline="ar", time=NOON)
    run_command("backup", directory, tmp_path / "backup")
    shop.observe([build_view("d")])

    assert find_files_containing(tmp_path / "backup", "redis://") == []
    with Shop(tmp_path / "backup") as restored:
        assert restored.log.read_events().equals(expected[0])
        assert restored.recommend(user="u", pipeline="ar", time=NOON) == expected[1]
        resent = [build_view("c", id="c"), build_view("z", user=ERASED_USER)]
        assert restored.observe([*resent, build_view("e")]).accepted == 1
    assert get_items(shop) == "abcd"


def test_backup_holds_prefix_of_log_during_concurrent_writes(shop, open_log, tmp_path):
    acknowledged, stop, log = [], threading.Event(), open_log()

    def write_events():
        while not stop.wait(0.02):
            shop.observe([build_view(str(len(acknowledged)))])
            acknowledged.append(len(acknowledged))
            if len(acknowledged) % 2 == 0:
                compaction.run_maintenance(shop.log, force=True)

    writer = threading.Thread(target=write_events)
    writer.start()
    try:
        while (min_count := len(acknowledged)) < 24 and writer.is_alive():
            create_backup(log, tmp_path / "backup")
            with closing(EventLog(tmp_path / "backup")) as restored:
                actual = sorted(map(int, restored.read_events()["item"]))
            assert actual == list(range(max(len(actual), min_count)))
            shutil.rmtree(tmp_path / "backup")
    finally:
        stop.set()
        writer.join()
    assert len(acknowledged) >= 24


def test_backup_fills_existing_volume_and_keeps_config_private(empty_shop, tmp_path):
    write_segments(empty_shop, "a")
    (empty_shop.directory / "reshelf.toml").touch(0o600)
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    expected_inode = volume.stat().st_ino
    create_backup(empty_shop.log, volume)
    assert volume.stat().st_ino == expected_inode
    assert (volume / "reshelf.toml").stat().st_mode & 0o777 == 0o600
    with Shop(volume) as restored:
        assert get_items(restored) == "a"


def test_backup_rejects_used_destination_and_leaves_nothing_on_failure(empty_shop, tmp_path):
    write_segments(empty_shop, "a")
    for destination in (tmp_path, empty_shop.directory / "shop.json", empty_shop.directory / "segments" / "backup"):
        with pytest.raises(InputError, match="DESTINATION"):
            create_backup(empty_shop.log, destination)
    empty_shop.log.blob_store.remove("segments")
    with pytest.raises(StoreError, match="parquet"):
        create_backup(empty_shop.log, tmp_path / "backup")
    assert list(tmp_path.iterdir()) == [empty_shop.directory]


@pytest.mark.parametrize("uses_command", [False, True])
def test_open_ignores_newer_snapshot_when_older_copy_overwrites_directory(tmp_path, uses_command):
    live, backup = tmp_path / "live", tmp_path / "backup"
    with Shop(live) as shop:
        shop.observe([build_view("a")])
    run_command("backup", live, backup) if uses_command else shutil.copytree(live, backup)
    with Shop(live) as shop:
        shop.observe([build_view("z")])
        shop.maintain(force=True)
    shutil.copytree(backup, live, dirs_exist_ok=True)
    with Shop(live) as shop:
        for item in "bc":
            shop.observe([build_view(item)])
    with Shop(live) as shop:
        assert get_items(shop) == get_ranked_items(shop) == "abc"
