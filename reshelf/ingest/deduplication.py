"""Deduplication of imported events by id and by content. Rows are compared by 64-bit hashes, which are never stored."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from reshelf.events.placeholders import GROUPING_FIELDS, VISITOR_FIELDS, is_placeholder
from reshelf.events.schema import EVENT_COLUMNS
from reshelf.events.sessionization import ANONYMOUS_VISITOR

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

_TIME_MICROS = pl.col("time").dt.epoch("us")
_OTHER_FIELDS = [name for name in EVENT_COLUMNS if name not in ("id", *VISITOR_FIELDS)]
# An export derives session ids of the form VISITOR@START for stored rows that have none, so the hash excludes them.
_IS_DERIVED_SESSION = pl.col("session").str.starts_with(ANONYMOUS_VISITOR + "@").fill_null(False)
# `anonymous_id` counts only without another visitor id, because rows imported by version 0.1.0 lack it.
_HAS_NO_USER = pl.col("user").is_null()
_SESSION = pl.when(_HAS_NO_USER & ~_IS_DERIVED_SESSION).then("session")


class ContentKey(NamedTuple):
    """A criterion by which an imported row equals a stored row: equal `hash`, among the rows that pass the filters."""

    hash: pl.Expr
    stored_filter: pl.Expr
    file_filter: pl.Expr


CONTENT_KEYS = (
    ContentKey(
        pl.struct(
            *_OTHER_FIELDS,
            "user",
            session=_SESSION,
            anonymous_id=pl.when(_HAS_NO_USER & _SESSION.is_null()).then("anonymous_id"),
        ).hash(),
        pl.lit(True),
        pl.lit(True),
    ),
    # An import fills `user` from `anonymous_id` or a later login. The same event, sent live, has no `user`.
    ContentKey(
        pl.struct(*_OTHER_FIELDS, "anonymous_id").hash(),
        _HAS_NO_USER & pl.col("anonymous_id").is_not_null(),
        ~_HAS_NO_USER & pl.col("anonymous_id").is_not_null(),
    ),
    # Version 0.1.0 stored placeholder ids, which the parser replaces with null.
    ContentKey(
        pl.struct(name for name in _OTHER_FIELDS if name not in GROUPING_FIELDS).hash(),
        pl.any_horizontal(is_placeholder(pl.col(name), name) for name in GROUPING_FIELDS),
        pl.lit(True),
    ),
)


class KnownIds:
    """The event ids in the log, and those that this import has read."""

    def __init__(self, stored: pl.LazyFrame) -> None:
        self._stored = stored
        self._hashes: Hashes | None = None

    def mark_duplicates(self, ids: pl.Series) -> Mask:
        """Return the mask of the `ids` that are known or occur earlier in `ids`, and add the others."""
        is_duplicate = np.zeros(len(ids), bool)
        rows = ids.is_not_null().arg_true().to_numpy()
        if len(rows) == 0:
            return is_duplicate
        if self._hashes is None:
            self._hashes = np.sort(_collect_hashes(self._stored, pl.col("id").drop_nulls().hash()))
        order, hashes, occurrences = _sort_with_occurrences(ids.drop_nulls().hash().to_numpy())
        is_known = (occurrences > 0) | _has_hash_at(self._hashes, self._hashes.searchsorted(hashes), hashes)
        is_duplicate[rows[order]] = is_known
        self._hashes = np.sort(np.concatenate([self._hashes, hashes[~is_known]]), kind="stable")
        return is_duplicate


class _TimeRange(NamedTuple):
    start: int  # microseconds since 1970, inclusive
    end: int  # exclusive
    hashes: Hashes  # sorted
    match_counts: NDArray[np.int32]  # at the first index of each hash: the imported rows that it has matched


class KnownContent:
    """The multiset of stored rows without an id. Each matches one equal row of a source, so true repeats are kept."""

    def __init__(self, stored: pl.LazyFrame, key: ContentKey) -> None:
        self._stored, self._key = stored.filter(pl.col("id").is_null(), key.stored_filter), key
        self._ranges: list[_TimeRange] = []

    def mark_duplicates(self, events: pl.DataFrame) -> Mask:
        """Return the mask of the rows in `events`, the source's next batch, that match an unmatched stored row."""
        is_duplicate = np.zeros(len(events), bool)
        rows = events.select(pl.col("id").is_null() & self._key.file_filter).to_series().arg_true().to_numpy()
        if len(rows) == 0:
            return is_duplicate
        start, end = events.select(_TIME_MICROS.min().alias("start"), _TIME_MICROS.max() + 1).row(0)
        ranges = self._load_overlapping_ranges(start, end)
        if not ranges:
            return is_duplicate
        row_hashes = events.select(self._key.hash).to_series().to_numpy()[rows]
        order, hashes, occurrences = _sort_with_occurrences(row_hashes)
        for time_range in ranges:
            first_indices = time_range.hashes.searchsorted(hashes)
            indices = first_indices + time_range.match_counts.take(first_indices, mode="clip") + occurrences
            is_match = _has_hash_at(time_range.hashes, indices, hashes)
            np.add.at(time_range.match_counts, first_indices[is_match], np.int32(1))
            is_duplicate[rows[order[is_match]]] = True
        return is_duplicate

    def _load_overlapping_ranges(self, start: int, end: int) -> list[_TimeRange]:
        """Return the non-empty ranges that overlap [`start`, `end`). Each range of the log is read once, on demand."""
        loaded_start = min((time_range.start for time_range in self._ranges), default=start)
        loaded_end = max((time_range.end for time_range in self._ranges), default=start)
        for since, until in ((start, loaded_start), (loaded_end, end)):
            if since < until:
                lower, upper = (pl.lit(micros).cast(EVENT_COLUMNS["time"]) for micros in (since, until))
                stored_in_range = self._stored.filter(pl.col("time").is_between(lower, upper, closed="left"))
                hashes = np.sort(_collect_hashes(stored_in_range, self._key.hash))
                self._ranges.append(_TimeRange(since, until, hashes, np.zeros(len(hashes), np.int32)))
        return [loaded for loaded in self._ranges if len(loaded.hashes) and loaded.start < end and start < loaded.end]


def _collect_hashes(rows: pl.LazyFrame, hash_expression: pl.Expr) -> Hashes:
    return rows.select(hash_expression).collect(engine="streaming").to_series().to_numpy()


def _sort_with_occurrences(hashes: Hashes) -> tuple[NDArray[np.intp], Hashes, NDArray[np.intp]]:
    """Return the sort order, the sorted hashes, and for each of them the number of equal hashes that precede it."""
    order = pl.Series(hashes).arg_sort().to_numpy().astype(np.intp)
    sorted_hashes = hashes[order]
    return order, sorted_hashes, np.arange(len(sorted_hashes)) - sorted_hashes.searchsorted(sorted_hashes)


def _has_hash_at(known: Hashes, indices: NDArray[np.intp], hashes: Hashes) -> Mask:
    """Return `known[indices] == hashes`, with False where an index is out of range."""
    if len(known) == 0:
        return np.zeros(len(hashes), bool)
    return (indices < len(known)) & (known.take(indices, mode="clip") == hashes)
