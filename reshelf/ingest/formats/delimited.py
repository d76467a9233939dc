"""Delimited text (CSV, TSV), read in chunks, with the line number of each row."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import Aliases, count_fields
from reshelf.ingest.limits import MAX_BATCH_CELLS, MAX_BATCH_LINES
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.raw_table import (
    ERROR_COLUMN,
    HEADER_SEARCH_ROWS,
    LINE_COLUMN,
    RawTable,
    add_line_numbers,
    find_header,
)

SEPARATORS = ",;\t|"
CHUNK_CHARACTERS = 32_000_000
MAX_LINE_CHARACTERS = 16_000_000
EXTRA_CELLS_COLUMN = "\0extra_cells"


def read_delimited(stream: TextIO, aliases: Aliases, options: ReadOptions) -> RawTable:
    """Detect the separator and the header from the first lines of `stream`, and return its rows in lazy batches."""
    top_lines = list(islice(_iter_lines(stream), HEADER_SEARCH_ROWS))
    rows_by_separator = {separator: [_split_line(line, separator) for line in top_lines] for separator in SEPARATORS}

    def score_separator(separator: str) -> tuple[int, int]:
        field_count = max(count_fields(row, aliases, options.columns) for row in rows_by_separator[separator])
        return field_count if field_count > 1 else 0, sum(map(len, rows_by_separator[separator]))

    separator = max(SEPARATORS, key=score_separator)
    header_line_count, header = find_header(rows_by_separator[separator], aliases, options)
    batches = _iter_batches("".join(top_lines[header_line_count:]), stream, header_line_count + 1, header, separator)
    return RawTable(batches, "text", is_semicolon_separated=separator == ";")


def read_chunk(stream: TextIO) -> str:
    """Read `CHUNK_CHARACTERS` characters, and the rest of the last line."""
    return stream.read(CHUNK_CHARACTERS) + read_line(stream)


def read_line(stream: TextIO) -> str:
    line = stream.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise InputError(f"a line is longer than {MAX_LINE_CHARACTERS:,} characters")
    return line


def _iter_lines(stream: TextIO) -> Iterator[str]:
    """Yield lines until they total `MAX_LINE_CHARACTERS`."""
    character_count = 0
    while character_count < MAX_LINE_CHARACTERS and (line := read_line(stream)):
        character_count += len(line)
        yield line


def _iter_batches(
    prefix: str, stream: TextIO, line_number: int, header: list[str], separator: str
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `prefix`, the text already read from `line_number` on, and then those of `stream`."""
    schema = dict.fromkeys([*header, EXTRA_CELLS_COLUMN], pl.String)
    has_extra_cells = pl.col(EXTRA_CELLS_COLUMN).str.strip_chars() != ""
    width_error = pl.when(has_extra_cells).then(pl.lit("more cells than the header has columns"))
    text = prefix + read_chunk(stream) or "\n"
    max_lines = min(MAX_BATCH_LINES, MAX_BATCH_CELLS // len(schema))
    remainder = io.StringIO()
    while text:
        # Short lines are padded to the header's width, so a batch's memory depends on its line count.
        if text.count("\n") > max_lines:
            remainder = io.StringIO(text)
            text = "".join(islice(remainder, max_lines))
        rows = _parse_with_polars(text, schema, separator)
        if rows is None:
            next_lines = chain(remainder, _iter_lines(stream))
            rows, line_number = _parse_with_csv_module(text, next_lines, line_number, schema, separator)
        else:
            rows, line_number = add_line_numbers(rows, line_number), line_number + len(rows)
        yield rows.with_columns(width_error.alias(ERROR_COLUMN)).drop(EXTRA_CELLS_COLUMN)
        text = "".join(islice(remainder, max_lines)) or read_chunk(stream)


def _parse_with_polars(text: str, schema: dict[str, type[pl.String]], separator: str) -> pl.DataFrame | None:
    """Parse `text` if it has one row per line and standard quoting, else return None. Much faster than `csv`."""
    has_quotes = '"' in text
    if has_quotes and (f'{separator} "' in text or f'" {separator}' in text or '" \n' in text):
        return None
    try:
        rows = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            schema=schema,
            truncate_ragged_lines=True,
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        return None
    return None if has_quotes and len(rows) != text.count("\n") + (text[-1] != "\n") else rows


def _parse_with_csv_module(
    text: str, next_lines: Iterator[str], first_line: int, schema: dict[str, type[pl.String]], separator: str
) -> tuple[pl.DataFrame, int]:
    """Return the rows and the next line number. A cell still quoted at the end of `text` continues in `next_lines`."""
    lines = io.StringIO(text).readlines()
    reader = csv.reader(chain(lines, next_lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    width = len(schema) - 1
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            if reader.line_num > start + 1 or "expected after" not in str(error):
                raise InputError(
                    f"line {first_line + start}: a quote is never closed, or a cell is too long"
                ) from error
            cells = _split_line(lines[start], separator)
        rows.append([*cells[:width], *[""] * (width - len(cells)), "".join(cells[width:]), first_line + start])
    return pl.DataFrame(rows, {**schema, LINE_COLUMN: pl.Int64}, orient="row"), first_line + reader.line_num


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
