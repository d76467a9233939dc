"""Logic shared by the vendor schemas, in which an event has several products and a click has no list id."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from reshelf.events.aliases import IGNORE, normalize_name
from reshelf.events.placeholders import is_placeholder
from reshelf.events.schema import SESSION_TIMEOUT
from reshelf.ingest.raw_table import LINE_COLUMN, METADATA_COLUMNS


@dataclass(frozen=True)
class VendorSchema:
    """The detection and flattening of one analytics vendor's export format.

    Attributes:
        name: Completes the note "read as ..." in the import report.
        matches_keys: Detects the format from the top-level keys of the records.
        record_schema: The Polars schema of the record fields that are read.
        types: Maps the vendor's normalized event names to event types.
        flatten_records: Converts records to a flat table with one row per product, given the event type mapping.
        link_events: Fills the fields of parsed events that derive from other events.
        prepare_rows: Transforms the flat rows before parsing. It also receives the rows of ignored types.
        spans_files: Whether `prepare_rows` and `link_events` must receive all files of an import together.
    """

    name: str
    matches_keys: Callable[[set[str]], bool]
    record_schema: dict[str, Any]
    types: Mapping[str, str]
    flatten_records: Callable[[pl.DataFrame, Mapping[str, str]], pl.DataFrame]
    link_events: Callable[[pl.DataFrame], pl.DataFrame]
    prepare_rows: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    spans_files: bool = False


def build_string_fields(*names: str, **nested: Any) -> dict[str, Any]:
    return dict.fromkeys(names, pl.String()) | nested


def coalesce_columns(records: pl.DataFrame, *names: str) -> pl.Expr:
    """Return the first non-empty value of the columns `names`, as a string. Absent columns are skipped."""
    columns = (pl.col(name).cast(pl.String) for name in names if name in records.columns)
    values = (pl.when(~text.is_in(["", "(not set)"])).then(text) for text in columns)
    return pl.coalesce(*values, pl.repeat(None, pl.len(), dtype=pl.String))


def coalesce_id_columns(records: pl.DataFrame, *names: str, field: str = "id") -> pl.Expr:
    """Like `coalesce_columns`, but also skip the placeholders of the event field `field`."""
    ids = (coalesce_columns(records, name) for name in names)
    return pl.coalesce(pl.when(~is_placeholder(text.str.strip_chars(), field)).then(text) for text in ids)


def get_metadata_columns(records: pl.DataFrame) -> list[str]:
    return [name for name in METADATA_COLUMNS if name in records.columns]


def map_event_types(names: pl.Series, types: Mapping[str, str]) -> pl.Series:
    """Return the event type for each of `names`, or null if it is unknown or ignored."""
    mapped = {name: types.get(normalize_name(name), IGNORE) for name in names.drop_nulls().unique()}
    known_types = {name: type_ for name, type_ in mapped.items() if type_ != IGNORE}
    return names.replace_strict(known_types, default=None, return_dtype=pl.String)


def explode_list_column(records: pl.DataFrame, column: str, should_explode: pl.Expr) -> pl.DataFrame:
    """Return one row per element of the list `column` where `should_explode` is true, and one per other record.

    An element's fields become the columns `column.field`, and its position in the list (from 1) becomes `ordinal`.
    """
    if records.schema.get(column) != pl.List:
        return records.with_columns(ordinal=pl.lit(1, pl.Int64))
    rows = records.with_columns(pl.when(should_explode).then(column)).explode(column, empty_as_null=True)
    rows = rows.with_columns(ordinal=pl.int_range(1, pl.len() + 1).over(LINE_COLUMN))
    return rows.unnest(column, separator=".") if rows.schema[column] == pl.Struct else rows


def link_clicks(events: pl.DataFrame) -> pl.DataFrame:
    """Fill `list`, `position` and `query` of each click that has no list id from the latest impression of its item.

    The impression must have the same visitor (`session`, else `user`, else `anonymous_id`), and be at most
    `SESSION_TIMEOUT` older.

    This differs from `replay.attribution.attribute_interactions`, which derives relevance labels and stores nothing.
    That function attributes views, wishes, carts and purchases as well as clicks, looks back over the whole session
    with no time limit, and also reassigns an interaction whose list id is not in the session. This one runs once, at
    import, sees only the events in `events`, and its result is stored in the log. Replay then uses the stored list id.
    """
    indexed = events.with_row_index("row").with_columns(visitor=pl.coalesce("session", "user", "anonymous_id"))
    impressions = indexed.filter(type="impression").select("visitor", "item", "time", "list", "position", "query")
    clicks = indexed.filter(pl.col("list").is_null(), type="click").select("row", "visitor", "item", "time")
    linked_clicks = clicks.sort("time").join_asof(
        impressions.sort("time", maintain_order=True),
        on="time",
        by=["visitor", "item"],
        tolerance=f"{SESSION_TIMEOUT}us",
        check_sortedness=False,
    )
    return indexed.update(linked_clicks.select("row", "list", "position", "query"), on="row").select(events.columns)
