"""The rules of `deduplication` for live events. Batches without order lines or reported impressions skip them."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from reshelf.events.schema import ORDER_TYPES, Event, ReportedEvent, to_frame
from reshelf.store import deduplication
from reshelf.store.journal.base import Journal, JournalRow
from reshelf.store.manifest import Manifest
from reshelf.store.records import Record
from reshelf.store.segments import SegmentStore

_is_served_list = re.compile(deduplication.SERVED_LIST_PATTERN).match


class LiveLookup:
    """A `deduplication.Lookup` over the log's tail and segments. It is thread-safe, and builds its indexes lazily."""

    def __init__(self, journal: Journal, segments: SegmentStore, get_manifest: Callable[[], Manifest]) -> None:
        self._journal, self._segments, self._get_manifest = journal, segments, get_manifest
        self._lock = threading.Lock()
        self._manifest_version, self._tail_offset = -1, 0
        self._tail_rows: dict[tuple[str, str], list[JournalRow]] = defaultdict(list)
        self._segment_hashes: dict[tuple[str, str], NDArray[np.uint64]] = {}

    def __call__(self, column: str, keys: pl.Series) -> pl.DataFrame:
        key_set = set(keys.to_list())
        with self._lock:
            manifest = self._sync_tail()
            rows = {row.offset: row for key in key_set for row in self._tail_rows.get((column, key), ())}
            records = [record for record in manifest.get_records("segment") if self._has_keys(record, column, keys)]
        scans = [self._segments.scan(record) for record in records]
        if rows:
            events = (event for offset in sorted(rows) for event in Record.from_row(rows[offset]).body)
            scans.append(to_frame([event for event in events if getattr(event, column) in key_set]).lazy())
        if not scans:
            return deduplication.NO_ROWS
        return pl.concat(deduplication.select_rows(scan, column, keys) for scan in scans).collect()

    def _sync_tail(self) -> Manifest:
        """Index the tail's new rows, and return the manifest that lists all the other events."""
        while True:
            manifest = self._get_manifest()
            if manifest.version != self._manifest_version:
                self._manifest_version, self._tail_offset = manifest.version, 0
                self._tail_rows.clear()
                names = {record.body.name for record in manifest.files}
                self._segment_hashes = {key: hashes for key, hashes in self._segment_hashes.items() if key[0] in names}
            for row in sorted(self._journal.read_since(self._tail_offset)):
                if row.kind == "events":
                    for key in {key for event in Record.from_row(row).body for key in _get_keys(event)}:
                        self._tail_rows[key].append(row)
                self._tail_offset = row.offset
            if self._get_manifest().version == manifest.version:
                return manifest

    def _has_keys(self, record: Record, column: str, keys: pl.Series) -> bool:
        if (cache_key := (record.body.name, column)) not in self._segment_hashes:
            self._segment_hashes[cache_key] = deduplication.hash_keys(self._segments.scan(record), column)
        return len(deduplication.filter_known_keys(keys, self._segment_hashes[cache_key])) > 0


class LiveBatch:
    """The events of one append. `request_sizes` has the event count of each request that was merged into it."""

    def __init__(
        self, events: Sequence[Event], lookup: deduplication.Lookup, request_sizes: Sequence[int] = ()
    ) -> None:
        self._events, self._lookup, self._request_sizes = events, lookup, request_sizes or [len(events)]
        self._lines = [event for event in events if event.type in ORDER_TYPES and event.id is not None]
        self._original_ids = [event.id for event in self._lines]

    def select_new(self, filter_new: Callable[[Sequence[Event]], list[Event]]) -> tuple[list[Event], set[str]]:
        """Return the events to store, and conflict keys to append to the journal beside their ids.

        `filter_new` removes erased events and known ids. A conflict key is an order or list plus its stored row count.
        Of two writers that read the same rows, the journal therefore rejects the second, which calls this method again.
        """
        if _has_duplicate_key("id", self._original_ids, self._lookup):
            frame = to_frame(self._lines).with_columns(id=pl.Series(self._original_ids, dtype=pl.String))
            for event, line_id in zip(self._lines, deduplication.assign_line_ids(frame, self._lookup), strict=True):
                event.id = line_id
        events = filter_new(self._events)
        if not any(event.order or (event.list and _is_reported(event) and _get_keys(event)) for event in events):
            return events, set()

        conflict_keys: set[str] = set()

        def find_stored_rows(column: str, keys: pl.Series) -> pl.DataFrame:
            stored = self._lookup(column, keys)
            row_counts = Counter(stored[column].to_list())
            conflict_keys.update(f"\0{column}/{row_counts[key]}/{key}" for key in keys)
            return stored

        request_indices = np.repeat(np.arange(len(self._request_sizes)), self._request_sizes).tolist()
        request_by_event = dict(zip(map(id, self._events), request_indices, strict=True))
        candidates = [event for event in events if _get_keys(event)]
        rows = []
        purchases = [event for event in candidates if event.type == "purchase" and event.order]
        has_repeated_item = len({(event.order, event.item) for event in purchases}) < len(purchases)
        orders = list({event.order for event in purchases})
        if has_repeated_item or _has_duplicate_key("order", orders, find_stored_rows):
            requests = pl.Series([request_by_event[id(event)] for event in candidates], dtype=pl.Int64)
            rows += deduplication.find_repeated_purchases(to_frame(candidates), find_stored_rows, requests)
        if any(event.type in deduplication.EXPOSURE_TYPES for event in candidates):
            is_reported = pl.lit(pl.Series(list(map(_is_reported, candidates))))
            rows += deduplication.find_repeated_impressions(to_frame(candidates), find_stored_rows, is_reported)
        repeated = {id(candidates[row]) for row in rows}
        return [event for event in events if id(event) not in repeated], conflict_keys


def _has_duplicate_key(column: str, keys: list[str | None], lookup: deduplication.Lookup) -> bool:
    """Return whether a key occurs twice or is stored. For most batches none does, which saves building a frame."""
    return bool(keys) and (len(set(keys)) < len(keys) or len(lookup(column, pl.Series(keys, dtype=pl.String))) > 0)


def _is_reported(event: Event) -> bool:
    return event.pipeline is None or isinstance(event, ReportedEvent)


def _get_keys(event: Event) -> list[tuple[str, str]]:
    """Return the event's (column, value) pairs under `deduplication.KEY_FILTERS`."""
    if event.type in deduplication.EXPOSURE_TYPES:
        return [("list", event.list)] if event.list and _is_served_list(event.list) else []
    if event.type in ORDER_TYPES:
        return [(column, key) for column, key in (("id", event.id), ("order", event.order)) if key]
    return []
