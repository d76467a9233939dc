"""Parsing of table rows as events. Every other non-empty row is counted as ignored or rejected."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from reshelf.events.aliases import EVENT_COLUMN_ALIASES, IGNORE, find_columns, make_missing_column_error, normalize_name
from reshelf.events.placeholders import GROUPING_FIELDS, MISSING_VISITOR_REASON, VISITOR_FIELDS, nullify_placeholders
from reshelf.events.schema import (
    DAY,
    EVENT_COLUMNS,
    LIST_TYPES,
    MAX_QUERY_LENGTH,
    ORDER_TYPES,
    REVERSED_TYPES,
    add_missing_columns,
)
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.parsers import constraints
from reshelf.ingest.parsers.constraints import Constraint
from reshelf.ingest.parsers.items import DESCRIPTIVE_FIELDS, get_first_descriptions, parse_descriptions
from reshelf.ingest.parsers.numbers import NumberParser
from reshelf.ingest.parsers.strings import IdParser, parse_strings
from reshelf.ingest.parsers.timestamps import TimestampParser
from reshelf.ingest.raw_table import ERROR_COLUMN, RawTable, get_data_columns

ID_FIELDS = ("item", *GROUPING_FIELDS, "placement", "pipeline", "arm", "model")
AMOUNT_FIELDS = ("price", "list_price", "quantity")
POSITION_FIELDS = ("position", "engine_rank", "shadow_position")
EVENT_TYPE_DTYPE = EVENT_COLUMNS["type"]
EXPORT_COLUMNS = frozenset({"user", "anonymous_id", "engine_rank", "shadow_position"})


@dataclass
class EventBatch:
    events: pl.DataFrame
    descriptions: pl.DataFrame  # a row for each item that the events describe
    rejected: pl.DataFrame  # in the schema `constraints.REJECTED_COLUMNS`
    ignored: Counter[str]  # row counts by event name
    duplicate_count: int = 0  # rows of repeated records, which are not in `events`


class EventParser:
    """Parse the batches of one table. Conventions inferred from earlier batches also apply to later ones."""

    def __init__(self, table: RawTable, options: ReadOptions, types: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self._table, self._options, self._types = table, options, types
        self._timestamp_parser = TimestampParser(table, options)
        self._number_parser = NumberParser(table, options.decimal)
        self._id_parsers: dict[str, IdParser] = {}
        self._description_hashes = pl.Series(dtype=pl.UInt64)
        self._is_zero_based: bool | None = None
        self._last_event_start: list[pl.DataFrame] = []

    def parse_batch(self, batch: pl.DataFrame) -> EventBatch:
        columns = self._find_columns(batch)
        names, types = self._parse_types(batch, columns)
        is_ignored = names.is_not_null() & types.is_null()
        if ERROR_COLUMN in batch.columns:
            is_ignored &= batch[ERROR_COLUMN].is_null()
        ignored = Counter(dict(names.filter(is_ignored).str.head(60).value_counts().rows()))
        if ignored:
            batch, types = batch.filter(~is_ignored), types.filter(~is_ignored)
        cells = {field: batch[matches[0]] for field, matches in columns.items()}
        cells["time"] = self._get_time_cells(cells)
        rows = self._parse_values(batch, columns, cells).with_columns(type=types)
        rows = self._normalize_positions(_use_order_as_session(_normalize_reversals(rows)))
        if "id" in rows and "item" in rows and normalize_name(columns["id"][0]) != "id":
            rows = self._assign_tracker_line_ids(rows)
        is_valid, rejected = constraints.validate_rows(rows, list(self._build_constraints(rows, cells)), batch, cells)
        if not is_valid.all():
            rows, batch = rows.filter(is_valid), batch.filter(is_valid)
        events = add_missing_columns(rows)
        return EventBatch(events, self._parse_new_descriptions(events["item"], batch, columns), rejected, ignored)

    def _parse_new_descriptions(
        self, items: pl.Series, batch: pl.DataFrame, columns: dict[str, list[str]]
    ) -> pl.DataFrame:
        """Return a row of descriptive fields per item. Most rows repeat an earlier description, and are not parsed."""
        matched = {field: columns[field] for field in DESCRIPTIVE_FIELDS if field in columns}
        if not matched:
            return items.clear().to_frame()
        raw_descriptions = batch.select(sorted({column for field in matched for column in matched[field]}))
        hashes = raw_descriptions.hash_rows() ^ items.hash()
        is_new = ~hashes.is_in(self._description_hashes.implode())
        raw_descriptions, items = raw_descriptions.filter(is_new), items.filter(is_new)
        self._description_hashes.append(hashes.filter(is_new).unique())
        cells = {field: raw_descriptions[matched[field][0]] for field in matched}
        descriptions = parse_descriptions(cells, self._table)
        for column in matched.get("category", [])[1:]:  # Fall back to a category id where the path is missing.
            fallback = parse_strings(raw_descriptions[column], self._table)
            descriptions["category"] = descriptions["category"].fill_null(fallback)
        return get_first_descriptions(pl.DataFrame({"item": items} | descriptions))

    def _find_columns(self, batch: pl.DataFrame) -> dict[str, list[str]]:
        names = get_data_columns(batch)
        columns = find_columns(names, EVENT_COLUMN_ALIASES, self._options.columns)
        if "pipeline" not in columns and "model" not in self._options.columns:
            columns.pop("model", None)  # Without `pipeline`, it is a device or product model.
        if EXPORT_COLUMNS.issubset(names) and "user" not in self._options.columns:
            columns["user"] = ["user"]  # An export restores a null `user`, without the fallback to `anonymous_id`.
        if not columns.keys() & {"time", "date"}:
            raise make_missing_column_error("time", names, "; to import a catalog, use --items")
        if "item" not in columns and not (batch.is_empty() or "query" in columns):
            raise make_missing_column_error("item", names)
        if not columns.keys() & {*VISITOR_FIELDS, "order"}:
            raise make_missing_column_error("user", names, "; a session column is also accepted")
        return columns

    def _parse_types(self, batch: pl.DataFrame, columns: dict[str, list[str]]) -> tuple[pl.Series, pl.Series]:
        """Return each row's event name in the source, and its event type, which is null if unknown or ignored."""
        if "type" in columns:
            default_name = pl.lit(self._options.type, pl.String)
            names = parse_strings(batch[columns["type"][0]], self._table).fill_null(default_name)
        else:
            names = pl.repeat(self._options.type or self._infer_type(columns), len(batch), eager=True)
        mapped = {name: self._types.get(normalize_name(name)) for name in names.drop_nulls().unique()}
        known_types = {name: type_ for name, type_ in mapped.items() if type_ not in (None, IGNORE)}
        return names, names.replace_strict(known_types, default=None, return_dtype=EVENT_TYPE_DTYPE)

    def _infer_type(self, columns: dict[str, list[str]]) -> str:
        inferred = "purchase" if columns.keys() & {"order", "quantity"} else "view" if "item" in columns else "search"
        self.notes.append(f"no event type column, so each row was read as a {inferred} (override with --type)")
        return inferred

    def _get_time_cells(self, cells: dict[str, pl.Series]) -> pl.Series:
        """Return the time column, the date column, or their concatenation if the former has only the time of day."""
        if "time" not in cells or "date" not in cells:
            return cells["time" if "time" in cells else "date"]
        # Spreadsheets store a time of day with the date 1899-12-31.
        time_of_day = parse_strings(cells["time"], self._table).str.strip_prefix("1899-12-31 ")
        if not time_of_day.head(100).str.contains(r"^\d\d?:\d\d").any():
            return cells["time"]
        return parse_strings(cells["date"], self._table).str.replace(r"[T ]00:00:00\S*$", "") + " " + time_of_day

    def _parse_values(
        self, batch: pl.DataFrame, columns: dict[str, list[str]], cells: dict[str, pl.Series]
    ) -> pl.DataFrame:
        numeric_fields = (*AMOUNT_FIELDS, *POSITION_FIELDS, "engine_score", "milliseconds")
        values = self._number_parser.parse_columns({field: cells[field] for field in numeric_fields if field in cells})
        values["time"] = self._timestamp_parser.parse_column(cells["time"])
        if "milliseconds" in values:
            values["time"] += (values.pop("milliseconds").fill_null(0) * 1000).round().cast(pl.Int64, strict=False)
        if "query" in cells:
            values["query"] = parse_strings(cells["query"], self._table, use_null_words=False)
        values |= {field: self._parse_ids(field, cells[field]) for field in ID_FIELDS if field in cells}
        rows = pl.DataFrame(values)
        for column in columns.get("user", [])[1:]:
            rows = _fill_missing_users(rows, self._parse_ids("user", batch[column]))
        return rows

    def _parse_ids(self, field: str, cells: pl.Series) -> pl.Series:
        parser = self._id_parsers.setdefault(cells.name, IdParser(self._table, use_null_words=field != "item"))
        ids = parser.parse_column(cells)
        return nullify_placeholders(ids, field) if field in GROUPING_FIELDS else ids

    def _assign_tracker_line_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Derive an id for each subsequent item of a tracker event. `store.deduplication` does so for order lines."""
        # The previous batch's last event may continue in this batch.
        lines = pl.concat([*self._last_event_start, rows.select("id", "time", "item", "type")])
        event_id, item = pl.col("id"), pl.col("item")
        is_last_event = (event_id == event_id.last()) & (pl.col("time") == pl.col("time").last())
        self._last_event_start = [lines.filter(is_last_event).head(1)]
        if lines["id"].drop_nulls().n_unique() == lines["id"].count():
            return rows
        is_subsequent_line = (item != item.first().over("id", "time")) & ~pl.col("type").is_in(ORDER_TYPES)
        line_ids = lines.select(pl.when(is_subsequent_line).then(event_id + "/" + item).otherwise(event_id))
        return rows.with_columns(id=line_ids.to_series().tail(len(rows)))

    def _normalize_positions(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "position" not in rows:
            return rows
        position, is_list_event = pl.col("position"), pl.col("type").is_in(LIST_TYPES)
        positions = rows.select(position.filter(is_list_event)).to_series()
        if self._is_zero_based is None and (positions <= 1).any():
            zero_count, one_count = (int((positions == value).sum()) for value in (0, 1))
            self._is_zero_based = 0 < one_count <= zero_count * 1.5
            if self._is_zero_based:
                self.notes.append("positions start at 0, so 1 was added to each")
        if self._is_zero_based:
            return rows.with_columns(position + 1)
        return rows.with_columns(pl.when(is_list_event | (position != 0)).then(position))  # Outside a list, 0 is null.

    def _build_constraints(self, rows: pl.DataFrame, cells: dict[str, pl.Series]) -> Iterator[Constraint]:
        yield from constraints.build_time_constraints(pl.lit(True))
        yield Constraint("type", pl.col("type").is_null(), "missing")
        has_no_item = pl.col("item").is_null() if "item" in rows else pl.lit(True)
        yield Constraint("item", has_no_item & (pl.col("type") != "search"), "missing")
        has_no_visitor = pl.all_horizontal(pl.col(field).is_null() for field in VISITOR_FIELDS if field in rows)
        yield Constraint(", ".join(VISITOR_FIELDS), has_no_visitor, MISSING_VISITOR_REASON)
        for field in (field for field in cells if field in rows):
            if field in ID_FIELDS:
                yield from constraints.build_id_constraints(field, is_typed=self._table.cell_format != "text")
            elif field in AMOUNT_FIELDS:
                yield constraints.build_amount_constraint(field)
            elif field in POSITION_FIELDS:
                yield constraints.build_position_constraint(field)
            elif field == "query":
                yield constraints.build_length_constraint(field, MAX_QUERY_LENGTH)
            elif field == "engine_score":
                yield Constraint(field, ~pl.col(field).is_between(-1e30, 1e30), "{} is not a number")


def _normalize_reversals(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert a purchase or cart with a negative quantity to a refund or uncart, whose amounts are stored unsigned."""
    event_type = pl.col("type")
    if "quantity" in rows:
        reversed_type = event_type.replace(REVERSED_TYPES)
        rows = rows.with_columns(type=pl.when(pl.col("quantity") < 0).then(reversed_type).otherwise(event_type))
    amounts = (pl.col(field) for field in ("price", "quantity") if field in rows)
    is_reversal = (event_type == "refund") | (event_type == "uncart")
    return rows.with_columns(pl.when(is_reversal).then(amount.abs()).otherwise(amount) for amount in amounts)


def _fill_missing_users(rows: pl.DataFrame, browser_ids: pl.Series) -> pl.DataFrame:
    """Fill a null `user` from a login in the same browser and session (or day), and otherwise from `browser_ids`.

    A wider scope would make `user` depend on how the log was split into files, which would break deduplication.
    """
    if not rows["user"].has_nulls():
        return rows
    user, browser = pl.col("user"), pl.col("browser")
    day = (pl.col("time") // DAY).cast(pl.String)
    session = pl.coalesce("session", day) if "session" in rows else day
    first_user = user.sort_by("time").first(ignore_nulls=True).over(browser, session)
    filled_user = pl.coalesce(user, pl.when(browser.is_not_null()).then(first_user), browser)
    return rows.with_columns(browser=browser_ids).with_columns(filled_user).drop("browser")


def _use_order_as_session(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill `session` from `order` in the rows that have no visitor id."""
    if "order" not in rows:
        return rows
    is_missing = (pl.col(field).is_null() for field in ("user", "anonymous_id") if field in rows)
    anonymous_order = pl.when(pl.all_horizontal(True, *is_missing)).then("order")
    return rows.with_columns(session=pl.coalesce("session", anonymous_order) if "session" in rows else anonymous_order)
