"""Parsing of table rows as catalog items."""

from collections.abc import Iterator, Mapping

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import CATALOG_COLUMN_ALIASES, find_columns, make_missing_column_error, normalize_name
from reshelf.events.schema import EVENT_COLUMNS, MAX_ATTRIBUTES, MAX_ID_LENGTH, MAX_TEXT_LENGTH, Item
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.parsers import constraints
from reshelf.ingest.parsers.constraints import Constraint
from reshelf.ingest.parsers.numbers import NumberParser
from reshelf.ingest.parsers.strings import IdParser, parse_strings
from reshelf.ingest.parsers.timestamps import TimestampParser
from reshelf.ingest.raw_table import RawTable, get_data_columns

DESCRIPTIVE_FIELDS = ("title", "description", "category", "brand", "color", "group")
PRICE_FIELDS: tuple[str, ...] = ("price", "list_price")
BOOLEAN_FIELDS = ("in_stock", "deleted")
ATTRIBUTE_PREFIX = "attribute "
FOOTER_PATTERN = r"(?i)^((grand )?totals?:?|```)$"
BOOLEAN_BY_WORD = {
    **dict.fromkeys(["true", "t", "yes", "y", "instock", "available", "preorder", "backorder", "onbackorder"], True),
    **dict.fromkeys(["false", "f", "no", "n", "outofstock", "unavailable", "soldout", "discontinued"], False),
}


class ItemParser:
    """Parse the batches of one table. Columns that match no item field become custom attributes."""

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self._table, self._options = table, options
        self._timestamp_parser = TimestampParser(table, options)
        self._number_parser = NumberParser(table, options.decimal)
        self._id_parser = IdParser(table, use_null_words=False)

    def parse_batch(self, batch: pl.DataFrame) -> tuple[list[Item], pl.DataFrame]:
        """Return the valid items and the rejected rows."""
        names = get_data_columns(batch)
        matched = find_columns(names, CATALOG_COLUMN_ALIASES, self._options.columns)
        if "item" not in matched:
            raise make_missing_column_error("item", names)
        cells = {field: batch[columns[0]] for field, columns in matched.items()}
        field_columns = {column.name for column in cells.values()}
        normalize_case = str.lower if self._table.cell_format == "text" else str
        attributes = {
            ATTRIBUTE_PREFIX + normalize_case(name): batch[name] for name in names if name not in field_columns
        }
        if len(attributes) > MAX_ATTRIBUTES:
            raise InputError(f"expected at most {MAX_ATTRIBUTES} attribute columns, got {len(attributes):,}")
        rows = self._parse_values(cells)
        rows = rows.with_columns(**{name: self._parse_attribute(column) for name, column in attributes.items()})
        row_constraints = list(self._build_constraints(rows, cells))
        is_valid, rejected = constraints.validate_rows(rows, row_constraints, batch, cells | attributes)
        return to_items(rows.filter(is_valid)), rejected

    def _parse_values(self, cells: dict[str, pl.Series]) -> pl.DataFrame:
        values = {"item": self._id_parser.parse_column(cells["item"])} | parse_descriptions(cells, self._table)
        prices = {field: cells[field] for field in PRICE_FIELDS if field in cells}
        values |= self._number_parser.parse_columns(prices)
        for field in BOOLEAN_FIELDS:
            if field in cells:
                values[field] = _parse_booleans(parse_strings(cells[field], self._table))
        if "time" in cells:
            values["time"] = self._timestamp_parser.parse_column(cells["time"])
        return pl.DataFrame(values)

    def _parse_attribute(self, cells: pl.Series) -> pl.Series:
        """Parse `cells` like ids, so that size 9.0 becomes "9" and "09" is preserved."""
        if cells.dtype == pl.String:
            return IdParser(self._table).parse_column(cells)
        return parse_strings(cells, self._table)

    def _build_constraints(self, rows: pl.DataFrame, cells: dict[str, pl.Series]) -> Iterator[Constraint]:
        def is_present(field: str) -> pl.Expr:
            return pl.lit(parse_strings(cells[field], self._table).is_not_null())

        yield Constraint("item", pl.col("item").is_null(), "missing")
        if self._table.cell_format == "text":
            yield Constraint("item", pl.col("item").str.contains(FOOTER_PATTERN), "{} looks like the table's footer")
        yield from constraints.build_id_constraints("item", is_typed=self._table.cell_format != "text")
        yield from (constraints.build_amount_constraint(field) for field in PRICE_FIELDS if field in rows)
        yield from (
            constraints.build_length_constraint(name, MAX_TEXT_LENGTH)
            for name in rows.columns
            if name.startswith(ATTRIBUTE_PREFIX)
        )
        for field in (field for field in BOOLEAN_FIELDS if field in rows):
            yield Constraint(field, is_present(field) & pl.col(field).is_null(), "{} is neither true nor false")
        if "time" in rows:
            yield from constraints.build_time_constraints(is_present("time"))


def parse_descriptions(cells: Mapping[str, pl.Series], table: RawTable) -> dict[str, pl.Series]:
    """Parse the descriptive fields, with categories as paths. Long text is truncated: a prefix is still useful."""
    text = {}
    for field in (field for field in DESCRIPTIVE_FIELDS if field in cells):
        column = cells[field]
        if field == "category" and column.dtype == pl.List:
            column = column.cast(pl.List(pl.String)).list.join("/")
        values = IdParser(table).parse_column(column) if field == "group" else parse_strings(column, table)
        max_length = MAX_ID_LENGTH if field == "group" else MAX_TEXT_LENGTH
        text[field] = values.str.head(max_length) if (values.str.len_bytes() > max_length).any() else values
    if "category" in text:
        level_separator = r"\." if normalize_name(cells["category"].name) == "categorycode" else r"\s*>\s*"
        paths = text["category"].drop_nulls().unique()
        text["category"] = text["category"].replace(paths, paths.str.replace_all(level_separator, "/"))
    return text


def get_first_descriptions(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row per item, with the first non-null value of each field."""
    if rows.width == 1:
        return rows.clear()
    return rows.group_by("item", maintain_order=True).agg(pl.all().first(ignore_nulls=True)).drop_nulls("item")


def to_items(rows: pl.DataFrame) -> list[Item]:
    attributes = [name for name in rows.columns if name.startswith(ATTRIBUTE_PREFIX)]
    fields = rows.drop(attributes).with_columns(pl.col("^time$").cast(EVENT_COLUMNS["time"]))
    items = [Item(**row) for row in fields.iter_rows(named=True)]
    for column in attributes:
        name = column.removeprefix(ATTRIBUTE_PREFIX)
        for item, value in zip(items, rows[column], strict=True):
            if value is not None:
                item.attributes[name] = value
    return items


def _parse_booleans(text: pl.Series) -> pl.Series:
    """Parse words such as "yes" and "sold out", or counts, which are true if positive. Other values become null."""
    normalized = text.str.to_lowercase().str.replace_all(r"[\s_-]", "")
    is_positive = text.cast(pl.Float64, strict=False) > 0
    return normalized.replace_strict(BOOLEAN_BY_WORD, default=None, return_dtype=pl.Boolean).fill_null(is_positive)
