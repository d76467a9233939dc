"""A restart from a snapshot gives the same state as a full replay."""

import numba
import numpy as np
import pytest
from typer.testing import CliRunner

from reshelf.cli import app
from reshelf.core.id_map import IdMap
from reshelf.state import manager, snapshots
from reshelf.state.online_state import OnlineState
from reshelf.state.served_lists import ServedListCache
from reshelf.store import compaction
from tests.integration.servers import wait_until
from tests.store.helpers import build_view, collect_rankings, get_returning_users


@pytest.fixture
def replayed_counts(monkeypatch):
    """The event count of each batch that any `OnlineState` has applied."""
    counts, apply_events = [], OnlineState.apply_events
    monkeypatch.setattr(
        OnlineState, "apply_events", lambda self, events: (counts.append(len(events)), apply_events(self, events))
    )
    return counts


@pytest.fixture
def low_thresholds(monkeypatch):
    monkeypatch.setattr(compaction, "MAX_TAIL_ROWS", 5)
    for module in (compaction, snapshots):
        monkeypatch.setattr(module, "SNAPSHOT_MIN_GROWTH", 5)


def test_load_snapshot_restores_values_and_numba_types(imported_shop, monkeypatch):
    monkeypatch.setattr(snapshots, "CHUNK_BYTES", 4_096)
    monkeypatch.setattr(snapshots, "ID_BATCH_SIZE", 100)
    imported_shop.observe([build_view('a\n"\u2028é', user="\0\r")])
    imported_shop.maintain(force=True)
    saved, loaded = (
        dict(snapshots.iter_leaves(state, ""))
        for state in (imported_shop._sync_state(), snapshots.load_snapshot(imported_shop.log))
    )
    assert list(saved) == list(loaded)
    for path, value in saved.items():
        if isinstance(value, np.ndarray):
            assert numba.typeof(loaded[path]) == numba.typeof(value), path
            fields = [(value[name], loaded[path][name]) for name in value.dtype.names or ()] or [(value, loaded[path])]
            assert all(np.array_equal(*pair, equal_nan=True) for pair in fields), path
        else:
            assert (vars(loaded[path]) == vars(value)) if isinstance(value, IdMap) else (loaded[path] == value), path


def test_restart_replays_only_records_after_snapshot(imported_shop, open_shop, simulation, replayed_counts):
    imported_shop.maintain(force=True)
    item, user = simulation.items["item"][0], get_returning_users(simulation)[0]
    imported_shop.observe(
        [build_view(item, user=user, time=simulation.end), build_view("new", user=user, time=simulation.end)]
    )
    imported_shop.update_items([{"item": item, "price": 1, "category": "other"}])
    expected_rankings = collect_rankings(imported_shop, simulation)
    replayed_counts.clear()
    assert collect_rankings(open_shop(), simulation) == expected_rankings
    assert replayed_counts == [2]


@pytest.mark.parametrize("corruption", ["flipped", "truncated", "empty", "other_release"])
def test_restart_ignores_and_replaces_invalid_snapshot(
    imported_shop, open_shop, simulation, replayed_counts, low_thresholds, monkeypatch, corruption
):
    expected_rankings = collect_rankings(imported_shop, simulation)
    imported_shop.maintain()
    (snapshot,) = snapshots.find_usable_snapshots(imported_shop.log)
    content = bytearray(imported_shop.log.blob_store.read(snapshot.name))
    if corruption == "other_release":
        monkeypatch.setattr(snapshots, "_compute_code_digest", lambda: b"next release")
    else:
        content[content.index(b"counters/items") + 20_000] ^= corruption == "flipped"
        corrupt_content = {"truncated": content[:-100], "empty": b""}.get(corruption, content)
        imported_shop.log.blob_store.write(snapshot.name, corrupt_content)

    for expected in (len(simulation.events), 0):
        replayed_counts.clear()
        restarted = open_shop()
        assert collect_rankings(restarted, simulation) == expected_rankings
        assert sum(replayed_counts) == expected
        restarted.maintain()


def test_close_runs_maintenance(shop, open_log, low_thresholds):
    for index in range(6):
        shop.observe([build_view(str(index))])
    shop.close()
    log = open_log()
    assert log.journal.get_status().tail_row_count == 0
    assert [snapshot.offset for snapshot in snapshots.find_usable_snapshots(log)] == [6]


def test_open_shop_runs_maintenance_in_background(open_shop, low_thresholds, monkeypatch):
    monkeypatch.setattr(manager, "MAINTENANCE_INTERVAL_SECONDS", 0.01)
    shop = open_shop()
    wait_until(lambda: shop.observe([build_view("a")]) and snapshots.find_usable_snapshots(shop.log), 120)


def test_import_command_defers_replay_and_snapshot_to_first_ranking(
    log, open_shop, tmp_path, simulation, low_thresholds, replayed_counts
):
    simulation.events.write_parquet(tmp_path / "events.parquet")
    assert CliRunner().invoke(app, ["import", str(log.directory), str(tmp_path / "events.parquet")]).exit_code == 0
    assert not replayed_counts

    with open_shop() as first_shop:
        expected_rankings = collect_rankings(first_shop, simulation)
    assert sum(replayed_counts) == len(simulation.events)

    replayed_counts.clear()
    assert collect_rankings(open_shop(), simulation) == expected_rankings
    assert not replayed_counts


def test_synchronize_applies_no_event_twice_when_interrupted(imported_shop, open_shop, simulation, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    imported_shop.synchronize()
    item = simulation.items["item"][0]
    imported_shop.observe([build_view(item, user=f"u{index}") for index in range(3)])
    with monkeypatch.context() as patch:
        patch.setattr(ServedListCache, "apply_events", raise_interrupt)  # After the record's events have been counted.
        with pytest.raises(KeyboardInterrupt):
            imported_shop.synchronize()
    request = {"items": simulation.items["item"].to_list(), "time": simulation.events["time"].max()}
    assert imported_shop.rank(**request) == open_shop().rank(**request)
