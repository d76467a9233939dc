"""Parsing of cells as strings and as ids."""

import polars as pl

from reshelf.errors import InputError
from reshelf.events.placeholders import NULL_MARKERS, NULL_WORDS
from reshelf.ingest.raw_table import RawTable


def parse_strings(cells: pl.Series, table: RawTable, *, use_null_words: bool = True) -> pl.Series:
    """Return `cells` as strings, trimmed unless `table` is typed, with null for missing values.

    With `use_null_words`, `NULL_WORDS` such as "NA" are also missing values in a text table.
    """
    if cells.dtype == pl.List:
        cells = cells.cast(pl.List(pl.String)).list.join(", ")
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    cells = cells.cast(pl.String)
    if table.cell_format != "typed":
        cells = _normalize_strings(cells)
    null_strings = NULL_MARKERS + NULL_WORDS * use_null_words
    is_missing = cells.is_in(null_strings) if table.cell_format == "text" else cells == ""
    return cells.set(is_missing.fill_null(False), None) if is_missing.any() else cells


class IdParser:
    """Parse the batches of one id column. Ids are never converted to numbers, so `007` and `1.10` are preserved."""

    def __init__(self, table: RawTable, *, use_null_words: bool = True) -> None:
        self._table, self._use_null_words = table, use_null_words
        self._has_float_suffix: bool | None = None

    def parse_column(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_float():
            exact_integer_limit = 2**53 if cells.dtype == pl.Float64 else 2**24
            if (cells.fill_nan(None).abs() >= exact_integer_limit).any():
                raise InputError(f"the ids in {cells.name!r} are floats, which have lost digits: load them as strings")
        if cells.dtype == pl.List and (cells.list.len() > 1).any():
            raise InputError(f"column {cells.name!r}: expected one id per row, got lists of ids")
        ids = parse_strings(cells, self._table, use_null_words=self._use_null_words)
        if self._table.cell_format != "text" or ids.null_count() == len(ids):
            return ids
        if self._has_float_suffix is None:
            # pandas writes integers as 17850.0 if their column has a missing value.
            self._has_float_suffix = ids.str.ends_with(".0").all() and ids.str.contains(r"^[1-9]\d*\.0$|^0\.0$").all()
        return ids.str.strip_suffix(".0") if self._has_float_suffix else ids


def _normalize_strings(cells: pl.Series) -> pl.Series:
    # Each check costs a tenth of the normalization that it guards, and most columns need neither.
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        return cells.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True).str.strip_chars()
    if ((cells < "!") | cells.str.ends_with(" ") | cells.str.ends_with("\t")).any():
        return cells.str.strip_chars()
    return cells
