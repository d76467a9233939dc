"""JSON Lines, or one JSON array. Every value is read as a string, so that numeric conversion never alters an id."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, TextIO

import polars as pl

from reshelf.errors import InputError
from reshelf.ingest.formats import delimited
from reshelf.ingest.formats.delimited import MAX_LINE_CHARACTERS, read_chunk
from reshelf.ingest.limits import MAX_BATCH_CELLS, MAX_BATCH_LINES, check_column_count
from reshelf.ingest.raw_table import ERROR_COLUMN, LINE_COLUMN, add_line_numbers

MAX_NESTING = 100
MAX_RECORD_VALUES = 200_000
OVERSIZED_RECORD_REASON = f"a JSON record with more than {MAX_RECORD_VALUES:,} values"
# A single JSON object, such as a search response, is parsed whole.
MAX_DOCUMENT_CHARACTERS = 64_000_000
MAX_DOCUMENT_VALUES = 4_000_000
READ_CHARACTERS = 2**20
ARRAY_BATCH_LINES = 200_000
# A number such as 1.10 or 36638696.4029295753, which may be an id, and which conversion to float would alter.
LOSSY_FLOAT_PATTERN = r'(\w"\s*:\s*)(\d+\.(?:\d*[1-9]0+|\d{8,}))(\s*[,}])'
KEY_PATTERN = r'"(?:[^"\\]|\\u)*"\s*:'

_WHITESPACE = re.compile(r"\s*")
_DELIMITER = re.compile(r"\s*([,\]])")
_DECODER = json.JSONDecoder(
    parse_float=lambda number: number.removesuffix(".0"),
    parse_constant=lambda name: None if name == "NaN" else name,
)


def iter_json_chunks(stream: TextIO) -> Iterator[str]:
    """Yield chunks of complete JSON lines. Each element of an array, or hit of a search response, becomes one line."""
    text = stream.read(min(READ_CHARACTERS, delimited.CHUNK_CHARACTERS))
    if text.lstrip().startswith("["):
        yield from _join_lines(_iter_array_lines(text.lstrip()[1:], stream))
        return
    text += read_chunk(stream)
    first_line, _, remainder = text.lstrip().partition("\n")
    if first_line.strip() == "{" or ('"hits"' in first_line and not remainder.strip()):
        yield from _join_lines(map(json.dumps, _parse_document(text + stream.read(MAX_DOCUMENT_CHARACTERS))))
        return
    while text:
        yield text
        text = read_chunk(stream)


def _parse_document(text: str) -> list[Any]:
    """Return the records of one JSON object: a search response, a Segment batch or a single record."""
    if len(text) > MAX_DOCUMENT_CHARACTERS or _estimate_value_count(text) > MAX_DOCUMENT_VALUES:
        raise InputError(
            f"the JSON object exceeds {MAX_DOCUMENT_CHARACTERS:,} characters or {MAX_DOCUMENT_VALUES:,} values:"
            " convert it to JSON Lines or a JSON array"
        )
    try:
        records = _parse_json(text)
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None
    if isinstance(records, dict):
        hits = records.get("hits")
        records = hits.get("hits", []) if isinstance(hits, dict) else records.get("batch", [records])
    return records if isinstance(records, list) else [records]


def _iter_array_lines(buffer: str, stream: TextIO) -> Iterator[str]:
    """Yield each element of an array as a JSON line. `buffer` holds the text that follows the opening bracket."""
    index, element_count = 0, 0
    while True:
        index = _WHITESPACE.match(buffer, index).end()  # type: ignore[union-attr]
        if element_count == 0 and buffer.startswith("]", index):
            index += 1
            break
        try:
            element, end = _DECODER.raw_decode(buffer, index)
            if (delimiter := _DELIMITER.match(buffer, end)) is None:
                raise ValueError("expected ',' or ']'")
            line = json.dumps(element)
        except (ValueError, RecursionError) as error:
            buffer, index = buffer[index:], 0
            if len(buffer) > MAX_LINE_CHARACTERS or _is_oversized(buffer):
                raise InputError(
                    f"array element {element_count + 1} is not valid JSON, or exceeds {MAX_LINE_CHARACTERS:,}"
                    f" characters or {MAX_RECORD_VALUES:,} values"
                ) from None
            # The element may be incomplete. Doubling the buffer keeps the repeated decoding linear.
            if isinstance(error, RecursionError) or not (chunk := stream.read(max(READ_CHARACTERS, len(buffer)))):
                reason = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
                raise InputError(f"not valid JSON: array element {element_count + 1}: {reason}") from None
            buffer += chunk
            continue
        yield line
        index, element_count = delimiter.end(), element_count + 1
        if delimiter[1] == "]":
            break
    if any(map(str.strip, chain([buffer[index:]], iter(lambda: stream.read(READ_CHARACTERS), "")))):
        raise InputError("not valid JSON: text follows the array's closing bracket")


def _join_lines(lines: Iterator[str]) -> Iterator[str]:
    batch, character_count = [], 0
    for line in lines:
        batch.append(line)
        character_count += len(line)
        if character_count >= delimited.CHUNK_CHARACTERS or len(batch) >= ARRAY_BATCH_LINES:
            yield "\n".join(batch)
            batch, character_count = [], 0
    if batch:
        yield "\n".join(batch)


def _estimate_value_count(text: str) -> int:
    """Return an upper bound of the number of JSON values in `text`, without parsing it."""
    return text.count(",") + text.count("{") + text.count("[")


def _split_chunk(text: str) -> Iterator[str]:
    """Split at line ends, so that no part has more than `MAX_BATCH_LINES` lines or objects, unless one line does."""
    middle = max(text.rfind("\n", 0, len(text) // 2), 0) or text.find("\n", len(text) // 2, -1)
    if middle < 0 or max(text.count("\n"), text.count("{")) <= MAX_BATCH_LINES:
        yield text
    else:
        yield from _split_chunk(text[: middle + 1])
        yield from _split_chunk(text[middle + 1 :])


def get_top_level_keys(text: str) -> set[str]:
    """Return the keys of the first 1,000 records in `text`, including the keys under `_source`."""
    records = [_parse_record(line) or {} for line in text[:1_000_000].split("\n")[:1000]]
    records += [record["_source"] for record in records if isinstance(record.get("_source"), dict)]
    return {key for record in records for key in record}


def read_json(chunks: Iterator[str], record_schema: dict[str, Any] | None) -> Iterator[pl.DataFrame]:
    """Yield batches of records in `record_schema`. If that is None, a batch has a column for every key read so far."""
    first_line = 1
    schema = dict(record_schema or {})
    for text in chain.from_iterable(map(_split_chunk, chunks)):
        lines = add_line_numbers(pl.read_lines(text.encode(), name="text"), first_line)
        first_line += len(lines)
        non_blank_lines = lines.filter(pl.col("text").str.contains(r"\S"))
        yield from _decode_lines(non_blank_lines, schema, infer_schema=record_schema is None)


class _TooManyCellsError(Exception):
    """The line count times the column count exceeds `MAX_BATCH_CELLS`."""


def _decode_lines(lines: pl.DataFrame, schema: dict[str, Any], infer_schema: bool) -> Iterator[pl.DataFrame]:
    rows = None
    try:
        if lines["text"].str.contains(r"^\s*\{").all() and not _has_unsafe_line(lines["text"]):
            with suppress(pl.exceptions.PolarsError):
                quoted_lines = lines["text"].str.replace_all(LOSSY_FLOAT_PATTERN, '${1}"${2}"${3}')
                rows = _decode_batch(quoted_lines, schema, infer_schema)
        if rows is None:
            rows = _decode_line_by_line(lines["text"], schema, infer_schema)
    except _TooManyCellsError:
        pass
    if rows is not None:
        yield rows.with_columns(lines[LINE_COLUMN])
        return
    for part in lines.iter_slices(MAX_BATCH_CELLS // _count_columns(schema)):
        yield from _decode_lines(part, schema, infer_schema=False)


def _decode_batch(lines: pl.Series, schema: dict[str, Any], infer_schema: bool) -> pl.DataFrame:
    data = lines.str.join("\n").item().encode()
    if infer_schema and data:
        # Schema inference takes time quadratic in the number of distinct keys, so they are counted first.
        check_column_count(lines.str.extract_all(KEY_PATTERN).explode(empty_as_null=False).n_unique())
        inferred = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
        schema |= {
            key: _to_string_dtype(dtype) for key, dtype in inferred.items() if dtype != pl.Null or key not in schema
        }
    if not schema:
        raise InputError("no line contains a JSON object with fields")
    check_column_count(column_count := _count_columns(schema))
    if len(lines) * column_count > MAX_BATCH_CELLS:
        raise _TooManyCellsError
    return pl.read_ndjson(data, schema=schema, ignore_errors=True) if data else pl.DataFrame(schema=schema)


def _count_columns(schema: Mapping[str, Any]) -> int:
    return sum(_count_columns(dtype.to_schema()) if isinstance(dtype, pl.Struct) else 1 for dtype in schema.values())


def _decode_line_by_line(lines: pl.Series, schema: dict[str, Any], infer_schema: bool) -> pl.DataFrame:
    """Decode `lines`, setting `ERROR_COLUMN` on the invalid ones. Polars alone fails the whole batch for one."""
    texts = []
    errors: list[str | None] = []
    keys: dict[str, Any] = {}
    for line in lines:
        record = _parse_record(line)
        texts.append(json.dumps(record or {}))
        if record is None:
            errors.append(OVERSIZED_RECORD_REASON if _is_oversized(line) else "not a JSON object")
        else:
            errors.append(None)
        keys.update(dict.fromkeys(record or (), pl.String()))
    valid_lines = pl.Series(texts, dtype=pl.String)
    try:
        rows = _decode_batch(valid_lines, schema, infer_schema)
    except pl.exceptions.PolarsError:  # A key has an object in one record and a list in another.
        schema |= {key: dtype for key, dtype in keys.items() if key not in schema}
        rows = _decode_batch(valid_lines, schema, infer_schema=False)
    return rows.with_columns(pl.Series(ERROR_COLUMN, errors, pl.String))


def _is_oversized(line: str) -> bool:
    return len(line) > MAX_RECORD_VALUES and _estimate_value_count(line) > MAX_RECORD_VALUES


def _has_unsafe_line(lines: pl.Series) -> bool:
    """Return whether a line is oversized, or may be nested deeply enough to overflow Polars' recursive decoder."""
    long_lines = lines.filter(lines.str.len_bytes() > MAX_NESTING)
    bracket_counts = long_lines.str.count_matches("{", literal=True) + long_lines.str.count_matches("[", literal=True)
    bracket_heavy_lines = long_lines.filter(bracket_counts > 500)
    huge_lines = long_lines.filter(long_lines.str.len_bytes() > MAX_RECORD_VALUES)
    return any(map(_is_oversized, huge_lines)) or any(_parse_record(line) is None for line in bracket_heavy_lines)


def _to_string_dtype(dtype: Any) -> pl.DataType:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct({field.name: _to_string_dtype(field.dtype) for field in dtype.fields})
    return pl.List(pl.String) if dtype == pl.List else pl.String()


def _parse_json(text: str) -> Any:
    try:
        parsed = _DECODER.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    level = [parsed]
    for _ in range(MAX_NESTING):
        groups = (part.values() if isinstance(part, dict) else part for part in level if isinstance(part, dict | list))
        if not (level := [value for group in groups for value in group]):
            return parsed
    raise ValueError("nested too deeply")


def _parse_record(line: str) -> dict[str, Any] | None:
    if _is_oversized(line):
        return None
    try:
        record = _parse_json(line.strip().removesuffix(","))
    except ValueError:
        return None
    return record if isinstance(record, dict) else None
