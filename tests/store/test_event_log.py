"""The guarantees of `EventLog` on every backend."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reshelf.errors import BusyError, StoreError
from reshelf.events.schema import Event, Item, to_frame
from reshelf.store import compaction
from tests.store.helpers import NOON


def build_event(item, **fields):
    return Event("view", NOON, str(item), "u", **fields)


def read_entries(log, after=0):
    """Return an (offset, id) pair for each event, item and model that `read_since(after)` yields."""
    entries = []
    for record in log.read_since(after):
        if record.kind == "segment":
            entries += record.body.select("offset", "item").rows()
        elif record.kind == "model":
            entries.append((record.offset, record.body))
        else:
            entries += [(record.offset, entry.item) for entry in record.body]
    return entries


@pytest.mark.parametrize("seed", range(3))
def test_read_since_is_unaffected_by_maintenance(log, open_log, monkeypatch, seed):
    monkeypatch.setattr(compaction, "MERGE_BATCH_SIZE", 3)
    rng, expected, actual, other_log = random.Random(seed), [], [], open_log()
    for step in range(80):
        ids = [f"{step}-{index}" for index in range(rng.randint(1, 4))]
        match rng.choice(["events", "events", "events", "items", "model", "import"]):
            case "events":
                log.append([build_event(id_) for id_ in ids])
            case "items":
                log.append_record("items", [Item(id_) for id_ in ids])
            case "model":
                log.append_record("model", (ids := ids[:1])[0])
            case "import":
                with log.begin_import() as transaction:
                    transaction.add_items([Item(ids[0])])
                    transaction.add_events(to_frame([build_event(id_) for id_ in ids[1:]]))
        expected += ids
        if rng.random() < 0.25:
            compaction.run_maintenance(log, force=True)
        if rng.random() < 0.3:
            actual += read_entries(other_log, actual[-1][0] if actual else 0)
    actual += read_entries(other_log, actual[-1][0])

    assert [id_ for _, id_ in actual] == expected
    for after in range(0, actual[-1][0] + 1, 7):
        assert read_entries(log, after) == [entry for entry in actual if entry[0] > after]
    stored = log.read_events()["item"].to_list()
    stored += [item.item for record in log.read_item_records() for item in record.body]
    assert set(stored) == set(expected) - {record.body for record in log.read_since(0) if record.kind == "model"}
    assert len(log.blob_store.list_names("segments")) == len(log.get_manifest().files) < 20


def test_append_stores_id_once_with_concurrent_writers_and_compactions(log, open_log):
    def append_events(writer):
        accepted = 0
        for index in range(40):
            events = [build_event(item, id=str(item)) for item in (index, index + 1)]
            accepted += len(writer.append(events))
            if index % 4 == 0:
                compaction.run_maintenance(writer, force=True)
        return accepted

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(append_events, [log, log, open_log()])) == 41
    assert sorted(map(int, log.read_events()["id"])) == list(range(41))


def test_import_drops_event_that_was_appended_concurrently(log):
    with log.begin_import() as transaction:
        transaction.add_events(to_frame([build_event("a", id="1"), build_event("b", id="2"), build_event("c")]))
        log.append([build_event("a", id="1")])
    assert sorted(log.read_events()["item"]) == ["a", "b", "c"]


def test_readers_stay_valid_when_segments_are_merged(log, open_log):
    for index in range(compaction.MERGE_BATCH_SIZE):
        log.append([build_event(index)])
        log.compact()
    before, scan, records = log.blob_store.list_names("segments"), log.scan_events(), log.read_since(0)
    compaction.run_maintenance(open_log())
    assert not set(before) & set(log.blob_store.list_names("segments"))
    assert len(scan.collect()) == len(list(records)) == compaction.MERGE_BATCH_SIZE


def test_read_events_retries_when_segment_is_replaced_before_mapping(log, open_log, monkeypatch):
    for index in range(compaction.MERGE_BATCH_SIZE):
        log.append([build_event(index)])
        log.compact()
    other_log, read_since = open_log(), log.journal.read_since

    def read_then_merge(after, **options):
        rows = read_since(after, **options)
        compaction.run_maintenance(other_log)
        return rows

    monkeypatch.setattr(log.journal, "read_since", read_then_merge)
    assert len(log.read_events()) == compaction.MERGE_BATCH_SIZE


def test_error_names_missing_segment(log):
    log.append([build_event("a", id="1")])
    log.compact()
    (name,) = log.blob_store.list_names("segments")
    log.blob_store.remove(f"segments/{name}")
    for operation in (log.read_events, lambda: log.append([build_event("b", id="2")])):
        with pytest.raises(StoreError, match=name):
            operation()


def test_compact_deletes_orphan_segments(log):
    log.blob_store.write("segments/orphan.parquet", b"truncated")
    log.compact()
    assert log.blob_store.list_names("segments") == []


def test_compact_without_wait_and_append_do_not_block_during_import(log, open_log):
    other_log, accepted_counts = open_log(), []

    def compact_and_append():
        with pytest.raises(BusyError):
            other_log.compact(wait=False)
        accepted_counts.append(len(other_log.append([build_event("a")])))

    with log.begin_import():
        thread = threading.Thread(target=compact_and_append)
        thread.start()
        thread.join(10)
    assert accepted_counts == [1]


def test_maintenance_compacts_tail_only_at_row_limit(log, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_TAIL_ROWS", 3)
    for expected_tail_rows in (1, 2, 0, 1):
        log.append([build_event("a")])
        compaction.run_maintenance(log)
        assert log.journal.get_status().tail_row_count == expected_tail_rows


def test_append_distinguishes_ids_that_differ_after_control_character(log):
    events = [build_event("a", id=id_) for id_ in ("x", "x\0a", "x\0b", "x\1\2a", "x\1")]
    assert log.append(events[:3]) == events[:3]
    assert log.append(events) == events[3:]
