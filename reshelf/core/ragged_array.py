"""Many short, growable rows of records in one array. Each row is sorted by its records' `sort_key`."""

from typing import NamedTuple

import numpy as np

from reshelf.core.jit import Longs, Record, Records, kernel, kernel_helper

# `distinct` is a counter that the caller maintains. Storing it in the span avoids a second cache miss.
SPAN_DTYPE = np.dtype([("start", "i8"), ("length", "i2"), ("capacity", "i2"), ("distinct", "i4")])

# Free records at the end of the pool: more than the longest row needs when it is relocated to the end.
MIN_FREE_RECORDS = 4_096


class RaggedArray(NamedTuple):
    spans: Records  # each row's range in `pool`
    pool: Records
    used: Longs  # shape (1,): the start of the free space at the end of `pool`

    @classmethod
    def from_dtype(cls, dtype: np.dtype) -> "RaggedArray":
        return cls(np.zeros(0, SPAN_DTYPE), np.zeros(0, dtype), np.zeros(1, np.int64))

    def get_row(self, index: int) -> Records:
        start, length, *_ = self.spans[index].item()
        return self.pool[start : start + length]

    def reserve(self, row_count: int) -> "RaggedArray":
        """Return this array or a copy, with at least `row_count` rows and capacity for one more record."""
        spans = ensure_capacity(self.spans, row_count)
        if len(self.pool) - self.used[0] >= MIN_FREE_RECORDS:
            return self if spans is self.spans else self._replace(spans=spans)
        return self._replace(spans=spans)._reallocate_pool()

    def _reallocate_pool(self) -> "RaggedArray":
        """Return a copy without the gaps that relocated rows have left, and with spare capacity."""
        pool_size = int(self.spans["capacity"].sum() * 1.5) + len(self.spans) + 4 * MIN_FREE_RECORDS
        pool = np.zeros(pool_size, self.pool.dtype)
        spans = as_bytes(self.spans).copy().view(SPAN_DTYPE)
        used = _compact_rows(spans, as_bytes(self.pool), as_bytes(pool), pool.itemsize)
        return RaggedArray(spans, pool, np.array([used]))


def as_bytes(array: Records) -> Records:
    """Return a flat byte view. It copies many times faster than records, which NumPy copies field by field."""
    return array.reshape(-1).view(np.uint8)


def ensure_capacity(array: Records, row_count: int, fill_value: object = None) -> Records:
    """Return `array`, or if it has fewer than `row_count` rows, a longer copy padded with `fill_value` or zeros."""
    if row_count <= len(array):
        return array
    resized = np.zeros((max(row_count, len(array) * 5 // 4) + 64, *array.shape[1:]), array.dtype)
    as_bytes(resized)[: array.nbytes] = as_bytes(array)
    if fill_value is not None:
        resized[len(array) :] = fill_value
    return resized


@kernel_helper
def is_full(ragged: RaggedArray) -> bool:
    """Return whether `reserve` must be called before the next `insert_record`."""
    return len(ragged.pool) - ragged.used[0] < MIN_FREE_RECORDS


@kernel_helper
def get_row_bounds(ragged: RaggedArray, row: int) -> tuple[int, int]:
    span = ragged.spans[row]
    return span.start, span.start + span.length


@kernel_helper
def insert_record(ragged: RaggedArray, row: int, sort_key: int, max_length: int) -> Record:
    """Insert a record in sorted order, and return it for the caller to fill. A row of `max_length` drops its oldest."""
    span, pool, used = ragged.spans[row], ragged.pool, ragged.used
    if span.length == span.capacity:
        if span.start + span.capacity != used[0]:
            for index in range(span.length):
                pool[used[0] + index] = pool[span.start + index]
            span.start = used[0]
            span.capacity += span.length // 2
        span.capacity += 1
        used[0] = span.start + span.capacity
    slot = span.start + span.length
    while slot > span.start and pool[slot - 1].sort_key > sort_key:
        pool[slot] = pool[slot - 1]
        slot -= 1
    if span.length < max_length:
        span.length += 1
    else:
        span.start += 1
        span.capacity -= 1
    pool[slot].sort_key = sort_key
    return pool[slot]


@kernel
def _compact_rows(spans: Records, old_pool: Records, new_pool: Records, record_size: int) -> int:
    """Copy the rows between two byte views, updating `spans`. Return the number of records allocated in `new_pool`."""
    used = 0
    for span in spans:
        source, target = old_pool[span.start * record_size :], new_pool[used * record_size :]
        for byte in range(span.length * record_size):
            target[byte] = source[byte]
        span.start = used
        used += span.capacity
    return used
