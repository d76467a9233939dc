"""Normalization of live events to canonical field names and values, by the same rules as for file imports."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from reshelf.errors import InputError
from reshelf.events.aliases import EVENT_COLUMN_ALIASES, EVENT_TYPE_BY_ALIAS, normalize_name
from reshelf.events.coercion import is_missing, to_builtin
from reshelf.events.placeholders import NULL_MARKERS, NULL_WORDS, PLACEHOLDERS_BY_FIELD
from reshelf.events.scalars import parse_number, parse_time
from reshelf.events.schema import LIST_TYPES, REVERSED_TYPES, Event

MAX_NAME_LENGTH = 64
MAX_FIELD_COUNT = 64
NUMERIC_FIELDS = frozenset(
    {"price", "list_price", "quantity", "position", "engine_rank", "engine_score", "shadow_position", "milliseconds"}
)
MISSING_VALUES = frozenset(NULL_MARKERS + NULL_WORDS)
LIVE_FIELDS = (*Event.__struct_fields__, "date", "milliseconds")


def normalize_event(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `fields` with canonical names and values. Unparsable values are left for the schema to reject."""
    if len(fields) > MAX_FIELD_COUNT:
        raise InputError(f"expected at most {MAX_FIELD_COUNT} fields, got {len(fields):,}")
    values: dict[str, Any] = {}
    for name, field in _resolve_names(tuple(fields)):
        if (value := _normalize_value(field, fields[name])) is not None:
            values.setdefault(field, value)
    _resolve_time(values)
    if isinstance(event_type := values.get("type"), str) and len(event_type) <= MAX_NAME_LENGTH:
        values["type"] = EVENT_TYPE_BY_ALIAS.get(normalize_name(event_type), event_type)
        _resolve_signs(values)
        if values.get("position") == 0 and values["type"] not in LIST_TYPES:
            del values["position"]
    return values


@lru_cache(256)
def _resolve_names(names: tuple[Any, ...]) -> list[tuple[str, str]]:
    """Return (name, field) pairs, with each field's preferred name first."""
    matches = []
    for name in names:
        targets = _get_target_fields(name) if isinstance(name, str) and len(name) <= MAX_NAME_LENGTH else ()
        if not targets:
            raise InputError(f"unknown field {str(name)[:MAX_NAME_LENGTH]!a}")
        matches += [(priority, name, field) for priority, field in targets]
    return [(name, field) for _, name, field in sorted(matches)]


@lru_cache(1024)
def _get_target_fields(name: str) -> tuple[tuple[int, str], ...]:
    """Return the (priority, field) pairs that `name` fills. `visitor_id`, for example, fills two fields."""
    if name in LIVE_FIELDS:
        return ((-1, name),)
    key = normalize_name(name)
    exact_matches = [field for field in LIVE_FIELDS if normalize_name(field) == key]
    fields = exact_matches or [field for field in LIVE_FIELDS if key in EVENT_COLUMN_ALIASES.get(field, ())]
    return tuple((0 if exact_matches else EVENT_COLUMN_ALIASES[field].index(key), field) for field in fields)


def _normalize_value(field: str, value: Any) -> Any:
    if type(value) is not str:
        if isinstance(value, (list, dict)):
            raise InputError(f"{field}: expected a single value, got a {type(value).__name__}")
        if field not in NUMERIC_FIELDS and is_missing(value):
            return None
        value = to_builtin(value, field)
    if not isinstance(value, str):
        return str(value) if field == "query" and type(value) is int else value
    text = value.strip()
    if not text or text in PLACEHOLDERS_BY_FIELD.get(field, ()):
        return None
    if field in NUMERIC_FIELDS:
        number = parse_number(text)
        return None if text in MISSING_VALUES else value if number is None else number
    return value


def _resolve_time(values: dict[str, Any]) -> None:
    time, date, milliseconds = values.pop("time", None), values.pop("date", None), values.pop("milliseconds", 0)
    if date is not None and isinstance(time, str) and ":" in time[:3]:
        time = f"{date.date() if isinstance(date, datetime) else date} {time}"
    if (time := date if time is None else time) is None:
        return
    parsed = parse_time(time) if isinstance(time, str) or type(time) in (int, float) else time
    if not isinstance(parsed, datetime):
        raise InputError(f"time: expected ISO 8601, an unambiguous date or an epoch number, got {str(time)[:40]!a}")
    try:
        values["time"] = parsed + timedelta(milliseconds=milliseconds)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"milliseconds: expected an offset to `time`, got {str(milliseconds)[:40]!a}") from None


def _resolve_signs(values: dict[str, Any]) -> None:
    """Reverse a purchase or cart that has a negative quantity, and make a reversal's amounts positive."""
    negative_fields = [
        field for field in ("price", "quantity") if isinstance(values.get(field), int | float) and values[field] < 0
    ]
    if "quantity" in negative_fields:
        values["type"] = REVERSED_TYPES.get(values["type"], values["type"])
    if values["type"] in REVERSED_TYPES.values():
        values.update({field: -values[field] for field in negative_fields})
