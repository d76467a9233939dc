"""Vectorized validation of imported rows, with the same limits as for live events."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from reshelf.events.schema import MAX_AMOUNT, MAX_ID_LENGTH, MAX_POSITION, MAX_TIME_AHEAD, get_current_micros
from reshelf.ingest.raw_table import ERROR_COLUMN, LINE_COLUMN, get_data_columns

REJECTED_COLUMNS = pl.Schema({"line": pl.Int64(), "reason": pl.String(), "row": pl.String()})


class Constraint(NamedTuple):
    field: str
    is_violated: pl.Expr
    reason: str  # {} is replaced with the cell's value


def build_time_constraints(is_present: pl.Expr) -> Iterator[Constraint]:
    time = pl.col("time")
    yield Constraint("time", is_present & time.is_null(), "{} is not a valid time (see --time-format and --timezone)")
    max_time = get_current_micros() + MAX_TIME_AHEAD
    yield Constraint("time", ~time.is_between(0, max_time), "{} is before 1970 or more than a day in the future")


def build_id_constraints(field: str, *, is_typed: bool) -> Iterator[Constraint]:
    yield build_length_constraint(field, MAX_ID_LENGTH)
    if not is_typed:
        is_rounded = pl.col(field).str.contains(r"^\d[.,]\d+E\+\d\d$")
        yield Constraint(field, is_rounded, "{} was rounded by a spreadsheet; export the column as text")


def build_length_constraint(field: str, max_length: int) -> Constraint:
    is_violated = pl.col(field).str.len_chars() > max_length
    return Constraint(field, is_violated, f"{{}} is longer than {max_length:,} characters")


def build_amount_constraint(field: str) -> Constraint:
    return Constraint(field, ~pl.col(field).is_between(0, MAX_AMOUNT), f"{{}} is not a number from 0 to {MAX_AMOUNT:g}")


def build_position_constraint(field: str) -> Constraint:
    position = pl.col(field)
    is_violated = ~position.is_between(1, MAX_POSITION) | (position % 1 != 0)
    return Constraint(field, is_violated, f"{{}} is not an integer from 1 to {MAX_POSITION:,}")


def validate_rows(
    rows: pl.DataFrame, constraints: list[Constraint], batch: pl.DataFrame, cells: Mapping[str, pl.Series]
) -> tuple[pl.Series, pl.DataFrame]:
    """Return the mask of valid `rows`, and the rejected rows as `REJECTED_COLUMNS`, each with its first violation.

    `batch` and `cells` hold the unparsed values, by column and by field. Empty rows are neither valid nor rejected.
    """
    read_errors = (
        batch[ERROR_COLUMN]
        if ERROR_COLUMN in batch.columns
        else pl.repeat(None, len(batch), dtype=pl.String, eager=True)
    )
    violations = [constraint.is_violated for constraint in constraints]
    is_invalid = rows.select(pl.any_horizontal(violations)).to_series().fill_null(False)
    is_invalid |= read_errors.is_not_null()
    if not is_invalid.any():
        return ~is_invalid, pl.DataFrame(schema=REJECTED_COLUMNS)
    has_value = (
        pl.col(name).str.strip_chars() != "" if batch.schema[name] == pl.String else pl.col(name).is_not_null()
        for name in get_data_columns(batch)
    )
    is_non_empty = batch.select(pl.any_horizontal(*has_value, read_errors.is_not_null())).to_series().fill_null(False)
    if not (is_rejected := is_invalid & is_non_empty).any():
        return ~is_invalid, pl.DataFrame(schema=REJECTED_COLUMNS)
    first_violation = pl.coalesce(pl.when(is_violated).then(index) for index, is_violated in enumerate(violations))
    violation_indices = rows.select(first_violation).to_series().filter(is_rejected)
    reasons = (
        pl.when(violation_indices == index).then(_format_reason(constraints[index], cells, is_rejected))
        for index in violation_indices.drop_nulls().unique()
    )
    rejected = batch.filter(is_rejected)
    return ~is_invalid, rejected.select(get_data_columns(batch)).select(
        line=rejected[LINE_COLUMN],
        reason=pl.coalesce(read_errors.filter(is_rejected), *reasons),
        row=pl.struct(pl.exclude(pl.Binary)).struct.json_encode(),
    )


def _format_reason(constraint: Constraint, cells: Mapping[str, pl.Series], is_rejected: pl.Series) -> pl.Expr:
    if "{}" not in constraint.reason:
        return pl.lit(f"{constraint.field}: {constraint.reason}")
    cell = cells[constraint.field].filter(is_rejected)
    cell = cell.cast(pl.List(pl.String)).list.join(", ") if cell.dtype == pl.List else cell.cast(pl.String)
    excerpt = cell.fill_null("").str.head(40).str.replace_all(r"\p{Cc}", " ")
    return pl.format(f"{constraint.field}: " + constraint.reason.replace("{}", "'{}'"), pl.lit(excerpt))
