"""Limits that keep a small compressed or sparse file from expanding beyond memory."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import polars as pl

from reshelf.errors import InputError

MAX_COLUMNS = 2_000
MAX_BATCH_LINES = 1_000_000
MAX_BATCH_CELLS = 4_000_000
MAX_BATCH_BYTES = 128 * 2**20

# For inputs that are held in memory whole. Real workbooks compress by a factor of about 10 to 20.
MAX_COMPRESSION_RATIO = 100
MIN_BYTE_LIMIT = 64 * 2**20
MAX_BYTE_LIMIT = 2 * 2**30
MIN_ROW_LIMIT = 1_000_000

# Parquet is read in batches, so these bound time and disk space. A log may repeat a long description in every row.
MAX_PARQUET_RATIO = 5_000
MIN_PARQUET_BYTE_LIMIT = 2**30
MAX_TYPED_BATCH_CELLS = 20_000_000


def get_max_uncompressed_bytes(file_bytes: int) -> int:
    return max(MIN_BYTE_LIMIT, file_bytes, min(MAX_COMPRESSION_RATIO * file_bytes, MAX_BYTE_LIMIT))


def read_limited(stream: BinaryIO, max_bytes: int) -> bytes:
    chunks, byte_count = [], 0
    while chunk := stream.read(2**20):
        chunks.append(chunk)
        check_uncompressed_size(byte_count := byte_count + len(chunk), max_bytes)
    return b"".join(chunks)


def check_uncompressed_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise InputError(
            f"the content expands to more than {max_bytes // 2**20:,} MiB, the limit for a file of this size:"
            " convert it to CSV or JSON Lines, or decompress it"
        )


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"expected at most {MAX_COLUMNS:,} columns, got {column_count:,}")


def limit_batch_bytes(batches: Iterable[pl.DataFrame], file_bytes: int | None) -> Iterator[pl.DataFrame]:
    """Yield typed `batches` in slices of about `MAX_BATCH_BYTES`, and raise once their total exceeds the file's limit.

    A dictionary-encoded string is stored once, and is copied for every row when its column is processed.
    """
    total_bytes = 0
    for batch in batches:
        categorical_bytes = (pl.selectors.categorical() | pl.selectors.enum()).cat.len_bytes().cast(pl.Int64).sum()
        byte_count = int(batch.estimated_size()) + sum(column.item() for column in batch.select(categorical_bytes))
        total_bytes += byte_count
        if file_bytes is not None:
            check_uncompressed_size(total_bytes, max(MIN_PARQUET_BYTE_LIMIT, MAX_PARQUET_RATIO * file_bytes))
        slice_count = byte_count // MAX_BATCH_BYTES + 1
        yield from batch.iter_slices(len(batch) // slice_count + 1) if slice_count > 1 else [batch]


def limit_row_count(batches: Iterable[pl.DataFrame], file_bytes: int | None) -> Iterator[pl.DataFrame]:
    """Yield `batches`, and raise once they exceed both `MIN_ROW_LIMIT` rows and one row per byte of the file."""
    row_count = 0
    for batch in batches:
        row_count += len(batch)
        if file_bytes is not None and row_count > (max_rows := max(MIN_ROW_LIMIT, file_bytes)):
            raise InputError(
                f"{file_bytes:,} bytes expand to more than {max_rows:,} rows: decompress or split the file"
            )
        yield batch
