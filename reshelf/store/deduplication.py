"""Deduplication that an `id` alone cannot do. The same rules apply to imported and to live events.

- The lines of an order may share an `id`. Each further line is stored under an id derived from it.
- A reloaded confirmation page reports an order's lines again, at a later time and often with new ids.
- A shop may report the impressions of a list that Reshelf logged when it served it.
"""

from collections import deque
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from reshelf.events.schema import DAY, EVENT_COLUMNS, ORDER_TYPES, build_line_id

# An equal line this much earlier or later belongs to another order that reuses the number. Browsers reload a restored
# tab days later, and a weekly subscription may keep its order number.
RELOAD_WINDOW = 6 * DAY
# Applies where no visitor id links the two lines, because order numbers may restart daily.
UNLINKED_RELOAD_WINDOW = DAY
# Bounds the comparisons per line when many visitors share one order number.
MAX_COMPARED_LINES = 500
# The ids that Reshelf generates. A shop's own list id, such as "homepage", may be reused for every request.
SERVED_LIST_PATTERN = r"^(?:[0-9a-f]{32}|search-[0-9a-f]{24}-[0-9a-f]{16})$"
EXPOSURE_TYPES = ("impression", "unseen")

# For each lookup column, the filter for the rows that it indexes.
KEY_FILTERS = {
    "id": pl.col("type").is_in(ORDER_TYPES) & pl.col("id").is_not_null(),
    "order": (pl.col("type") == "purchase") & pl.col("order").is_not_null(),
    "list": pl.col("type").is_in(EXPOSURE_TYPES) & pl.col("list").str.contains(SERVED_LIST_PATTERN).fill_null(False),
}
COLUMNS = (
    "time",
    "type",
    "item",
    "user",
    "session",
    "anonymous_id",
    "price",
    "quantity",
    "order",
    "list",
    "id",
    "pipeline",
)
# Built without a query: that would start Polars' thread pool at import, and forked children could not open a shop.
NO_ROWS = pl.DataFrame(schema={name: EVENT_COLUMNS[name] for name in COLUMNS})

# Maps a column of KEY_FILTERS and keys to the COLUMNS of the stored rows that have one of those keys.
Lookup = Callable[[str, pl.Series], pl.DataFrame]


def select_rows(rows: pl.LazyFrame, column: str, keys: pl.Series) -> pl.LazyFrame:
    return rows.filter(pl.col(column).is_in(keys.implode()), KEY_FILTERS[column]).select(COLUMNS)


def hash_keys(rows: pl.LazyFrame, column: str) -> NDArray[np.uint64]:
    """Return the sorted hashes of the column's distinct keys: 8 bytes per list or order, not per event."""
    keys = rows.filter(KEY_FILTERS[column]).select(pl.col(column).hash().unique())
    return np.sort(keys.collect(engine="streaming").to_series().to_numpy())


def filter_known_keys(keys: pl.Series, sorted_hashes: NDArray[np.uint64]) -> pl.Series:
    if len(sorted_hashes) == 0:
        return keys.clear()
    hashes = keys.hash().to_numpy()
    is_known = sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes
    return keys.filter(is_known) if is_known.any() else keys.clear()


