"""The mapping from external string ids to the dense integer indices that arrays and kernels use."""

from collections.abc import Callable, Iterable
from itertools import repeat

import numpy as np
import polars as pl

from reshelf.core.jit import Ints

# The index of a missing or unknown id.
NONE = 0


class IdMap:
    """Assigns indices to ids in insertion order. The first `reserved` indices, `NONE` among them, have no id."""

    def __init__(self, reserved: int = 1) -> None:
        self.ids: list[str] = [""] * reserved
        self.index_by_id: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def find_index(self, external_id: str | None) -> int:
        return self.index_by_id.get(external_id, NONE)  # type: ignore[arg-type]

    def find_indices(self, ids: Iterable[str]) -> Ints:
        # Building the list first keeps the lookups in a tight loop, where their cache misses overlap.
        return np.fromiter([*map(self.index_by_id.get, ids, repeat(NONE))], np.int32)

    def get_or_insert(self, external_id: str | None) -> int:
        if external_id is None:
            return NONE
        index = self.index_by_id.setdefault(external_id, len(self.ids))
        if index == len(self.ids):
            self.ids.append(external_id)
        return index

    def encode_column(self, column: pl.Series) -> Ints:
        """Return the index of each id in `column`, inserting the unknown ones."""
        return encode_categorical(column, self._insert_distinct)

    def _insert_distinct(self, ids: pl.Series) -> Ints:
        # Much faster than `get_or_insert`, and in a long log most ids are already known.
        indices = self.find_indices(ids.to_list())
        new_rows = np.flatnonzero(indices == NONE)
        indices[new_rows] = list(map(self.get_or_insert, ids.gather(new_rows)))
        return indices


def create_categorical_dtype() -> pl.Categorical:
    """Return a dtype whose categories are not shared globally, so they are freed with the column."""
    return pl.Categorical(pl.Categories.random())


def encode_categorical(column: pl.Series, get_indices: Callable[[pl.Series], Ints]) -> Ints:
    """Return the index of each id, or `NONE` for null. `get_indices` gets the distinct ids by first occurrence."""
    if not column.count():
        return np.zeros(len(column), np.int32)
    if column.dtype != pl.Categorical:
        column = column.cast(create_categorical_dtype())
    ids = column.drop_nulls().unique(maintain_order=True)
    categories = ids.to_physical().to_numpy()
    index_by_category = np.zeros(categories.max() + 1, np.int32)
    index_by_category[categories] = get_indices(ids.cast(pl.String))
    return pl.Series(index_by_category).gather(column.to_physical()).fill_null(NONE).to_numpy()
