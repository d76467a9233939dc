"""Greedy assignment of items to slots, under caps on the items of one brand, category or other key per page."""

import numpy as np

from reshelf.core.accumulator import ABSENT, Accumulator, create_accumulator, find_entry, get_or_insert
from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Longs, kernel, kernel_helper

FREE_SLOT = -1


def build_pinned_slots(pins: list[tuple[int, int]], slot_count: int) -> Longs:
    """Return slots that hold only `pins`, which are sorted (position, row) pairs. A collision takes the next slot."""
    slots, pins, slot = np.full(slot_count, FREE_SLOT), pins[:slot_count], -1
    for index, (position, row) in enumerate(pins):
        slot = min(max(position - 1, slot + 1), slot_count - len(pins) + index)
        slots[slot] = row
    return slots


@kernel
def fill_pages_with_caps(
    slots: Longs, queue: Longs, search_limit: int, keys: Ints, caps: Ints, page_size: int, is_strict: bool
) -> None:
    """Fill each free slot with the first remaining row of `queue` that keeps its page within `caps`.

    `keys` has shape (cap_count, row_count), and the key NONE is uncapped. Only the first `search_limit` rows of `queue`
    may pass others. If none fits, `is_strict` leaves the remaining slots free; otherwise the next unused row is taken.
    """
    is_used, head = np.zeros(len(queue), np.bool_), 0
    for start in range(0, len(slots), page_size):
        end = min(start + page_size, len(slots))
        counts, cursor = create_accumulator((end - start) * len(caps), 1), head
        for slot in range(start, end):
            if slots[slot] != FREE_SLOT:
                _count_keys(counts, keys, slots[slot])
        for slot in range(start, end):
            if slots[slot] != FREE_SLOT:
                continue
            while cursor < search_limit and (is_used[cursor] or not _is_within_caps(counts, keys, caps, queue[cursor])):
                cursor += 1
            if cursor >= search_limit and is_strict:
                return
            index = cursor if cursor < search_limit else head
            slots[slot], is_used[index] = queue[index], True
            _count_keys(counts, keys, queue[index])
            while head < len(queue) and is_used[head]:
                head += 1


@kernel_helper
def _count_keys(counts: Accumulator, keys: Ints, row: int) -> None:
    for cap_index in range(len(keys)):
        counts.sums[get_or_insert(counts, keys[cap_index, row]), 0] += 1


@kernel_helper
def _is_within_caps(counts: Accumulator, keys: Ints, caps: Ints, row: int) -> bool:
    for cap_index in range(len(caps)):
        if keys[cap_index, row] != NONE:
            entry = find_entry(counts, keys[cap_index, row])
            if (0 if entry == ABSENT else counts.sums[entry, 0]) >= caps[cap_index]:
                return False
    return True
