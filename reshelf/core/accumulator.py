"""Sums by integer key within one request, in an open-addressing hash table small enough to stay in the CPU cache."""

from typing import NamedTuple

import numpy as np

from reshelf.core.jit import Doubles, Floats, Ints, Longs, kernel, kernel_helper

ABSENT = -1


class Accumulator(NamedTuple):
    """Entries are indexed in insertion order, so that tie-breaking never depends on the values of the keys."""

    slots: Ints  # the hash table: entry index + 1, or 0 if empty
    keys: Ints
    sums: Floats  # shape (capacity, column_count)
    size: Longs  # shape (1,): the entry count


@kernel
def create_accumulator(capacity: int, column_count: int) -> Accumulator:
    slot_count = 16
    while slot_count < 3 * capacity:
        slot_count *= 2
    sums = np.zeros((capacity, column_count), np.float32)
    return Accumulator(np.zeros(slot_count, np.int32), np.zeros(capacity, np.int32), sums, np.zeros(1, np.int64))


@kernel
def to_array(accumulator: Accumulator) -> Doubles:
    """Return an array of shape (size, 1 + column_count). Each row has a key, then its sums."""
    table = np.empty((accumulator.size[0], 1 + accumulator.sums.shape[1]))
    for entry in range(len(table)):
        table[entry, 0] = accumulator.keys[entry]
        for column in range(accumulator.sums.shape[1]):
            table[entry, 1 + column] = accumulator.sums[entry, column]
    return table


@kernel_helper
def _find_slot(accumulator: Accumulator, key: int) -> np.uint64:
    """Return the slot of `key`, or the empty slot where it would be inserted."""
    mask = np.uint64(len(accumulator.slots) - 1)
    slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & mask
    while accumulator.slots[slot] and accumulator.keys[np.uint64(accumulator.slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel_helper
def find_entry(accumulator: Accumulator, key: int) -> int:
    """Return the entry index of `key`, or `ABSENT`."""
    return accumulator.slots[_find_slot(accumulator, key)] - 1


@kernel_helper
def get_or_insert(accumulator: Accumulator, key: int) -> int:
    """Return the entry index of `key`, inserting it if it is absent. The capacity is not checked."""
    slot = _find_slot(accumulator, key)
    if not accumulator.slots[slot]:
        accumulator.keys[accumulator.size[0]] = key
        accumulator.size[0] += 1
        accumulator.slots[slot] = accumulator.size[0]
    return accumulator.slots[slot] - 1