def assign_line_ids(events: pl.DataFrame, lookup: Lookup) -> pl.Series:
    """Return the `id` column, with a derived id for each order line whose id belongs to another line of its order.

    A refund under a purchase's id gets `ID/refund`. A line with another item gets `ID/ITEM`. One with the same item and
    another price or quantity gets `ID/QUANTITYxPRICE`. The result does not depend on how the lines are batched.
    """
    lines = _select_candidates(events, "id")
    if lines.is_empty():
        return events["id"]

    def get_first_value(name: str) -> pl.Expr:
        return pl.col(name).first().over("id")

    def is_equal(name: str) -> pl.Expr:
        return pl.col(name).eq_missing(get_first_value(name))

    visitor = pl.coalesce("user", "anonymous_id", "session")
    is_recent = (pl.col("time") - get_first_value("time")).dt.total_microseconds().abs() < RELOAD_WINDOW
    has_same_number = (pl.col("order") == get_first_value("order")).fill_null(False)
    has_same_visitor = is_equal("order") & (visitor == visitor.first().over("id"))
    is_same_order = is_equal("type") & (has_same_number | (has_same_visitor & is_recent))
    is_simultaneous_line = ~is_equal("item") & is_equal("time")
    quantity = pl.col("quantity").fill_null(1)
    has_other_amounts = (quantity != quantity.first().over("id")) | (pl.col("price") != get_first_value("price"))
    suffixes = (
        pl.when(~is_equal("type") & (has_same_number | has_same_visitor) & ~is_simultaneous_line).then(
            pl.col("type").cast(pl.String)
        ),
        pl.when(is_simultaneous_line | (~is_equal("item") & is_same_order)).then("item"),
        pl.when(is_equal("item") & is_same_order & has_other_amounts).then(
            pl.concat_str(quantity, pl.col("price"), separator="x", ignore_nulls=True)
        ),
    )
    for suffix in suffixes:
        stored = lookup("id", lines["id"].unique())
        if stored.is_empty() and lines["id"].n_unique() == len(lines):
            break
        candidates = pl.concat([stored, lines.select(COLUMNS)]).select("id", suffix=suffix).tail(len(lines))
        derived = candidates.with_row_index().drop_nulls("suffix")
        line_ids = pl.Series(list(map(build_line_id, derived["id"], derived["suffix"])), dtype=pl.String)
        lines = lines.with_columns(lines["id"].clone().scatter(derived["index"], line_ids))
    return events["id"].clone().scatter(lines["index"], lines["id"])


def find_repeated_impressions(events: pl.DataFrame, lookup: Lookup, is_reported: pl.Expr) -> list[int]:
    """Return the indices of reported impressions that the log, or an earlier row, has for the same served list.

    Rows outside `is_reported` were logged by Reshelf, which logs a page each time it serves it. They are never repeats.
    The first impression of an `unseen` item is not a repeat either.
    """
    exposures = _select_candidates(events.with_columns(is_reported=is_reported), "list", "is_reported")
    if not exposures["is_reported"].any():
        return []
    stored = lookup("list", exposures.filter("is_reported")["list"].unique()).with_columns(is_reported=False)
    rows = pl.concat([stored, exposures.sort("is_reported", "time", maintain_order=True)], how="diagonal")
    is_served = pl.col("pipeline").is_not_null().any().over("list")
    is_first_of_item = pl.struct("list", "item").is_first_distinct()
    is_first_of_type = pl.struct("list", "item", "type").is_first_distinct()
    is_first = pl.when(pl.col("type") == "unseen").then(is_first_of_item).otherwise(is_first_of_type)
    return rows.filter(pl.col("is_reported") & is_served & ~is_first)["index"].to_list()


class _OrderLine(NamedTuple):
    time: int
    order: str
    item: str
    user: str | None
    session: str | None
    anonymous_id: str | None
    price: float | None
    quantity: float | None
    id: str | None
    request: int | None
    row: int | None  # in the batch; None for a stored line


def find_repeated_purchases(
    events: pl.DataFrame, lookup: Lookup, request_indices: pl.Series | None = None
) -> list[int]:
    """Return the indices of purchases that repeat a line of their order. The earliest in `events` is kept.

    Lines with the same time are one report of the order and do not repeat each other. Reports are matched one to one,
    so an order with two equal lines keeps both. For live events, `request_indices` has each event's request: lines
    from different requests are different reports even if their times are equal.
    """
    requests = pl.lit(None, pl.Int64) if request_indices is None else request_indices
    lines = _select_candidates(events.with_columns(request=requests), "order", "request")
    if lines.is_empty():
        return []
    lines = pl.concat([lookup("order", lines["order"].unique()), lines], how="diagonal")
    lines = lines.filter(pl.struct("order", "item").is_duplicated())
    lines = lines.with_columns(pl.col("time").dt.epoch("us"), row="index").sort(
        "order", "item", "time", "request", "row"
    )
    repeated: list[int] = []
    rows = map(_OrderLine._make, lines.select(_OrderLine._fields).iter_rows())
    for _, group in groupby(rows, attrgetter("order", "item")):
        repeated += _match_reports(list(group))
    return repeated


