"""Parsing of cells as numbers, with either convention for decimal and thousands separators."""

import polars as pl

from reshelf.errors import InputError
from reshelf.events.scalars import AMBIGUOUS_NUMBER_PATTERN, CURRENCY_CODE_PATTERN, NUMBER_PATTERNS
from reshelf.ingest.parsers.strings import parse_strings
from reshelf.ingest.raw_table import RawTable

CURRENCY_PATTERN = rf"\p{{Sc}}|{CURRENCY_CODE_PATTERN}"


class NumberParser:
    """Parse the numbers of one table. For ambiguous values such as 1,234, its other numbers determine the separator."""

    def __init__(self, table: RawTable, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal

    def parse_columns(self, columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """Return `columns` as Float64, with null for an empty cell and NaN for a cell that is not a number."""
        numbers, strings = {}, {}
        for field, cells in columns.items():
            if cells.dtype.is_numeric():
                numbers[field] = cells.cast(pl.String if cells.dtype == pl.Float32 else pl.Float64)
                numbers[field] = numbers[field].cast(pl.Float64).fill_nan(None)
            else:
                strings[field] = parse_strings(cells, self._table)
                numbers[field] = strings[field].cast(pl.Float64, strict=False)
        is_all_parsed = all(numbers[field].null_count() == text.null_count() for field, text in strings.items())
        is_decimal_point = self._decimal == "." or (self._decimal is None and not self._table.is_semicolon_separated)
        if not strings or (is_all_parsed and is_decimal_point):
            return numbers
        distinct = pl.concat(list(strings.values())).drop_nulls().unique(maintain_order=True)
        values = self._parse_formatted(distinct)
        return numbers | {
            field: text.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)
            for field, text in strings.items()
        }

    def _parse_formatted(self, formatted: pl.Series) -> pl.Series:
        text = formatted.str.normalize("NFKC").str.replace_all(CURRENCY_PATTERN, "")
        text = text.str.strip_chars().str.replace("−", "-")
        with_point, with_comma = (
            pl.select(pl.when(text.str.contains(pattern)).then(text.str.replace_all(rf"[^-+\deE{separator}]", "")))
            .to_series()
            .str.replace(",", ".")
            .cast(pl.Float64, strict=False)
            for separator, pattern in NUMBER_PATTERNS.items()
        )
        needs_point = (with_point.is_not_null() & with_comma.is_null()).any()
        needs_comma = (with_comma.is_not_null() & with_point.is_null()).any()
        if self._decimal is None and needs_point != needs_comma:
            self._decimal = "." if needs_point else ","
        ambiguous = text.filter(text.str.contains(AMBIGUOUS_NUMBER_PATTERN))
        if not (self._table.is_semicolon_separated or needs_comma):
            ambiguous = ambiguous.filter(ambiguous.str.contains(",", literal=True))
        if self._decimal is None and len(ambiguous):
            raise InputError(f"{ambiguous[0]!r} is ambiguous: specify the decimal separator with --decimal . or ,")
        preferred, fallback = (with_comma, with_point) if self._decimal == "," else (with_point, with_comma)
        return preferred.fill_null(fallback).fill_null(float("nan"))
