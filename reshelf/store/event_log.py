"""The durable log: records ordered by offset, the most recent in a journal and the rest in Parquet segments."""

import heapq
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from reshelf.api.config import StoreConfig
from reshelf.errors import StoreError, UnreachableError
from reshelf.events.schema import Event, get_current_micros, sort_in_replay_order
from reshelf.events.sessionization import sessionize_events
from reshelf.store import checkpoint, segments
from reshelf.store.checkpoint import Checkpoint, get_file_names, read_checkpoint, split_rows
from reshelf.store.factory import open_store, upgrade_format
from reshelf.store.import_transaction import ImportTransaction
from reshelf.store.journal.base import JournalRow, ManifestUpdate, StaleJournalError
from reshelf.store.live_deduplication import LiveBatch, LiveLookup
from reshelf.store.manifest import Manifest
from reshelf.store.records import FILE_KINDS, Record, build_tail_frame
from reshelf.store.segments import BUNDLE_COLUMNS, MappedSegment, MissingSegmentError, SegmentStore, scan_mapped

__all__ = ["EventLog", "ImportTransaction", "Record"]

logger = logging.getLogger("reshelf")


class EventLog:
    """A shop's log. Any number of threads and processes may open the same one.

    Args:
        config: Defaults to the `[store]` table of the directory's reshelf.toml.
        compact_externally: Called when the tail is large. Returns True if another process will compact it.
    """

    def __init__(
        self, directory: Path, config: StoreConfig | None = None, compact_externally: Callable[[], bool] | None = None
    ) -> None:
        self.directory = directory
        self.config = config or StoreConfig.from_directory(directory)
        self.journal, self.blob_store, self.shop_id = open_store(directory, self.config)
        self.segments = SegmentStore(self.blob_store)
        self.has_new_records = False  # True once this instance has added a record.
        self.compact_externally = compact_externally or (lambda: False)
        self._live_lookup = LiveLookup(self.journal, self.segments, self.get_manifest)
        self._is_verified = False
        self._verified_revision: Hashable = None  # of the checkpoint
        try:
            self._manifest = Manifest(self.shop_id, *self.journal.read_manifest())
            self._upgrade_format(self.verify_journal())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.journal.close()

    def append(self, events: Sequence[Event], request_sizes: Sequence[int] = ()) -> list[Event]:
        """Store live events durably, and return those that were neither duplicates nor erased. See `LiveBatch`."""
        batch = LiveBatch(events, self._live_lookup, request_sizes)
        tail_ids: set[str] = set()
        self._verify_if_changed()
        manifest = self._manifest
        while True:
            filter_new = partial(self._filter_new_events, manifest=manifest, tail_ids=tail_ids)
            try:
                new_events, conflict_keys = batch.select_new(filter_new)
            except MissingSegmentError:
                if manifest.version == (manifest := self._refresh_manifest(manifest)).version:
                    raise
                continue
            if not new_events:
                return []
            ids = [event.id for event in new_events if event.id is not None] + list(conflict_keys - tail_ids)
            conflict = self.journal.append("events", _encode_body(new_events), ids, manifest.version)
            if conflict is None:
                self.has_new_records = True
                return new_events
            tail_ids |= conflict.known_ids
            manifest = manifest if conflict.known_ids else self._refresh_manifest(manifest)

    def append_record(self, kind: str, body: Any) -> None:
        self._verify_if_changed()
        manifest = self._manifest
        while self.journal.append(kind, _encode_body(body), manifest_version=manifest.version) is not None:
            manifest = self._refresh_manifest(manifest)
        self.has_new_records = True

    @contextmanager
    def begin_import(self) -> Iterator[ImportTransaction]:
        """Yield a transaction that commits atomically on exit. Imports are serialized: each sees the earlier ones."""
        with self.lock_manifest() as manifest:
            staged = ImportTransaction(self.segments, manifest.build_tombstones())
            yield staged
            staged.drop_live_duplicates([event.id for event in self.read_tail_events() if event.id is not None])
            self.journal.commit(ManifestUpdate(add=[(record.kind, record.to_row().body) for record in staged.records]))
            self.has_new_records = True

    def read_since(
        self, after: int, max_import_events: int | None = None, *, fail_fast: bool = True
    ) -> Iterator[Record]:
        """Iterate over the records after the offset `after`. Compaction changes neither their order nor their events.

        If the imports among them weigh over `max_import_events` in total, they are yielded unread, as kind `skipped`.
        Requests block on this call, so `fail_fast` raises `UnreachableError` quickly if the server is unresponsive.
        """
        records, mapped = self._map_records(after, fail_fast=fail_fast)
        if mapped and max_import_events is not None:
            files = (record for record in records if record.kind in FILE_KINDS)
            imports = {record.offset: record.body.weight for record in files if record.body.first is None}
            if sum(imports.values()) > max_import_events:
                records = [r._replace(kind="skipped") if r.offset in imports else r for r in records]
        return _merge_by_offset(records, mapped, after) if mapped else iter(records)

    def scan_events(self) -> pl.LazyFrame:
        """Scan all events as stored, with their `offset`. Later changes to the log do not affect the result."""
        records, mapped = self._map_records(0, "events", "segment")
        return pl.concat([scan_mapped("segment", [*mapped.values()]), build_tail_frame(records).lazy()])

    def read_events(self) -> pl.DataFrame:
        """Return all events in replay order. Those without a session id are sessionized."""
        by_arrival = self.scan_events().collect().sort("offset", maintain_order=True).drop("offset")
        return sessionize_events(sort_in_replay_order(by_arrival))

    def read_item_records(self) -> list[Record]:
        """Return all catalog update records, oldest first."""
        records, mapped = self._map_records(0, "items", "bundle")
        return [record for record in _merge_by_offset(records, mapped, 0) if record.kind == "items"]

    def read_tail_events(self) -> list[Event]:
        """Return the events that have not been compacted."""
        return [event for record in self._read_records(0, "events") for event in record.body]

    def get_manifest(self, *, fail_fast: bool = False) -> Manifest:
        manifest, manifest_version = self._manifest, self.journal.get_status(fail_fast=fail_fast).manifest_version
        if manifest.version != manifest_version:
            if manifest_version < manifest.version:
                self._is_verified = False
            manifest = self._manifest = Manifest(self.shop_id, *self.journal.read_manifest())
        return manifest

    def compact(self, *, wait: bool = True) -> None:
        """Move the tail's rows into segments."""
        with self.lock_manifest(wait=wait):
            self.flush_tail()

    def flush_tail(self) -> None:
        """Move the tail's rows into segments. The caller is inside `lock_manifest`."""
        if tail := split_rows(self.journal.read_since(0))[1]:
            files = write_tail_segments(self.segments, tail)
            # Written ahead of the commit: after a crash and a restore, these files may hold the only copy of `tail`.
            stored = self.update_checkpoint()
            replace(stored, compacted_offset=tail[-1].offset, rows=stored.rows + files).save(self.blob_store)
            self.journal.commit(ManifestUpdate(trim=tail[-1].offset, put=files))

    @contextmanager
    def lock_manifest(self, *, wait: bool = True) -> Iterator[Manifest]:
        """Hold the lock `files` and yield the manifest. On exit, delete the segments that it does not list."""
        orphan_names: set[str] = set()
        try:
            with self.journal.acquire_lock("files", wait=wait):
                self.journal.confirm_lock()
                self.update_checkpoint()
                try:
                    yield self.get_manifest()
                finally:
                    stored_names = set(self.blob_store.list_names(segments.SEGMENT_DIRECTORY))
                    orphan_names = stored_names - get_file_names(self.update_checkpoint().rows)
        except UnreachableError:
            orphan_names = set()
            raise
        finally:
            # Only after the lock is released is it certain that no delayed commit can list one of `orphan_names`.
            for name in orphan_names and orphan_names - {record.body.name for record in self.get_manifest().files}:
                self.blob_store.remove(f"{segments.SEGMENT_DIRECTORY}/{name}")

    def verify_journal(self) -> Checkpoint | None:
        """Return the archive's checkpoint, if it has one. Raises `StoreError` unless the journal is up to date."""
        # If the archive is unavailable, the last result stays valid, so that appends continue.
        revision = self.blob_store.get_revision(checkpoint.CHECKPOINT_FILE_NAME)
        stored = read_checkpoint(self.blob_store)
        self._is_verified = False
        try:
            if stored:
                checkpoint.verify_journal(self.journal, self.blob_store, stored)
        except StaleJournalError:
            if not self.journal.is_sealed():  # After `reshelf move`, the checkpoint belongs to the new journal.
                raise
        self.journal.mark_verified()
        self._is_verified, self._verified_revision = True, revision
        return stored

    def update_checkpoint(self, snapshots: list[str] | None = None) -> Checkpoint:
        """Verify the journal and copy its manifest to the archive. The caller holds the lock `files`.

        `snapshots` replaces the checkpoint's list of snapshot names.
        """
        stored = self.verify_journal()
        is_current = stored and (stored.manifest_version, stored.rows) == self.journal.read_manifest()
        current = stored if stored and is_current else Checkpoint.from_journal(self.journal)
        unlisted_imports = []
        if stored is None:
            unlisted_imports = checkpoint.verify_without_checkpoint(self.journal, self.blob_store, current)
        current = replace(current, snapshots=(stored or current).snapshots if snapshots is None else snapshots)
        if not self.journal.is_sealed():  # `migrate_to_redis` flushes the tail of a sealed journal.
            self.journal.confirm_lock()
        checkpoint.quarantine_imports(self.blob_store, unlisted_imports)
        if current != stored:
            current.save(self.blob_store)
        if stored is None:
            upgrade_format(self.blob_store)
        return current

    def _upgrade_format(self, stored: Checkpoint | None) -> None:
        """Upgrade format 1. If the archive is full or read-only, the next `lock_manifest` retries."""
        try:
            if stored is None:
                with self.journal.acquire_lock("files"):
                    self.update_checkpoint()
            upgrade_format(self.blob_store)
        except UnreachableError:
            raise
        except (StoreError, OSError) as error:
            logger.warning("the upgrade of the shop's format failed, and will be retried: %s", error)

    def _verify_if_changed(self) -> None:
        name = checkpoint.CHECKPOINT_FILE_NAME
        if not self._is_verified or self._verified_revision != self.blob_store.get_revision(name):
            self.verify_journal()

    def _refresh_manifest(self, previous: Manifest) -> Manifest:
        """Return the current manifest. Unless it is newer than `previous`, the journal may have been restored."""
        if (manifest := self.get_manifest()).version <= previous.version:
            self._is_verified = False
        self._verify_if_changed()
        return manifest

    def _filter_new_events(self, events: Sequence[Event], manifest: Manifest, tail_ids: set[str]) -> list[Event]:
        """Drop erased events, and those whose id is in `tail_ids`, in a segment or on an earlier one of `events`."""
        if manifest.tombstones:
            events = [event for event in events if not manifest.tombstones.is_erased(event)]
        ids = [event.id for event in events if event.id is not None]
        known_ids = tail_ids | self.segments.find_known_ids(manifest.files_with_ids, ids)
        new_events = []
        for event in events:
            if event.id not in known_ids:
                new_events.append(event)
                if event.id is not None:
                    known_ids.add(event.id)
        return new_events

    def _read_records(self, after: int, *kinds: str, fail_fast: bool = False) -> list[Record]:
        rows = sorted(self.journal.read_since(after, fail_fast=fail_fast))
        return [Record.from_row(row) for row in rows if not kinds or row.kind in kinds]

    def _map_records(
        self, after: int, *kinds: str, fail_fast: bool = False
    ) -> tuple[list[Record], dict[int, MappedSegment]]:
        """Return the records, and their mapped segments by offset. Retries if a segment was replaced concurrently."""
        if after == 0 and not fail_fast:  # A stale journal may hold visitors who were erased later.
            self.verify_journal()
        last_error = None
        while True:
            records = self._read_records(after, *kinds, fail_fast=fail_fast)
            try:
                files = (record for record in records if record.kind in FILE_KINDS)
                return records, {record.offset: self.segments.map_segment(record) for record in files}
            except MissingSegmentError as error:
                if last_error == (last_error := str(error)):
                    raise