def _match_reports(lines: list[_OrderLine]) -> list[int]:
    """Return the rows of the repeats among the lines of one order and item, which are sorted by time."""
    repeated = []
    stored = deque(line for line in lines if line.row is None)
    kept: deque[_OrderLine] = deque(maxlen=MAX_COMPARED_LINES)
    for (time, _), report in groupby((line for line in lines if line.row is not None), attrgetter("time", "request")):
        while stored and stored[0].time < time + RELOAD_WINDOW:
            kept.append(stored.popleft())
        unmatched = [line for line in kept if abs(line.time - time) < RELOAD_WINDOW]
        for line in report:
            if original := next((other for other in unmatched if _is_repeat(line, other)), None):
                unmatched.remove(original)
                repeated.append(line.row)
            else:
                kept.append(line)
    return repeated  # type: ignore[return-value]


def _is_repeat(line: _OrderLine, other: _OrderLine) -> bool:
    if line.time == other.time:
        if line.id and other.id:
            return False  # Equal ids were removed earlier, so these are two lines.
        if line.request is None and (line.user, line.session) == (other.user, other.session):
            return False  # The import matches such rows one to one by content, and this one had no match.
    if (line.quantity or 1) != (other.quantity or 1):
        return False
    if line.price is not None and other.price is not None and abs(line.price - other.price) > 1e-4:
        return False
    ids, other_ids = _get_visitor_ids(line), _get_visitor_ids(other)
    if "user" in ids and "user" in other_ids:
        return line.user == other.user
    # `user` and `anonymous_id` are compared with each other too: version 0.1.0 stored a browser's id as `user`.
    if {line.user, line.anonymous_id} & {other.user, other.anonymous_id} - {None} or ids.items() & other_ids.items():
        return True
    # Ids of different kinds do not conflict: a server may report an order by `user`, and the browser by `session`.
    return ids.keys().isdisjoint(other_ids) and abs(line.time - other.time) < UNLINKED_RELOAD_WINDOW


def _get_visitor_ids(line: _OrderLine) -> dict[str, str]:
    """Return the ids by field, without a `user` that repeats `anonymous_id` or a `session` that repeats `order`."""
    ids = {
        "user": line.user != line.anonymous_id and line.user,
        "anonymous_id": line.anonymous_id,
        "session": line.session != line.order and line.session,
    }
    return {field: visitor_id for field, visitor_id in ids.items() if visitor_id}


def _select_candidates(events: pl.DataFrame, column: str, *extra_columns: str) -> pl.DataFrame:
    rows = events if events[column].count() else events.clear()
    return rows.select(*COLUMNS, *extra_columns).with_row_index().filter(KEY_FILTERS[column])


class ImportLookup:
    """A `Lookup` over the log and the rows that an import has staged. Rows are scanned only for keys that exist."""

    def __init__(self, scan: Callable[[], pl.LazyFrame]) -> None:
        self._scan = scan
        self._hashes: dict[str, NDArray[np.uint64]] = {}

    def __call__(self, column: str, keys: pl.Series) -> pl.DataFrame:
        if column not in self._hashes:
            self._hashes[column] = hash_keys(self._scan(), column)
        keys = filter_known_keys(keys, self._hashes[column])
        return select_rows(self._scan(), column, keys).collect(engine="streaming") if len(keys) else NO_ROWS

    def add_events(self, events: pl.DataFrame) -> None:
        for column, hashes in self._hashes.items():
            self._hashes[column] = np.sort(np.concatenate([hashes, hash_keys(events.lazy(), column)]), kind="stable")
