"""Conversion of NumPy, pandas, Polars and database values to built-in types."""

import sys
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from itertools import islice
from math import isnan
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from reshelf.errors import InputError
from reshelf.events.placeholders import GROUPING_FIELDS
from reshelf.events.scalars import parse_time

ID_FIELDS = frozenset({"item", "items", "cart", "group", "placement", "pipeline", "arm", "model", *GROUPING_FIELDS})
# pandas uses NaN for a missing value of any type. In an amount, NaN may be a failed computation, so it is an error.
NAN_AS_NULL_FIELDS = ID_FIELDS | {"time", "query", "title", "description", "category", "brand", "color", "in_stock"}
# The nesting levels of a request: the request, its `items`, one item, and that item's fields.
MAX_DEPTH = 4
# No field accepts a longer list or mapping, so a longer one is rejected before its entries are converted.
MAX_COLLECTION_LENGTH = 10_000


def to_builtin(value: Any, field: str = "", depth: int = MAX_DEPTH) -> Any:
    """Convert the `value` of `field` recursively. An unconvertible value is returned for validation to reject."""
    if value is None or not depth:
        return value
    # Only a request's or an item's own `time`. Inline events are normalized when they are parsed.
    if field == "time" and depth == MAX_DEPTH - 1 and type(value) in (str, int, float) and (time := parse_time(value)):
        return time
    if type(value) is int:
        return str(value) if field in ID_FIELDS else value
    if type(value) is float and not isnan(value):
        return _coerce_id(value) if field in ID_FIELDS else value
    if isinstance(value, (str, bytes, bool)):
        return value
    if type(value) is list:
        return [to_builtin(entry, field, depth - 1) for entry in _collect_entries(value, field)]
    if type(value) is dict or isinstance(value, Mapping):
        return {key: to_builtin(entry, key, depth - 1) for key, entry in _collect_entries(value.items(), field)}
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).item()
    elif isinstance(value, Iterable):
        return [to_builtin(entry, field, depth - 1) for entry in _collect_entries(to_rows(value), field)]
    if is_missing(value) and (field in NAN_AS_NULL_FIELDS or not isinstance(value, float)):
        return None
    if isinstance(value, date):
        return datetime.fromisoformat(value.isoformat())
    return _coerce_id(value) if field in ID_FIELDS else value


def _collect_entries(collection: Iterable[Any], field: str) -> list[Any]:
    entries = list(islice(collection, MAX_COLLECTION_LENGTH + 1))
    if len(entries) > MAX_COLLECTION_LENGTH:
        raise InputError(f"{str(field)[:40] or 'fields'}: expected at most {MAX_COLLECTION_LENGTH} entries, got more")
    return entries


def to_rows(rows: Iterable[Any]) -> Iterable[Any]:
    """Convert a data frame to dictionaries without its missing values. Return any other `rows` unchanged."""
    if isinstance(rows, pl.DataFrame):
        records = rows.fill_nan(None).to_dicts()
    elif (pandas := sys.modules.get("pandas")) and isinstance(rows, pandas.DataFrame):
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    else:
        return rows
    return [{key: value for key, value in record.items() if value is not None} for record in records]


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def _coerce_id(value: Any) -> Any:
    # An integer column with a missing value is cast to float, which is exact only below 2**53.
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else value
    return str(value) if isinstance(value, Integral | UUID) and not isinstance(value, bool) else value
