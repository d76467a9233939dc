"""Reads a request body within the size, nesting and time limits, and decodes it."""

import asyncio
import json
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

import msgspec
import numpy as np
from starlette.exceptions import HTTPException
from starlette.types import Receive

from reshelf.errors import InputError
from reshelf.events.validation import Rejection, convert_fields, parse_each

T = TypeVar("T")

MAX_BODY_BYTES = 8 * 2**20
MAX_BATCH_LENGTH = 10_000
MAX_NESTING = 64
# Parsing holds the GIL, and its time and memory depend on the number of values more than on the number of bytes.
MAX_BATCH_VALUES = 1_000_000  # of a batch of events or items, which is parsed in a thread
MAX_REQUEST_VALUES = 250_000  # of any other body, which is parsed on the event loop
READ_TIMEOUT_SECONDS = 10

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_SEPARATORS = bytes(set(range(256)) - set(b'[{,"'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

_pending_reads: dict[asyncio.Timeout, float] = {}  # the start time of each pending chunk read


async def enforce_read_timeouts() -> None:
    """Expire stalled reads. One task polls for all requests, because a timer for each costs 5% of a ranking."""
    while True:
        await asyncio.sleep(READ_TIMEOUT_SECONDS / 20)
        for timeout, start in list(_pending_reads.items()):
            if monotonic() - start > READ_TIMEOUT_SECONDS:
                del _pending_reads[timeout]
                timeout.reschedule(0)


async def read_body(receive: Receive, content_length: int, max_values: int) -> bytes:
    chunks, length, has_more = [], 0, True
    while has_more and max(length, content_length) <= MAX_BODY_BYTES:
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                _pending_reads[timeout] = monotonic()
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"the body timed out: no data arrived for {READ_TIMEOUT_SECONDS} s") from None
        finally:
            _pending_reads.pop(timeout, None)
        if message["type"] != "http.request":
            raise InputError("the connection closed before the body ended")
        chunks.append(message["body"])
        length += len(chunks[-1])
        # Once `content_length` bytes have arrived, skip the final `receive`: it is a round trip to the server's thread.
        has_more = message.get("more_body", False) and not 0 < content_length == length
    return enforce_body_limits(b"".join(chunks), content_length, max_values)


def enforce_body_limits(body: bytes, content_length: int = 0, max_values: int = MAX_REQUEST_VALUES) -> bytes:
    if max(len(body), content_length) > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    if is_nested_too_deeply(body):
        raise InputError(f"the body is nested deeper than {MAX_NESTING} levels")
    _check_value_count(body, max_values)
    return body


def _check_value_count(body: bytes, max_values: int) -> None:
    """Reject a body with more than `max_values` list elements and object members, without parsing it."""
    if len(body) > max_values and (value_count := len(_extract_structure(body, None, _NOT_SEPARATORS))) > max_values:
        raise HTTPException(413, f"expected at most {max_values:,} JSON values in the body, got {value_count:,}")


def _extract_structure(body: bytes, table: bytes | None, ignored: bytes) -> bytes:
    """Return the bytes outside JSON strings, without those in `ignored` and translated by `table`."""
    structure = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(table, ignored).replace(b'""', b"")
    byte_values = np.frombuffer(structure, np.uint8)
    is_quote = byte_values == ord('"')
    return byte_values[~(np.logical_xor.accumulate(is_quote) | is_quote)].tobytes()


def is_nested_too_deeply(body: bytes) -> bool:
    if body.count(b"[") + body.count(b"{") <= MAX_NESTING:
        return False
    outside_strings = _extract_structure(body, _DEPTH_STEPS, _NOT_STRUCTURE)
    return np.frombuffer(outside_strings, np.int8).cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING


def decode_body(body: bytes, request_type: type[T]) -> T:
    """Decode `body` as `request_type`, with the same coercions and error messages as the Python API."""
    try:
        return msgspec.json.decode(body, type=request_type)
    except (msgspec.DecodeError, UnicodeError):
        return convert_fields(_require_unicode(_parse_json(body)), request_type)


def decode_batch(body: bytes, parse: Callable[[Any], T]) -> tuple[list[T], list[Rejection]]:
    rows = _parse_json(body)
    if isinstance(rows, list) and len(rows) > MAX_BATCH_LENGTH:
        raise HTTPException(413, f"expected at most {MAX_BATCH_LENGTH:,} entries in a batch, got {len(rows):,}")
    return parse_each(rows, lambda row: parse(_require_unicode(row)))


def _parse_json(body: bytes) -> Any:
    # Unlike msgspec, `json` accepts NaN and unpaired surrogates, so only the entry that contains one is rejected.
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None


def _require_unicode(value: T) -> T:
    try:
        msgspec.json.encode(value)
    except UnicodeError:
        raise InputError("a string contains an unpaired surrogate, which is not valid Unicode") from None
    return value
