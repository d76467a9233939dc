"""Atomic, idempotent import of files and data frames into the event log."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from reshelf.core.progress import open_status
from reshelf.errors import InputError
from reshelf.events.schema import Item, get_current_micros
from reshelf.ingest.deduplication import CONTENT_KEYS, KnownContent, KnownIds
from reshelf.ingest.formats.detection import InputSource, add_source_to_errors, find_sources
from reshelf.ingest.known_items import KnownItems
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.parsers.items import get_first_descriptions, to_items
from reshelf.ingest.reader import Reader
from reshelf.store import deduplication
from reshelf.store.erasure import REJECTED_DIRECTORY
from reshelf.store.event_log import EventLog, ImportTransaction

SEGMENT_ROWS = 1_000_000
SEGMENT_BYTES = 256 * 2**20
ITEMS_PER_RECORD = 20_000
ERASED_NOTE = "the events of erased visitors were skipped, and are counted as duplicates"
ROW_NUMBER_IDS = (["0", "1", "2"], ["1", "2", "3"])


@dataclass
class ImportReport:
    """The outcome of an import, as row counts. A nested event counts as one row per product.

    Attributes:
        rows: Event rows read: `kept + duplicates + ignored + rejected`.
        kept: Events added to the log.
        duplicates: Events that the log or an earlier row already had, and events of erased visitors.
        ignored: Event rows whose type is unknown or mapped to "ignore".
        rejected: Event rows with a missing or invalid value.
        ignored_kinds: Ignored rows by the event name in the source, for the 100 most frequent names.
        items: Catalog rows that were new or changed.
        unchanged_items: Catalog rows that the catalog already had.
        rejected_items: Catalog rows with a missing or invalid value.
        described_items: Items that were added, or gained missing fields, from the columns of the event sources.
        first_rejection: The source, line and reason of the first row in `rejected_file`, or None.
        rejected_file: The CSV file of the rejected rows, with the columns file, line, reason and row. It omits the
            rows of erased visitors. None if there was no row to write.
        notes: The assumptions made while parsing, such as a detected vendor schema or an inferred event type.
    """

    rows: int = 0
    kept: int = 0
    duplicates: int = 0
    ignored: int = 0
    rejected: int = 0
    ignored_kinds: dict[str, int] = field(default_factory=dict)
    items: int = 0
    unchanged_items: int = 0
    rejected_items: int = 0
    described_items: int = 0
    first_rejection: str | None = None
    rejected_file: Path | None = None
    notes: list[str] = field(default_factory=list)


def import_files(log: EventLog, events: Any = None, items: Any = None, **options: Any) -> ImportReport:
    """Import events and items in one transaction, skipping the rows that `log` already has.

    Args:
        log: The destination.
        events: A file, directory, glob, pandas or Polars frame, or a list of them.
        items: The catalog, in the same forms as `events`.
        **options: The fields of `ReadOptions`.

    Returns:
        The number of rows with each outcome.

    Raises:
        InputError: An option is invalid, a source is missing, malformed or ambiguous, or no row is valid. Nothing is
            added to the log.
    """
    reader = Reader(ReadOptions(**options))
    event_sources, item_sources = _find_event_and_item_sources(log.directory, events, items)
    with _reserve_rejected_file(log.directory / REJECTED_DIRECTORY) as rejected_file, log.begin_import() as transaction:
        importer = _Importer(log, transaction, reader, rejected_file)
        importer.add_items(item_sources, has_event_sources=bool(event_sources))
        importer.add_events(event_sources)
        reader.require_mapped_columns()
        return importer.finish_report()


def _find_event_and_item_sources(
    shop_directory: Path, events: Any, items: Any
) -> tuple[list[InputSource], list[InputSource]]:
    """Return the event sources and the item sources. The catalog and the shop are excluded from `events`."""
    item_sources = find_sources(items, [shop_directory])
    catalog_paths = [source.content for source in item_sources if isinstance(source.content, Path)]
    event_sources = find_sources(events, [shop_directory, *catalog_paths])
    if not event_sources and not item_sources:
        raise InputError("nothing to import: expected at least one event file, or a catalog with --items")
    return event_sources, item_sources


class _Importer:
    """The state of one import: its transaction, deduplication indices, buffered events and report."""

    def __init__(self, log: EventLog, transaction: ImportTransaction, reader: Reader, rejected_file: Path) -> None:
        self._log, self._transaction, self._reader, self._rejected_file = log, transaction, reader, rejected_file
        self._report = ImportReport()
        self._known_ids = KnownIds(log.scan_events())
        self._known_items = KnownItems(log.read_item_records())
        self._ignored_counts: Counter[str] = Counter()
        self._buffered_events: list[pl.DataFrame] = []
        self._buffered_bytes = 0.0
        self._lookup = deduplication.ImportLookup(self._scan_stored_events)
        self._logged_list_hashes: NDArray[np.uint64] | None = None

    def add_items(self, sources: Sequence[InputSource], *, has_event_sources: bool) -> None:
        for source in sources:
            items: list[Item] = []
            for batch, rejected in self._reader.read_items(source, has_event_sources=has_event_sources):
                items += batch
                self._report.rejected_items += self._write_rejected_rows(source, rejected)
            changes = self._known_items.select_changes(items)
            self._stage_items(changes)
            self._report.items += len(changes)
            self._report.unchanged_items += len(items) - len(changes)

    def add_events(self, sources: Sequence[InputSource]) -> None:
        report = self._report
        descriptions = [pl.DataFrame(schema={"item": pl.String})]
        with open_status("Importing") as show_status:
            for source, batches in groupby(self._reader.read_events(sources), key=lambda pair: pair[0]):
                stored = self._scan_stored_events()
                known_contents = [KnownContent(stored, key) for key in CONTENT_KEYS]
                for _, batch in batches:
                    with add_source_to_errors(source):
                        self._stage_events(self._filter_new_events(batch.events, known_contents))
                    report.duplicates += batch.duplicate_count
                    report.rejected += self._write_rejected_rows(source, batch.rejected)
                    self._ignored_counts += batch.ignored
                    descriptions.append(batch.descriptions)
                    show_status(f"Importing {source.name}: {report.kept + report.duplicates:,} events so far")
        self._write_segment()
        self._add_descriptions(descriptions)

    def _add_descriptions(self, descriptions: list[pl.DataFrame]) -> None:
        described = get_first_descriptions(pl.concat(descriptions, how="diagonal"))
        described = described.filter(pl.sum_horizontal(pl.all().is_not_null()) > 1)
        additions = self._known_items.select_additions(to_items(described))
        self._stage_items(additions)
        self._report.described_items = len(additions)

    def finish_report(self) -> ImportReport:
        report = self._report
        report.ignored, report.ignored_kinds = self._ignored_counts.total(), dict(self._ignored_counts.most_common(100))
        report.rows = report.kept + report.duplicates + report.ignored + report.rejected
        report.notes = list(dict.fromkeys(self._reader.notes))
        has_no_valid_events = report.rows and not report.kept + report.duplicates
        has_no_valid_items = report.rejected_items and not report.items + report.unchanged_items
        if (has_no_valid_events and report.rejected) or has_no_valid_items:
            raise InputError(f"no row could be imported; the first rejected row is {report.first_rejection}")
        if has_no_valid_events:
            type_names = ", ".join(map(repr, list(report.ignored_kinds)[:10]))
            raise InputError(f"no known event type among {type_names}: map each to a type, as in --type NAME=view")
        return report

    def _filter_new_events(self, events: pl.DataFrame, known_contents: Sequence[KnownContent]) -> pl.DataFrame:
        """Return `events` without erased visitors' events and duplicates. Applied to every imported event."""
        input_count, events = len(events), self._transaction.tombstones.filter_events(events)
        if len(events) < input_count:
            self._reader.notes.append(ERASED_NOTE)
        events = events.with_columns(deduplication.assign_line_ids(events, self._lookup))
        is_duplicate = self._known_ids.mark_duplicates(events["id"])
        if is_duplicate[:3].all() and events["id"].head(3).to_list() in ROW_NUMBER_IDS:
            self._check_row_number_ids(events.head(3))
        new_events = _drop_rows(events, is_duplicate)
        for content in known_contents:
            new_events = _drop_rows(new_events, content.mark_duplicates(new_events))
        is_duplicate = np.zeros(len(new_events), bool)
        is_duplicate[deduplication.find_repeated_purchases(new_events, self._lookup)] = True
        is_reported = self._get_reported_mask(new_events)
        is_duplicate[deduplication.find_repeated_impressions(new_events, self._lookup, is_reported)] = True
        new_events = _drop_rows(new_events, is_duplicate)
        self._report.kept += len(new_events)
        self._report.duplicates += input_count - len(new_events)
        return new_events

    def _get_reported_mask(self, events: pl.DataFrame) -> pl.Expr:
        """Return the mask of rows whose impressions count as reported by a client.

        Rows with a `pipeline` restore an export's served lists, unless the log had their list before this import.
        """
        if not events["pipeline"].count():
            return pl.lit(True)
        if self._logged_list_hashes is None:
            self._logged_list_hashes = deduplication.hash_keys(self._log.scan_events(), "list")
        logged_lists = deduplication.filter_known_keys(events["list"].drop_nulls().unique(), self._logged_list_hashes)
        return pl.col("pipeline").is_null() | pl.col("list").is_in(logged_lists.implode())

    def _check_row_number_ids(self, events: pl.DataFrame) -> None:
        """Raise unless one of `events` is stored. Ids that restart in each file would make new rows duplicates."""
        matches = self._scan_stored_events().join(events.lazy(), on=["id", "time", "type", "item"], nulls_equal=True)
        if matches.collect(engine="streaming").is_empty():
            raise InputError(
                "id: the values look like row numbers, and other events have the same ids: omit them with --map id="
            )

    def _scan_stored_events(self) -> pl.LazyFrame:
        """Scan the events in the log, and those that this import has staged or buffered."""
        staged_segments = self._transaction.scan_segments()
        buffered = (rows.lazy() for rows in self._buffered_events)
        return pl.concat([self._log.scan_events().drop("offset"), *staged_segments, *buffered])

    def _stage_events(self, events: pl.DataFrame) -> None:
        self._buffered_events.append(events)
        self._buffered_bytes += events.estimated_size()
        self._lookup.add_events(events)
        if sum(map(len, self._buffered_events)) >= SEGMENT_ROWS or self._buffered_bytes >= SEGMENT_BYTES:
            self._write_segment()

    def _write_segment(self) -> None:
        if self._buffered_events:
            self._transaction.add_events(pl.concat(self._buffered_events))
            self._buffered_events, self._buffered_bytes = [], 0

    def _stage_items(self, items: list[Item]) -> None:
        self._known_items.add_updates(items, get_current_micros())
        for start in range(0, len(items), ITEMS_PER_RECORD):
            self._transaction.add_items(items[start : start + ITEMS_PER_RECORD])

    def _write_rejected_rows(self, source: InputSource, rows: pl.DataFrame) -> int:
        """Append `rows`, except those of erased visitors, to the rejected file. Return the count of all `rows`."""
        row_count, rows = len(rows), self._transaction.tombstones.filter_rejected_rows(rows)
        if rows.is_empty():
            return row_count
        is_first = self._report.rejected_file is None
        if is_first:
            self._report.rejected_file = self._rejected_file
            self._report.first_rejection = f"{source.name}, line {rows['line'][0]}: {rows['reason'][0]}"
            self._rejected_file.parent.mkdir(exist_ok=True)
        # Prevents CSV injection: no cell starts like a formula, because `name` is absolute and `row` is JSON.
        name = str(source.content.absolute()) if isinstance(source.content, Path) else source.name
        with self._rejected_file.open("ab") as file:
            rows.select(pl.lit(name).alias("file"), pl.all()).write_csv(file, include_header=is_first)
        return row_count


def _drop_rows(events: pl.DataFrame, mask: NDArray[np.bool_]) -> pl.DataFrame:
    return events.filter(~mask) if mask.any() else events


@contextmanager
def _reserve_rejected_file(directory: Path) -> Iterator[Path]:
    """Yield a unique path for the rejected rows, and delete that file if the block raises."""
    path = directory / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:4]}.csv"
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
        raise
