"""The result of a candidate source for one request: its top-k items, and a score for any item."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert, to_array
from reshelf.core.id_map import NONE
from reshelf.core.jit import Doubles, Floats, Ints, kernel, vector_kernel
from reshelf.core.top_k import select_top_k


class ItemScores(Protocol):
    """What `CandidateSource.score_items` returns. Most sources use `SparseScores`.

    Implement it directly to score lazily, or to return several columns. Items are indices in the state, not ids or
    model indices. Either method can be called any number of times, and the first column is the primary score.
    """

    def get_top_k(self, k: int) -> Ints:
        """Select the source's candidates.

        Args:
            k: The maximum number of items. It can be 0.

        Returns:
            The int32 indices of up to `k` distinct items with the highest primary score. Items whose score is not
            positive can be omitted. The order is deterministic, not sorted.
        """

    def get_scores(self, item_indices: Ints) -> Floats:
        """Score the given items. An item's score must not depend on the other items.

        Args:
            item_indices: A contiguous int32 array, which can be empty. It can hold 0 for an unknown item, and items
                that were added after the source was fitted.

        Returns:
            A float32 array of shape (len(source.columns), len(item_indices)), with NaN for unscored items and no
            infinite value.
        """


@dataclass(slots=True)
class SparseScores:
    """The `ItemScores` of a source that scores a subset of the catalog. Every other item scores NaN.

    Attributes:
        table: A float64 array of shape (item_count, 1 + column_count), with a row for each distinct item: its index,
            then its scores. It is one array because each kernel argument costs about a microsecond.
    """

    table: Doubles

    @classmethod
    def from_items(cls, item_indices: ArrayLike, scores: ArrayLike) -> "SparseScores":
        """Create scores from parallel arrays.

        Args:
            item_indices: One-dimensional state indices. Index 0, the unknown item, is ignored.
            scores: One finite score for each index, converted to float32. For a source with several `columns`, one such
                row for each column. The scores of a repeated item are summed.

        Returns:
            The scores. Only items with a positive sum become candidates.

        Raises:
            ValueError: `item_indices` is not a vector of integers, or the arguments differ in length.
        """
        item_indices = np.asarray(item_indices)
        if item_indices.dtype.kind not in "iu" and item_indices.size:
            raise ValueError(f"item_indices: expected integers, got {item_indices.dtype}; see context.get_item_indices")
        item_indices, scores = np.ascontiguousarray(item_indices, np.int32), np.ascontiguousarray(scores, np.float32)
        if scores.ndim == 2 and item_indices.shape == scores.shape[1:]:
            tables = [_sum_by_item(item_indices, column) for column in scores]
            return cls(np.column_stack([tables[0][:, 0], *(table[:, 1] for table in tables)]))
        if item_indices.ndim != 1 or item_indices.shape != scores.shape:
            raise ValueError(f"expected two vectors of equal length, got {item_indices.shape} and {scores.shape}")
        return cls(_sum_by_item(item_indices, scores))

    def get_top_k(self, k: int) -> Ints:
        """Return up to `k` items with the highest positive primary score, in table order. Earlier rows win ties."""
        return _select_top_items(self.table, k)

    def get_scores(self, item_indices: Ints) -> Floats:
        """Return an array of shape (column_count, len(item_indices)), with NaN for items that `table` lacks."""
        return _look_up_scores(self.table, item_indices)


class DotProductScores(NamedTuple):
    """The `ItemScores` of a factor model: each item scores the dot product of its vector and `query`.

    Attributes:
        query: The visitor's float32 vector.
        vectors: The float32 item vectors, by model index.
        state_to_model_index: As in `TrainableSource`. Items that the model lacks score NaN.
        model_to_state_index: As in `TrainableSource`.
    """

    query: Floats
    vectors: Floats
    state_to_model_index: Ints
    model_to_state_index: Ints

    def get_top_k(self, k: int) -> Ints:
        scores = self.get_scores(self.model_to_state_index)[0]
        # `select_top_k` ignores scores that are not positive, so all are shifted to at least 1.
        return self.model_to_state_index[select_top_k(scores - (scores.min(initial=0) - 1), k)]

    def get_scores(self, item_indices: Ints) -> Floats:
        return _compute_dot_products(self.query, self.vectors, self.state_to_model_index, item_indices)


def create_empty_scores(column_count: int = 1) -> SparseScores:
    """Return scores with no candidates and NaN for every item."""
    return SparseScores(np.zeros((0, 1 + column_count)))


@kernel
def _sum_by_item(items: Ints, scores: Floats) -> Doubles:
    accumulator = create_accumulator(len(items), 1)
    for index, item in enumerate(items):
        if item != NONE:
            accumulator.sums[get_or_insert(accumulator, item), 0] += scores[index]
    return to_array(accumulator)


@kernel
def _select_top_items(table: Doubles, k: int) -> Ints:
    scores = np.empty(len(table), np.float32)
    for entry in range(len(table)):
        scores[entry] = table[entry, 1]
    selected = select_top_k(scores, k)
    for index in range(len(selected)):
        selected[index] = table[selected[index], 0]
    return selected


@kernel
def _look_up_scores(table: Doubles, items: Ints) -> Floats:
    entry_by_item, out = create_accumulator(len(table), 0), np.empty((table.shape[1] - 1, len(items)), np.float32)
    for entry in range(len(table)):
        get_or_insert(entry_by_item, int(table[entry, 0]))
    for row, item in enumerate(items):
        entry = find_entry(entry_by_item, item)
        for column in range(len(out)):
            out[column, row] = np.nan if entry == ABSENT else table[entry, 1 + column]
    return out


@vector_kernel
def _compute_dot_products(query: Floats, vectors: Floats, state_to_model_index: Ints, items: Ints) -> Floats:
    out = np.zeros((1, len(items)), np.float32)
    for row, item in enumerate(items):
        model_index = state_to_model_index[item] if item < len(state_to_model_index) else ABSENT
        total = np.float32(np.nan if model_index == ABSENT else 0)
        if model_index != ABSENT:
            for dimension in range(len(query)):
                total += query[dimension] * vectors[model_index, dimension]
        out[0, row] = total
    return out
