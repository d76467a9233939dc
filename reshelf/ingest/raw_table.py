"""A file or data frame as batches of named columns, before any value is parsed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from reshelf.events.aliases import Aliases, count_fields
from reshelf.ingest.limits import check_column_count
from reshelf.ingest.options import ReadOptions

# Added to each row: its line number, the reason to reject it, and a note for the report. "\0" avoids name collisions.
# Rows of records with the same RECORD_HASH are one event that was delivered more than once.
METADATA_COLUMNS = LINE_COLUMN, ERROR_COLUMN, NOTE_COLUMN, RECORD_HASH = "\0line", "\0error", "\0note", "\0record_hash"
HEADER_SEARCH_ROWS = 100


@dataclass
class RawTable:
    batches: Iterator[pl.DataFrame]
    # "typed" strings are exact, "json" strings need trimming, and "text" also has null markers such as "NA".
    cell_format: Literal["typed", "json", "text"]
    is_semicolon_separated: bool = False


def get_data_columns(batch: pl.DataFrame) -> list[str]:
    return [name for name in batch.columns if name not in METADATA_COLUMNS]


def add_line_numbers(batch: pl.DataFrame, first_line: int) -> pl.DataFrame:
    return batch.with_columns(pl.int_range(first_line, first_line + len(batch), eager=True).alias(LINE_COLUMN))


def flatten_structs(batch: pl.DataFrame) -> pl.DataFrame:
    """Unnest struct fields into columns such as `product.id`."""
    while struct_columns := [name for name, dtype in batch.schema.items() if dtype == pl.Struct]:
        batch = batch.unnest(struct_columns, separator=".")
    return batch


def find_header(rows: Sequence[Sequence[str]], aliases: Aliases, options: ReadOptions) -> tuple[int, list[str]]:
    """Return the number of rows that precede the data, and unique column names. Title rows may precede the header."""
    # For each row: the number of recognized fields, and the number of non-empty cells.
    scores = [(count_fields(row, aliases, options.columns), sum(map(bool, row))) for row in rows]
    header_index = scores.index(max(scores))
    if scores[header_index][0] < 2 and any(str(column).isdecimal() for column in options.columns.values()):
        return 0, [str(number + 1) for number in range(max(map(len, rows)))]
    if scores[header_index][0] == 0 or scores[header_index][1] < max(width for _, width in scores) / 2:
        header_index = max(range(len(rows)), key=lambda index: (scores[index][0] > 1, len(rows[index])))
    check_column_count(len(rows[header_index]))
    header: list[str] = []
    for cell in rows[header_index]:
        name = cell.strip() or f"column {len(header) + 1}"
        while name in header or name == "*" or name[0] + name[-1] == "^$":  # Polars reads "*" and "^...$" as patterns.
            name += "_"
        header.append(name)
    return header_index + 1, header
