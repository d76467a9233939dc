"""The segments that an import has staged. They become part of the log only when the import commits."""

from collections.abc import Sequence

import msgspec
import polars as pl

from reshelf.events.schema import Item, get_current_micros
from reshelf.store.records import Record
from reshelf.store.segments import SegmentStore
from reshelf.store.tombstones import Tombstones


class ImportTransaction:
    def __init__(self, segments: SegmentStore, tombstones: Tombstones) -> None:
        self._segments, self.tombstones = segments, tombstones
        self._events: list[Record] = []
        self._items: list[Record] = []

    @property
    def records(self) -> list[Record]:
        """The staged records. Catalog updates come first, so that they are applied before the events."""
        return self._items + self._events

    def add_events(self, events: pl.DataFrame) -> None:
        if len(events):
            self._events.append(Record(0, "segment", 0, self._segments.write("segment", events)))

    def add_items(self, items: Sequence[Item]) -> None:
        if items:
            rows = pl.DataFrame(
                {"kind": ["items"], "recorded": [get_current_micros()], "body": [msgspec.msgpack.encode(items)]}
            )
            self._items.append(Record(0, "bundle", 0, self._segments.write("bundle", rows)))

    def scan_segments(self) -> list[pl.LazyFrame]:
        return [self._segments.scan(record).drop("offset") for record in self._events]

    def drop_live_duplicates(self, live_ids: Sequence[str]) -> None:
        """Drop the staged events whose id is in `live_ids`: they were also appended live during the import."""
        is_live = pl.col("id").is_in(live_ids).fill_null(False)
        staged, self._events = zip(self._events, self.scan_segments(), strict=True), []
        for record, rows in staged:
            if live_ids and record.body.has_ids and rows.select(is_live.any()).collect().item():
                self.add_events(rows.filter(~is_live).collect())
            else:
                self._events.append(record)
