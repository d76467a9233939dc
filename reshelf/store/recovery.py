"""Rebuilding a stale or lost journal from the archive."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from reshelf.api.config import StoreConfig
from reshelf.errors import StoreError
from reshelf.events.schema import get_current_micros
from reshelf.store.blob_store import BlobStore
from reshelf.store.checkpoint import (
    Checkpoint,
    get_file_names,
    list_segments,
    read_checkpoint,
    split_rows,
    verify_journal,
    verify_without_checkpoint,
)
from reshelf.store.compaction import SNAPSHOT_DIRECTORY
from reshelf.store.event_log import EventLog
from reshelf.store.factory import open_store_for_recovery
from reshelf.store.journal.base import Journal, ManifestUpdate, StaleJournalError
from reshelf.store.records import FILE_KINDS, Record, Removal
from reshelf.store.segments import SegmentStore

# Running processes may have read offsets that are now lost. Skipping this many ensures that none is assigned twice.
OFFSET_GAP = 10**9


class RecoveryReport(NamedTuple):
    was_stale: bool
    event_count: int  # in the log after recovery


def recover_journal(directory: Path) -> RecoveryReport:
    """Reset the journal to the archive's checkpoint, keeping newer tail rows. Safe to repeat after an interruption."""
    config = StoreConfig.from_directory(directory)
    journal, blob_store = open_store_for_recovery(directory, config)
    with closing(journal), journal.acquire_lock("files"):
        journal.confirm_lock()
        current = Checkpoint.from_journal(journal)
        recovered = _find_newer_checkpoint(journal, blob_store, current)
        target = recovered or current
        if missing_names := get_file_names(target.rows) - list_segments(blob_store):
            raise StoreError(f"cannot recover: {blob_store} lacks the segments {', '.join(sorted(missing_names))}")
        blob_store.remove(SNAPSHOT_DIRECTORY)
        update = ManifestUpdate(
            trim=target.compacted_offset,
            drop=[row.offset for row in current.rows],
            put=target.rows,
            # An unknown number of events is lost. As after any removal, each running process rebuilds its state.
            add=[("expire", msgspec.msgpack.encode(Removal(until=0, events=1)))],
            min_head=max(journal.get_status().head, target.compacted_offset) + OFFSET_GAP,
            min_manifest_version=max(current.manifest_version, target.manifest_version) + OFFSET_GAP,
        )
        journal.commit(update)
        Checkpoint.from_journal(journal).save(blob_store)
        journal.purge_deleted_rows()  # The stale tail may have held visitors who were erased later.
    with closing(EventLog(directory, config)) as log:
        log.compact()
        return RecoveryReport(recovered is not None, log.scan_events().select(pl.len()).collect().item())


def _find_newer_checkpoint(journal: Journal, blob_store: BlobStore, current: Checkpoint) -> Checkpoint | None:
    """Return the archive's state if the journal, whose state is `current`, is behind it."""
    checkpoint = read_checkpoint(blob_store)
    try:
        if checkpoint is None:
            is_stale = bool(verify_without_checkpoint(journal, blob_store, current))
        else:
            verify_journal(journal, blob_store, checkpoint)
            is_stale = False
    except StaleJournalError:
        is_stale = True
    if is_stale and checkpoint is None:
        checkpoint = _infer_checkpoint(journal, blob_store, current)
        checkpoint.save(blob_store)  # A repeated recovery must not adopt both the original files and their copies.
    return checkpoint if is_stale else None


def _infer_checkpoint(journal: Journal, blob_store: BlobStore, stale: Checkpoint) -> Checkpoint:
    """Extend a stale manifest with the segments that it does not list. Each offset is taken from one file only."""
    segments, stored_names = SegmentStore(blob_store), list_segments(blob_store)
    records = [Record.from_row(row) for row in stale.rows]
    records = [record for record in records if record.kind not in FILE_KINDS or record.body.name in stored_names]
    seen_offsets = {record.offset for record in records}
    for record in records:
        if record.kind in FILE_KINDS:
            seen_offsets.update(segments.read_offsets(record.body.name))

    imports = []
    for name in sorted(stored_names - get_file_names(stale.rows)):
        if not (offsets := segments.read_offsets(name)):
            imports.append(segments.write(*segments.read_unlisted(name)))
        elif new_offsets := set(offsets) - seen_offsets:
            kind, rows = segments.read_unlisted(name)
            segment = segments.write(kind, rows.filter(pl.col("offset").is_in(new_offsets)))
            records.append(Record(max(new_offsets), kind, get_current_micros(), segment))
            seen_offsets |= new_offsets

    # Compaction takes a prefix of the tail. The offset of a listed import or removal does not show that it has run.
    head, tail_offsets = journal.get_status().head, {row.offset for row in split_rows(journal.read_since(0))[1]}
    compacted_offsets = (offset for offset in seen_offsets if offset > head or offset in tail_offsets)
    compacted_offset = max(compacted_offsets, default=stale.compacted_offset)
    # The imports' offsets are lost, so they go last: catalogs first, then events by time.
    imports.sort(key=lambda segment: (segment.oldest is not None, segment.oldest or 0))
    for offset, segment in enumerate(imports, max(head, compacted_offset) + 1):
        records.append(Record(offset, "bundle" if segment.oldest is None else "segment", get_current_micros(), segment))
    return Checkpoint(stale.manifest_version + 1, compacted_offset, sorted(record.to_row() for record in records))
