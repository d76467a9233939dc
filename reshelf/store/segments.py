"""Immutable Parquet files with the log's older records. A file is part of the log only if the manifest lists it."""

import io
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from reshelf.errors import StoreError
from reshelf.events.schema import EVENT_COLUMNS
from reshelf.store.blob_store import BlobStore
from reshelf.store.records import Record, Segment

SEGMENT_DIRECTORY = "segments"
BUNDLE_COLUMNS = pl.Schema({"offset": pl.Int64(), "kind": pl.String(), "recorded": pl.Int64(), "body": pl.Binary()})

# This many bytes of catalog updates take as long to replay as one event.
BYTES_PER_EVENT = 16
# A process that lags slightly reads only a segment's last row group.
ROWS_PER_GROUP = 65_536
ROWS_PER_BATCH = 4 * ROWS_PER_GROUP


class MissingSegmentError(StoreError):
    """A segment file is missing. This is expected if the manifest has changed since it was read."""


class MappedSegment(NamedTuple):
    """A segment's content. It holds no file descriptor, and stays readable after the file is deleted."""

    record: Record
    content: memoryview

    def read_after(self, offset: int) -> pl.DataFrame:
        with _translate_errors(self.record.body.name):
            return self._scan_columns(None).filter(pl.col("offset") > offset).collect()

    def iter_batches(self, columns: list[str] | None) -> Iterator[pl.DataFrame]:
        with _translate_errors(self.record.body.name):
            rows = self._scan_columns(columns)
            # Only for a file of events does `weight` equal the row count.
            if self.record.kind == "bundle" or self.record.body.weight <= ROWS_PER_BATCH:
                yield rows.collect()
            else:
                for start in range(0, self.record.body.weight, ROWS_PER_BATCH):
                    yield rows.slice(start, ROWS_PER_BATCH).collect()

    def _scan_columns(self, columns: list[str] | None) -> pl.LazyFrame:
        rows = pl.scan_parquet(self.content.tobytes())
        stored, defaults = rows.collect_schema(), {"offset": self.record.offset}
        schema = _get_schema(self.record.kind)
        names = columns or schema.names()
        return rows.with_columns(
            (pl.col(name) if name in stored else pl.lit(defaults.get(name))).cast(schema[name]).alias(name)
            for name in names
        ).select(names)


def scan_mapped(kind: str, segments: Sequence[MappedSegment]) -> pl.LazyFrame:
    """Concatenate segments of one kind lazily. A query copies one file at a time into memory."""

    def iter_batches(
        columns: list[str] | None, predicate: pl.Expr | None, max_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for segment in segments:
            for batch in segment.iter_batches(columns):
                if max_rows is not None:
                    batch, max_rows = batch.head(max_rows), max(max_rows - len(batch), 0)
                yield batch if predicate is None else batch.filter(predicate)
                if max_rows == 0:
                    return

    schema = _get_schema(kind)
    return register_io_source(iter_batches, schema=schema) if segments else pl.LazyFrame(schema=schema)


class SegmentStore:
    def __init__(self, blob_store: BlobStore) -> None:
        self._blob_store = blob_store
        self._id_hashes: dict[str, np.ndarray] = {}

    def write(self, kind: str, rows: pl.DataFrame) -> Segment:
        rows = rows.select(column.name for column in rows if column.null_count() < len(column))
        segment = Segment(f"{uuid.uuid4().hex}.parquet", len(rows), has_ids="id" in rows)
        if "offset" in rows:
            segment.first = rows["offset"][0]
        if kind == "segment":
            segment.oldest = rows.select(pl.col("time").min().dt.epoch("us")).item()
            rows = rows.with_columns(pl.col("type").cast(pl.String))
        else:
            segment.weight = int(rows["body"].bin.size().sum()) // BYTES_PER_EVENT + 1
        content = io.BytesIO()
        rows.write_parquet(content, compression="lz4", row_group_size=ROWS_PER_GROUP)
        self._blob_store.write(f"{SEGMENT_DIRECTORY}/{segment.name}", content.getbuffer())
        return segment

    def map_segment(self, record: Record) -> MappedSegment:
        return MappedSegment(record, self._map_file(record.body.name))

    def scan(self, record: Record) -> pl.LazyFrame:
        """Scan all columns of the record's kind, and `offset`. The result stays valid if the file is deleted."""
        return scan_mapped(record.kind, [self.map_segment(record)])

    def read_offsets(self, name: str) -> list[int]:
        """Return the distinct offsets stored in a file. An import's file stores none."""
        with _translate_errors(name):
            rows = pl.scan_parquet(self._map_file(name).tobytes())
            if "offset" not in rows.collect_schema():
                return []
            return rows.select(pl.col("offset").unique()).collect().to_series().to_list()

    def read_unlisted(self, name: str) -> tuple[str, pl.DataFrame]:
        """Return the kind and the stored columns of a file that has no manifest row."""
        with _translate_errors(name):
            rows = pl.read_parquet(self._map_file(name).tobytes())
        return "bundle" if "body" in rows else "segment", rows

    def find_known_ids(self, records: Sequence[Record], ids: Sequence[str]) -> set[str]:
        """Return the subset of the event ids `ids` that occurs in the segments `records`."""
        if not records or not ids:
            return set()
        cached = self._id_hashes
        self._id_hashes = hashes_by_name = {
            record.body.name: cached[record.body.name] if record.body.name in cached else self._hash_ids(record)
            for record in records
        }
        requested_hashes = pl.Series(ids, dtype=pl.String).hash().to_numpy()
        is_known = np.zeros(len(ids), bool)
        for hashes in hashes_by_name.values():
            is_known |= hashes.take(hashes.searchsorted(requested_hashes), mode="clip") == requested_hashes
        return {ids[index] for index in np.flatnonzero(is_known).tolist()}

    def _map_file(self, name: str) -> memoryview:
        path = f"{SEGMENT_DIRECTORY}/{name}"
        try:
            content = self._blob_store.map_file(path)
        except FileNotFoundError:
            raise MissingSegmentError(f"{self._blob_store} lacks {path}, which is part of the log") from None
        except OSError as error:
            raise StoreError(f"cannot read {path} in {self._blob_store}: {error}") from error
        if content[-4:] != b"PAR1":
            raise StoreError(f"cannot read {path} in {self._blob_store}: it has no Parquet footer")
        return content

    def _hash_ids(self, record: Record) -> np.ndarray:
        # Polars' hashes differ between its versions, so they stay in memory.
        return self.scan(record).select(pl.col("id").drop_nulls().hash().sort()).collect().to_series().to_numpy()


def _get_schema(kind: str) -> pl.Schema:
    return pl.Schema({**EVENT_COLUMNS, "offset": pl.Int64()}) if kind == "segment" else BUNDLE_COLUMNS


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise StoreError(f"cannot read {SEGMENT_DIRECTORY}/{name}: {error}") from error