def write_tail_segments(target: SegmentStore, tail: Sequence[JournalRow]) -> list[JournalRow]:
    """Write the tail's rows, sorted by offset, to segment files. Returns the manifest rows of those files."""
    parts = {
        "segment": build_tail_frame([Record.from_row(row) for row in tail if row.kind == "events"]),
        "bundle": pl.DataFrame([row for row in tail if row.kind != "events"], BUNDLE_COLUMNS, orient="row"),
    }
    return [
        Record(rows["offset"][-1], kind, get_current_micros(), target.write(kind, rows)).to_row()
        for kind, rows in parts.items()
        if len(rows)
    ]


def _merge_by_offset(records: list[Record], mapped: dict[int, MappedSegment], after: int) -> Iterator[Record]:
    """Yield the records in offset order. Segments can have overlapping offset ranges, and each is read lazily."""
    heap = [(record.first_offset, record) for record in records]
    heapq.heapify(heap)
    while heap:
        _, record = heapq.heappop(heap)
        if record.kind not in FILE_KINDS:
            yield record
            continue
        rows = record.body if isinstance(record.body, pl.DataFrame) else mapped.pop(record.offset).read_after(after)
        split_index = rows["offset"].search_sorted(heap[0][0]) if heap else len(rows)
        if split_index < len(rows):
            heapq.heappush(heap, (rows["offset"][split_index], record._replace(body=rows[split_index:])))
        if record.kind == "bundle":
            yield from (Record.from_row(JournalRow(*row)) for row in rows[:split_index].iter_rows())
        elif split_index:
            yield record._replace(offset=rows["offset"][split_index - 1], body=rows[:split_index])


def _encode_body(body: Any) -> bytes:
    """Encode as MessagePack. The hook converts NumPy's subclass of `str`, because msgspec encodes only exact types."""
    return msgspec.msgpack.encode(body, enc_hook=str.__str__)
