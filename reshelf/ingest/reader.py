"""Reading and parsing of the sources of one import."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import (
    CATALOG_COLUMN_ALIASES,
    EVENT_COLUMN_ALIASES,
    EVENT_TYPE_BY_ALIAS,
    normalize_name,
    resolve_mapped_columns,
)
from reshelf.events.schema import Item
from reshelf.ingest.formats.detection import InputSource, add_source_to_errors, open_table
from reshelf.ingest.formats.ga4 import GA4
from reshelf.ingest.formats.segment import SEGMENT
from reshelf.ingest.formats.ubi import UBI
from reshelf.ingest.formats.vendor_schema import VendorSchema
from reshelf.ingest.limits import limit_row_count
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.parsers.events import EventBatch, EventParser
from reshelf.ingest.parsers.items import ItemParser
from reshelf.ingest.raw_table import LINE_COLUMN, NOTE_COLUMN, RECORD_HASH, RawTable, get_data_columns

T = TypeVar("T")

VENDOR_SCHEMAS = (GA4, SEGMENT, UBI)


class Reader:
    """Parse sources into batches of events or items, and track which column mappings have matched."""

    def __init__(self, options: ReadOptions) -> None:
        self.notes: list[str] = []  # assumptions, for `ImportReport.notes`
        self._options = options
        self._type_overrides = {normalize_name(name): type_ for name, type_ in options.types.items()}
        self._unmatched_columns = {field: column for field, column in options.columns.items() if column != ""}

    def read_events(self, sources: Sequence[InputSource]) -> Iterator[tuple[InputSource, EventBatch]]:
        """Yield batches of events. The batches of each source are consecutive and in order."""
        deferred_rows: dict[InputSource, pl.DataFrame] = {}
        for source in sources:
            with (
                add_source_to_errors(source),
                open_table(source, EVENT_COLUMN_ALIASES, self._options, VENDOR_SCHEMAS) as (table, vendor),
            ):
                if vendor is None:
                    parser = EventParser(table, self._options, EVENT_TYPE_BY_ALIAS | self._type_overrides)
                    # Reading, parsing and the caller's writing run in three threads.
                    with closing(_prefetch_batches(table.batches)) as raw_batches:
                        parsed_batches = map(parser.parse_batch, map(self._mark_matched_columns, raw_batches))
                        with closing(_prefetch_batches(parsed_batches)) as batches:
                            yield from ((source, batch) for batch in batches)
                    self.notes += parser.notes
                    continue
                self.notes.append(f"read as {vendor.name}")
                types = {**vendor.types, **self._type_overrides}
                flat_batches = (vendor.flatten_records(batch, types) for batch in table.batches)
                flat_rows = pl.concat(limit_row_count(flat_batches, source.byte_count), how="diagonal")
            if vendor.spans_files:
                deferred_rows[source], deferred_vendor = flat_rows, vendor
            else:
                yield from self._parse_vendor_rows({source: flat_rows}, vendor)
        if deferred_rows:
            yield from self._parse_vendor_rows(deferred_rows, deferred_vendor)

    def read_items(self, source: InputSource, *, has_event_sources: bool) -> Iterator[tuple[list[Item], pl.DataFrame]]:
        """Yield batches of items, each with its rejected rows."""
        options = self._options
        if has_event_sources:  # `sheet`, column numbers and the `time` mapping then refer to the event sources.
            named_columns = {
                field: column
                for field, column in options.columns.items()
                if field != "time" and not str(column).isdecimal()
            }
            options = replace(options, columns=named_columns, sheet=None)
        with add_source_to_errors(source), open_table(source, CATALOG_COLUMN_ALIASES, options) as (table, _):
            parser = ItemParser(table, options)
            yield from (
                parser.parse_batch(self._mark_matched_columns(batch))
                for batch in limit_row_count(table.batches, source.byte_count)
            )

    def require_mapped_columns(self) -> None:
        """Raise `InputError` if an entry of `options.columns` matched no source. It need not match every source."""
        for field, column in self._unmatched_columns.items():
            raise InputError(f"--map {field}={column}: no file has such a column")

    def _mark_matched_columns(self, batch: pl.DataFrame) -> pl.DataFrame:
        for field in resolve_mapped_columns(get_data_columns(batch), self._unmatched_columns):
            del self._unmatched_columns[field]
        return batch

    def _parse_vendor_rows(
        self, rows_by_source: dict[InputSource, pl.DataFrame], vendor: VendorSchema
    ) -> Iterator[tuple[InputSource, EventBatch]]:
        """Yield one batch per source. `prepare_rows` and `link_events` must preserve the row count and order."""
        batches, types = [], {**vendor.types, **self._type_overrides}
        prepared_rows = _apply_to_concatenated(vendor.prepare_rows, list(rows_by_source.values()))
        for source, flat_rows in zip(rows_by_source, prepared_rows, strict=True):
            with add_source_to_errors(source):
                parser = EventParser(RawTable(iter(()), "json"), self._options, types)
                distinct_rows = _drop_repeated_records(flat_rows)
                batch = parser.parse_batch(self._mark_matched_columns(distinct_rows))
                batches.append(replace(batch, duplicate_count=len(flat_rows) - len(distinct_rows)))
                self.notes += parser.notes
                if NOTE_COLUMN in flat_rows:
                    self.notes += flat_rows[NOTE_COLUMN].drop_nulls().unique().to_list()
        linked_events = _apply_to_concatenated(vendor.link_events, [batch.events for batch in batches])
        for source, batch, events in zip(rows_by_source, batches, linked_events, strict=True):
            yield source, replace(batch, events=events)


def _drop_repeated_records(rows: pl.DataFrame) -> pl.DataFrame:
    if RECORD_HASH not in rows:
        return rows
    return rows.filter(
        pl.col(RECORD_HASH).is_null() | (pl.col(LINE_COLUMN) == pl.col(LINE_COLUMN).first().over(RECORD_HASH))
    )


def _prefetch_batches(batches: Iterator[T]) -> Generator[T, None, None]:
    """Yield `batches`, computing the next one in a background thread."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch


def _apply_to_concatenated(
    transform: Callable[[pl.DataFrame], pl.DataFrame], frames: list[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Apply `transform` to the concatenation of `frames`, and yield the result split at the same boundaries."""
    combined = transform(pl.concat(frames, how="diagonal"))
    for frame in frames:
        yield combined.head(len(frame))
        combined = combined.slice(len(frame))
