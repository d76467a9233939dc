"""Parsing and validation of the events and items in API calls."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from reshelf.errors import InputError
from reshelf.events.coercion import MAX_COLLECTION_LENGTH, MAX_DEPTH, is_missing, to_builtin, to_rows
from reshelf.events.normalization import normalize_event
from reshelf.events.placeholders import MISSING_VISITOR_REASON, PLACEHOLDERS_BY_FIELD, VISITOR_FIELDS
from reshelf.events.schema import (
    EVENT_TYPES,
    MAX_ATTRIBUTES,
    MAX_TIME_AHEAD,
    ORDER_TYPES,
    TYPE_CODES,
    Event,
    Item,
    ReportedEvent,
    build_line_id,
    get_current_micros,
    to_datetime,
    to_micros,
)

T = TypeVar("T")

ITEM_FIELDS = frozenset(Item.__struct_fields__) - {"attributes"}

_encoder = msgspec.json.Encoder(enc_hook=lambda value: str.__str__(value) if isinstance(value, str) else None)


class Rejection(msgspec.Struct):
    """An invalid entry of a batch.

    Attributes:
        index: Its index in the batch, from 0.
        reason: The invalid field, and what was expected.
    """

    index: int
    reason: str


def parse_event(fields: Any, *, inline: bool = False) -> Event:
    """Return a valid event. Inline events need no visitor and get no default time."""
    event = _parse_event_fields(fields, inline=inline)
    if event.time is None and not inline:
        event.time = to_datetime(get_current_micros())
    return event


def _parse_event_fields(fields: Any, *, inline: bool = False) -> Event:
    """Return a valid event whose `time` may be None."""
    try:
        event = _require_utf8(msgspec.convert(fields, Event))
    except (msgspec.ValidationError, UnicodeEncodeError, TypeError):
        event = None
    if event is None or not _is_canonical(event):
        event = convert_fields(normalize_event(fields) if isinstance(fields, Mapping) else fields, Event)
        require_one_of("type", event.type, EVENT_TYPES)
    if event.item is None and event.type != "search":
        raise InputError(f"item: required for an event of type {event.type!r}")
    if event.user is None and event.session is None and event.anonymous_id is None and not inline:
        if event.order is None:
            raise InputError(f"{', '.join(VISITOR_FIELDS)}: {MISSING_VISITOR_REASON}")
        event.session = event.order
    if event.time is not None:
        event.time = validate_timestamp(event.time)
    return event if event.pipeline is None else ReportedEvent(*msgspec.structs.astuple(event))


def _is_canonical(event: Event) -> bool:
    """Return whether `normalize_event` would leave the event unchanged."""
    if event.type not in TYPE_CODES or event.query == "":
        return False
    for field, placeholders in PLACEHOLDERS_BY_FIELD.items():
        if (text := getattr(event, field)) is not None and text.strip() in placeholders:
            return False
    return not ((event.item and event.item.isspace()) or (event.query and event.query.isspace()))


def create_batch_parser() -> Callable[[Any], Event]:
    """Return a `parse_event` for one batch, which also relates the lines of one order or tracker event."""
    default_times: dict[str, datetime] = {}
    first_items: dict[tuple[str, datetime | None], str | None] = {}

    def parse_batch_event(fields: Any) -> Event:
        event = _parse_event_fields(fields)
        has_tracker_id = event.id is not None and "id" not in fields and "id" not in map(str.lower, fields)
        key = (event.order or event.id) if event.type in ORDER_TYPES else event.id if has_tracker_id else None
        if event.time is None:
            # Lines share the first line's default time: differing times would mark them as a reloaded page.
            time = to_datetime(get_current_micros())
            event.time = time if key is None else default_times.setdefault(key, time)
        if key is None:
            return event
        is_tracker_line = event.type not in ORDER_TYPES and event.item is not None
        if is_tracker_line and first_items.setdefault((key, event.time), event.item) != event.item:
            event.id = build_line_id(key, str(event.item))
        return event

    return parse_batch_event


def parse_item(fields: Any) -> Item:
    """Return a valid item. Fields that are not in `ITEM_FIELDS` become its attributes."""
    if isinstance(fields, Mapping):
        if len(fields) > MAX_COLLECTION_LENGTH:
            raise InputError(f"attributes: expected at most {MAX_ATTRIBUTES}, got {len(fields):,} fields")
        attributes = {name: value for name, value in fields.items() if not (name in ITEM_FIELDS or is_missing(value))}
        for name, value in attributes.items():
            if isinstance(value, list) and all(isinstance(entry, str | int | float) for entry in value):
                attributes[name] = ", ".join(map(str, value))
            elif isinstance(value, list | Mapping):
                raise InputError(f"{str(name)[:40]}: expected a scalar or a list of scalars, got a nested value")
        item_fields = {name: value for name, value in fields.items() if name in ITEM_FIELDS}
        fields = item_fields | {"attributes": {name: str(value) for name, value in attributes.items()}}
    item = convert_fields(fields, Item)
    if item.time is not None:
        item.time = validate_timestamp(item.time)
    return item


def parse_each(rows: Iterable[Any], parse: Callable[[Any], T]) -> tuple[list[T], list[Rejection]]:
    """Return the parsed `rows`, and a rejection for each one on which `parse` raises `InputError`."""
    if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"expected a list, got {type(rows).__name__}")
    parsed, rejections = [], []
    for index, row in enumerate(to_rows(rows)):
        try:
            parsed.append(parse(row))
        except InputError as error:
            rejections.append(Rejection(index, str(error)))
    return parsed, rejections


def convert_fields(fields: Any, target_type: type[T]) -> T:
    """Convert `fields` to `target_type`, or raise an `InputError` that names the invalid field."""
    try:
        return _require_utf8(msgspec.convert(fields, target_type))
    except (msgspec.ValidationError, UnicodeEncodeError, TypeError):  # TypeError: a Polars series, read as a mapping.
        fields = to_builtin(fields)  # The slow path: most callers send exact types.
    try:
        return _require_utf8(msgspec.convert(fields, target_type, strict=False))
    except msgspec.ValidationError as error:
        message, _, path = str(error).rpartition(" - at `$.")
        raise InputError(f"{path.rstrip('`')[:200]}: {message[:200]}" if message else str(error)[:200]) from None
    except UnicodeEncodeError as error:
        raise make_encoding_error(_find_path(error.object, fields).lstrip(".") or "field name", error) from None


def make_encoding_error(path: str, error: UnicodeEncodeError) -> InputError:
    return InputError(f"{path}: {error.object[:40]!a} is not valid Unicode: it contains an unpaired surrogate")


def _require_utf8(value: T) -> T:
    """Return `value`, or raise `UnicodeEncodeError` if it has an unpaired surrogate. Encoding is the fastest check."""
    try:  # noqa: SIM105 - `suppress` would take longer than the check.
        _encoder.encode(value)
    except (TypeError, RecursionError):
        pass  # Inline events are still untyped. Each is checked again when it is parsed.
    return value


def _find_path(text: str, value: Any, depth: int = 2 * MAX_DEPTH) -> str:
    """Return the path of `text` within the nested `value`, such as `.items[1].item`, or "" if it is absent."""
    entries = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, entry in entries if depth else ():
        if (subpath := _find_path(text, entry, depth - 1)) or (isinstance(entry, str) and entry == text):
            return (f".{key!s:.40}" if isinstance(value, dict) else f"[{key}]") + subpath
    return ""


def require_one_of(field: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := tuple(choices)):
        raise InputError(f"{field}: {str(value)[:40]!r} is not one of {', '.join(choices)}")


def validate_timestamp(time: datetime) -> datetime:
    """Return `time` in UTC. Raise `InputError` if it is before 1970 or more than `MAX_TIME_AHEAD` in the future."""
    micros = to_micros(time)
    if not 0 <= micros <= get_current_micros() + MAX_TIME_AHEAD:
        raise InputError(f"time: expected a time between 1970 and one day from now, got {time.isoformat()}")
    return to_datetime(micros)
