"""Resolution of files, directories, globs and frames to `RawTable`s. A file's format is detected from its content."""

import glob
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import Aliases
from reshelf.events.validation import make_encoding_error
from reshelf.ingest.formats.delimited import read_delimited
from reshelf.ingest.formats.json_lines import get_top_level_keys, iter_json_chunks, read_json
from reshelf.ingest.formats.vendor_schema import VendorSchema
from reshelf.ingest.formats.workbook import read_workbook
from reshelf.ingest.limits import (
    MAX_TYPED_BATCH_CELLS,
    check_column_count,
    get_max_uncompressed_bytes,
    limit_batch_bytes,
    read_limited,
)
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.raw_table import RawTable, add_line_numbers, flatten_structs

BATCH_ROWS = 500_000
NESTED_BATCH_ROWS = 50_000
# The files that are read from a directory. BigQuery and Spark write partition files without a suffix.
SUFFIXES = {"", ".csv", ".tsv", ".tab", ".dat", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx", ".gz"}


@dataclass(frozen=True, eq=False)
class InputSource:
    name: str
    content: Path | pl.LazyFrame

    @property
    def byte_count(self) -> int | None:
        """The size on disk, or None for a frame."""
        return self.content.stat().st_size if isinstance(self.content, Path) else None


def find_sources(inputs: Any, excluded_paths: Sequence[Path] = ()) -> list[InputSource]:
    """Return a source for each file and frame. Directories and globs skip the files at or under `excluded_paths`."""
    if inputs is None:
        return []
    if isinstance(inputs, str | PathLike):
        return [InputSource(str(path), path) for path in _find_files(Path(inputs).expanduser(), excluded_paths)]
    if isinstance(inputs, list | tuple):
        return [source for part in inputs for source in find_sources(part, excluded_paths)]
    return [InputSource("the frame", _to_polars(inputs).lazy())]


@contextmanager
def add_source_to_errors(source: InputSource) -> Iterator[None]:
    """Convert decoding and parsing errors in the block to a one-line `InputError` that starts with `source.name`."""
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "the expected encoding")
        raise InputError(
            f"{source.name}: cannot decode the text as {encoding}: specify the encoding, as in --encoding cp1252"
        ) from error
    except (InputError, pl.exceptions.PolarsError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source.name}: {str(error).splitlines()[0]}") from error


@contextmanager
def open_table(
    source: InputSource, aliases: Aliases, options: ReadOptions, vendors: Sequence[VendorSchema] = ()
) -> Iterator[tuple[RawTable, VendorSchema | None]]:
    """Yield the rows of `source`, and the first of `vendors` that matches its keys, or None."""
    if isinstance(source.content, pl.LazyFrame):
        yield _open_typed_table(source.content.collect().lazy(), vendors, None)
        return
    with source.content.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        prefix = stream.read(4096)
        stream.seek(0)
        max_bytes = get_max_uncompressed_bytes(source.content.stat().st_size)
        if prefix.startswith(b"PAR1"):
            content = source.content if stream is file else read_limited(stream, max_bytes)
            yield _open_typed_table(pl.scan_parquet(content, glob=False), vendors, source.byte_count)
        elif prefix.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            yield read_workbook(read_limited(stream, max_bytes), max_bytes, aliases, options), None
        else:
            encoding = options.encoding or ("utf-16" if prefix.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
            yield _open_text_table(io.TextIOWrapper(stream, encoding), source.content, aliases, options, vendors)


def _find_files(path: Path, excluded_paths: Sequence[Path]) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in SUFFIXES
            and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
        ]
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    excluded = {other.resolve() for other in excluded_paths}
    files = [file for file in files if file.is_file()]
    files = [file for file in files if excluded.isdisjoint([file.resolve(), *file.resolve().parents])]
    if not files:
        raise InputError(f"{path}: {'no data file in this directory' if path.is_dir() else 'no such file'}")
    return sorted(files)


def _to_polars(frame: Any) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    if not hasattr(frame, "reset_index"):
        raise InputError(f"expected a path or a pandas or Polars frame, got {type(frame).__name__}")
    frame = frame.reset_index(drop=all(name is None or name in frame.columns for name in frame.index.names))
    columns = {}
    for name, column in frame.items():
        try:
            columns[str(name)] = pl.from_pandas(column)
        except UnicodeEncodeError as error:
            raise make_encoding_error(f"the frame's column {name!a}", error) from None
        except (TypeError, ValueError, OverflowError):  # An object column may mix numbers and strings.
            columns[str(name)] = pl.from_pandas(column.astype("string"))
    return pl.DataFrame(columns)


def _open_typed_table(
    rows: pl.LazyFrame, vendors: Sequence[VendorSchema], file_bytes: int | None
) -> tuple[RawTable, VendorSchema | None]:
    columns = set(rows.collect_schema())
    check_column_count(len(columns))
    vendor = next((vendor for vendor in vendors if vendor.matches_keys(columns)), None)
    batch_rows = min(NESTED_BATCH_ROWS if vendor else BATCH_ROWS, MAX_TYPED_BATCH_CELLS // max(len(columns), 1))
    offsets = range(0, rows.select(pl.len()).collect().item() or 1, batch_rows)
    rows = rows.select(sorted(columns & vendor.record_schema.keys())) if vendor else rows
    batches = (
        add_line_numbers(flatten_structs(rows.slice(offset, batch_rows).collect()), offset + 1) for offset in offsets
    )
    return RawTable(limit_batch_bytes(batches, file_bytes), "typed"), vendor


def _open_text_table(
    stream: io.TextIOWrapper, path: Path, aliases: Aliases, options: ReadOptions, vendors: Sequence[VendorSchema]
) -> tuple[RawTable, VendorSchema | None]:
    prefix = stream.read(65_536).lstrip()
    stream.seek(0)
    if not prefix:
        raise InputError("the file is empty")
    if prefix[:1000].count("\0") > len(prefix[:1000]) / 10:
        raise InputError("unrecognized binary format; for text, specify the encoding, as in --encoding utf-16-le")
    if not (prefix.startswith("{") or prefix[0] + prefix[1:].lstrip()[:1] == "[{" or "json" in "".join(path.suffixes)):
        return read_delimited(stream, aliases, options), None
    chunks = iter_json_chunks(stream)
    first_chunk = next(chunks, "")
    keys = get_top_level_keys(first_chunk)
    vendor = next((vendor for vendor in vendors if vendor.matches_keys(keys)), None)
    batches = read_json(chain([first_chunk], chunks), vendor.record_schema if vendor else None)
    return RawTable(map(flatten_structs, batches), "json"), vendor
