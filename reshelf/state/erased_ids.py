"""Hides erased ids from the online state immediately, while a state without their events is being rebuilt."""

from collections.abc import Sequence

import polars as pl

from reshelf.core.jit import Ints
from reshelf.core.packed_id_map import ANONYMOUS_PREFIX, PackedIdMap
from reshelf.store.tombstones import hash_id


class ErasureFilteredIdMap(PackedIdMap):
    """An id map in which erased ids are unknown. The log has only their digests, so each is removed on lookup."""

    def __init__(self, id_map: PackedIdMap, shop_id: str) -> None:
        vars(self).update(vars(id_map))
        self._shop_id = shop_id
        self._erased_digests: dict[bytes, set[bytes]] = {b"": set(), ANONYMOUS_PREFIX: set()}  # by id prefix

    def find_index(self, external_id: str | None, prefix: bytes = b"") -> int:
        self._erase_if_tombstoned(external_id, prefix)
        return super().find_index(external_id, prefix)

    def encode_column(self, column: pl.Series, prefix: bytes = b"") -> Ints:
        for external_id in column.unique() if self._erased_digests[prefix] else ():
            self._erase_if_tombstoned(external_id, prefix)
        return super().encode_column(column, prefix)

    def _erase_if_tombstoned(self, external_id: str | None, prefix: bytes) -> None:
        if external_id is not None and (digest := hash_id(self._shop_id, external_id)) in self._erased_digests[prefix]:
            self._erased_digests[prefix].remove(digest)
            self.erase_id(external_id, prefix)


def mask_erased_ids(
    id_map: PackedIdMap, shop_id: str, digests: list[bytes], anonymous_digests: Sequence[bytes] = ()
) -> PackedIdMap:
    """Return a map that shares the arrays of `id_map` and hides the ids and anonymous ids with these digests."""
    if not digests and not anonymous_digests:
        return id_map
    filtered_map = id_map if isinstance(id_map, ErasureFilteredIdMap) else ErasureFilteredIdMap(id_map, shop_id)
    filtered_map._erased_digests[b""].update(digests)
    filtered_map._erased_digests[ANONYMOUS_PREFIX].update(anonymous_digests)
    return filtered_map
