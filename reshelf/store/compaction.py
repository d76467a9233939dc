"""Log maintenance: compaction of the tail, merging of segments, and retention."""

import math
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import polars as pl

from reshelf.events.schema import DAY, SECOND, get_current_micros, to_micros
from reshelf.store import rejected_rows
from reshelf.store.checkpoint import QUARANTINE_DIRECTORY
from reshelf.store.event_log import EventLog
from reshelf.store.journal.base import ManifestUpdate
from reshelf.store.manifest import Manifest
from reshelf.store.records import Record, Removal

# A restart replays the tail one record at a time.
MAX_TAIL_ROWS = 5_000
MAX_TAIL_BYTES = 2**20
MAX_TAIL_AGE_MICROS = 3_600 * SECOND

# Size-tiered merging, so that an event is rewritten only a few times. Segments at the weight limit are final.
MERGE_BATCH_SIZE = 8
MERGE_WEIGHT_LIMIT = 250_000

# A snapshot is due when the log has grown by both this many events and this fraction of its size.
SNAPSHOT_MIN_GROWTH = 50_000
SNAPSHOT_GROWTH_RATIO = 0.05
SNAPSHOT_DIRECTORY = "snapshots"


def run_maintenance(log: EventLog, *, force: bool = False) -> None:
    """Compact, expire and merge as far as each is due.

    Raises `BusyError` if the lock `files` is held. With `force`, waits for the lock, and compacts a tail of any size.
    """
    status = log.journal.get_status()
    is_large = status.tail_row_count >= MAX_TAIL_ROWS or status.tail_bytes >= MAX_TAIL_BYTES
    is_delegated = is_large and not force and log.compact_externally()
    is_old = get_current_micros() - status.tail_since > MAX_TAIL_AGE_MICROS
    if status.tail_row_count and not is_delegated and (force or is_large or is_old):
        log.compact(wait=force)
    if _is_past_retention(log):
        with log.lock_manifest(wait=force):
            if _is_past_retention(log):
                _expire_events(log)
    if rejected_rows.find_stale_files(log):
        with log.lock_manifest(wait=force):
            rejected_rows.remove_stale_files(log)
    while _find_merge_group(log.get_manifest()):
        with log.lock_manifest(wait=force) as manifest:
            if group := _find_merge_group(manifest):
                _merge_segments(log, group)


def remove_events(
    log: EventLog, affected_segments: Sequence[Record], delete_predicate: pl.Expr, kind: str, removal: Removal
) -> None:
    """Rewrite `affected_segments` without the events that match `delete_predicate`, and log `removal`, in one commit.

    Adds the number of deleted events to `removal.events`. The caller holds the lock `files`.
    """
    drop, put = [], []
    for record in affected_segments:
        rows = log.segments.scan(record)
        if match_count := rows.select(delete_predicate.sum()).collect().item():
            removal.events += match_count
            drop.append(record.offset)
            if len(kept := rows.filter(~delete_predicate.fill_null(False)).collect()):
                put.append(record._replace(body=log.segments.write("segment", kept)).to_row())
    log.blob_store.remove(QUARANTINE_DIRECTORY)
    if removal.events:
        log.blob_store.remove(SNAPSHOT_DIRECTORY)
    log.journal.commit(ManifestUpdate(drop=drop, put=put, add=[(kind, msgspec.msgpack.encode(removal))]))


def _is_past_retention(log: EventLog) -> bool:
    """Return whether an expiry is due. Each makes every process rebuild its state, so `grace_micros` batches them."""
    if log.config.retention_days is None:
        return False
    retention_micros = int(log.config.retention_days * DAY)
    grace_micros, manifest = min(DAY, retention_micros // 10), log.get_manifest()
    expiries = (record for record in manifest.get_records("expire") if record.body.until)
    if any(get_current_micros() - record.recorded < grace_micros for record in expiries):
        return False
    times = [record.body.oldest for record in manifest.get_records("segment")]
    times += [to_micros(event.time) for event in log.read_tail_events() if event.time]
    return min(times, default=get_current_micros()) < get_current_micros() - retention_micros - grace_micros


def _expire_events(log: EventLog) -> None:
    until = get_current_micros() - int(log.config.retention_days * DAY)  # type: ignore[operator]
    log.flush_tail()
    affected_segments = [record for record in log.get_manifest().get_records("segment") if record.body.oldest <= until]
    is_expired = pl.col("time").dt.epoch("us") <= until
    rejected_rows.remove_expired_visitors(log, is_expired)
    remove_events(log, affected_segments, is_expired, "expire", Removal(until))
    log.journal.purge_deleted_rows()


def _find_merge_group(manifest: Manifest) -> list[Record]:
    size_tiers = defaultdict(list)
    for record in manifest.files:
        if record.body.weight < MERGE_WEIGHT_LIMIT:
            size_tiers[record.kind, int(math.log(record.body.weight, MERGE_BATCH_SIZE))].append(record)
    return next((group[:MERGE_BATCH_SIZE] for group in size_tiers.values() if len(group) >= MERGE_BATCH_SIZE), [])


def _merge_segments(log: EventLog, group: Sequence[Record]) -> None:
    rows = pl.concat(map(log.segments.scan, group)).collect().sort("offset", maintain_order=True)
    merged = group[-1]._replace(body=log.segments.write(group[-1].kind, rows))
    log.journal.commit(ManifestUpdate(drop=[record.offset for record in group], put=[merged.to_row()]))
