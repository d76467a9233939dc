"""An id map for millions of user or session ids, in a sixth of the memory that Python's objects take."""

import secrets
from functools import partial

import numpy as np
import polars as pl

from reshelf.core.id_map import NONE, encode_categorical
from reshelf.core.jit import Ints, Longs, Records, kernel, kernel_helper
from reshelf.core.ragged_array import ensure_capacity

# Overwrites an erased id. This byte never occurs in UTF-8.
ERASED_BYTE = 0xFF
# Neither does this byte, so an anonymous id stored with this prefix equals no user id.
ANONYMOUS_PREFIX = b"\xfe"


class PackedIdMap:
    """Like `IdMap`, but the ids are concatenated in one byte array, with an open-addressing hash table over it.

    In every method, `prefix` selects the id's namespace.
    """

    def __init__(self) -> None:
        self.count = 1
        self.text = np.zeros(0, np.uint8)
        self.starts = np.zeros(2, np.int64)  # offsets into `text`, by index; an id ends where the next starts
        self.slots = np.zeros(16, np.int32)  # the hash table: an index, or `NONE` if empty
        self.seed = secrets.randbits(62)  # Visitors choose their ids, and must not be able to force hash collisions.

    def __len__(self) -> int:
        return self.count

    def get_id(self, index: int) -> str | None:
        """Return the id at `index`, or None if it is anonymous or erased."""
        key = self.text[self.starts[index] : self.starts[index + 1]].tobytes()
        return None if key.startswith(ANONYMOUS_PREFIX) else key.decode(errors="ignore") or None

    def find_index(self, external_id: str | None, prefix: bytes = b"") -> int:
        if external_id is None:
            return NONE
        return _find_key(self.text, self.starts, self.slots, self.seed, prefix + _to_bytes(external_id))

    def get_or_insert(self, external_id: str | None, prefix: bytes = b"") -> int:
        if (index := self.find_index(external_id, prefix)) or external_id is None:
            return index
        key = prefix + _to_bytes(external_id)
        return int(self._insert_batch(key, np.array([len(key)]))[0])

    def encode_column(self, column: pl.Series, prefix: bytes = b"") -> Ints:
        """Return the index of each id in `column`, inserting the unknown ones."""
        return encode_categorical(column, partial(self._insert_distinct, prefix))

    def erase_id(self, external_id: str, prefix: bytes = b"") -> None:
        """Overwrite the bytes of `external_id`. Its index is never reused."""
        if index := _find_key(self.text, self.starts, self.slots, self.seed, prefix + _to_bytes(external_id)):
            self.text[self.starts[index] : self.starts[index + 1]] = ERASED_BYTE

    def _insert_distinct(self, prefix: bytes, ids: pl.Series) -> Ints:
        ends = np.cumsum(ids.str.len_bytes().to_numpy() + len(prefix), dtype=np.int64)
        keys = prefix + prefix.join(ids.cast(pl.Binary).to_list()) if prefix else _to_bytes(ids.str.join("").item())
        return self._insert_batch(keys, ends)

    def _insert_batch(self, keys: bytes, ends: Longs) -> Ints:
        """Return the indices of the concatenated `keys`, whose end offsets are `ends`, inserting the unknown ones."""
        max_count = self.count + len(ends)
        self.text = ensure_capacity(self.text, self.starts[self.count] + len(keys))
        self.starts = ensure_capacity(self.starts, max_count + 1)
        if 3 * max_count > 2 * len(self.slots):
            self.slots = np.zeros(2 ** (2 * max_count - 1).bit_length(), np.int32)
            _rehash_keys(self.text, self.starts, self.slots, self.seed, self.count)
        indices, self.count = _insert_keys(self.text, self.starts, self.slots, self.seed, self.count, keys, ends)
        return indices


def _to_bytes(external_id: str) -> bytes:
    return external_id.encode(errors="surrogatepass")


@kernel_helper
def _find_slot(
    text: Records, starts: Longs, slots: Ints, seed: int, keys: Records | bytes, start: int, end: int
) -> int:
    """Return the slot of the key `keys[start:end]`, or the empty slot where it would be inserted."""
    key_hash = np.uint64(seed)
    for offset in range(start, end):
        key_hash = (key_hash ^ np.uint64(keys[offset])) * np.uint64(0x9E3779B97F4A7C15)
        key_hash ^= key_hash >> np.uint64(32)
    slot = int(np.int64(key_hash & np.uint64(len(slots) - 1)))
    while slots[slot] != NONE:
        text_offset, text_end, offset = starts[slots[slot]], starts[slots[slot] + 1], start
        while text_offset < text_end and offset < end and text[text_offset] == keys[offset]:
            text_offset, offset = text_offset + 1, offset + 1
        if text_offset == text_end and offset == end:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _find_key(text: Records, starts: Longs, slots: Ints, seed: int, key: bytes) -> int:
    return slots[_find_slot(text, starts, slots, seed, key, np.int64(0), len(key))]  # type: ignore[arg-type]


@kernel
def _insert_keys(
    text: Records, starts: Longs, slots: Ints, seed: int, count: int, keys: bytes, ends: Longs
) -> tuple[Ints, int]:
    """Return the index of each key, and the new `count`."""
    indices = np.zeros(len(ends), np.int32)
    for row in range(len(ends)):
        start = ends[row - 1] if row else 0
        slot = _find_slot(text, starts, slots, seed, keys, start, ends[row])
        if slots[slot] == NONE:
            for offset in range(ends[row] - start):
                text[starts[count] + offset] = keys[start + offset]
            slots[slot], starts[count + 1] = count, starts[count] + ends[row] - start
            count += 1
        indices[row] = slots[slot]
    return indices, count


@kernel
def _rehash_keys(text: Records, starts: Longs, slots: Ints, seed: int, count: int) -> None:
    for index in range(1, count):
        slots[_find_slot(text, starts, slots, seed, text, starts[index], starts[index + 1])] = index
