"""Sparse item-to-item matrices: pair counting, top-k pruning, and scoring from a visitor's recent items."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reshelf.candidates.dataset import SessionDataset
from reshelf.core.accumulator import ABSENT, Accumulator, create_accumulator, get_or_insert, to_array
from reshelf.core.jit import Doubles, Flags, Floats, Ints, Longs, Records, kernel, kernel_helper
from reshelf.core.top_k import select_top_k

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class ItemToItemMatrix(NamedTuple):
    """A CSR matrix over model indices, with one weight for each channel. Its field names are stored in models.

    Attributes:
        starts: The row offsets (`indptr`).
        followers: The column indices.
        weights: Shape (entry_count, channel_count).
    """

    starts: Longs
    followers: Ints
    weights: Floats

    @classmethod
    def from_csr(cls, matrix: "csr_array") -> "ItemToItemMatrix":
        weights = matrix.data.astype(np.float32).reshape(-1, 1)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), weights)

    @classmethod
    def from_row_blocks(cls, blocks: Sequence["ItemToItemMatrix"]) -> "ItemToItemMatrix":
        starts, followers, weights = zip(*blocks, strict=True)
        return cls(np.cumsum(np.concatenate([[0], *map(np.diff, starts)])), *map(np.concatenate, (followers, weights)))

    def gather_channels(self, channels: Sequence["csr_array"]) -> "ItemToItemMatrix":
        """Return the values of `channels` at this matrix's entries, without the entries where all are zero."""
        rows = np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))
        weights = np.zeros((len(rows), len(channels)), np.float32)
        for index, channel in enumerate(channels):
            if channel.nnz and len(rows):
                weights[:, index] = channel.tocsr()[rows, self.followers]
        nonzero = np.flatnonzero(weights.any(axis=1))
        return ItemToItemMatrix(nonzero.searchsorted(self.starts), self.followers[nonzero], weights[nonzero])


def count_ordered_pairs(
    dataset: SessionDataset, distance_weights: list[float], interaction_weights: Floats | None = None
) -> "csr_array":
    """Count the pairs (i, j) where j follows i by d steps in a session.

    A pair adds `distance_weights[d - 1]` × the `interaction_weights` value of j, which defaults to 1.
    """
    weights = np.ones(len(dataset.items), np.float32) if interaction_weights is None else interaction_weights
    return dataset.sum_over_shards(partial(_count_shard_ordered_pairs, dataset.item_count, distance_weights), weights)


def _count_shard_ordered_pairs(
    item_count: int, distance_weights: list[float], sessions: Ints, items: Ints, weights: Floats
) -> "csr_array":
    from scipy.sparse import csr_array

    ends = np.arange(len(items), dtype=np.int32)  # the index of each pair's second interaction
    pairs = []
    for distance, distance_weight in enumerate(distance_weights, 1):
        ends = ends[(ends >= distance) & (sessions[ends] == sessions.take(ends - distance, mode="clip"))]
        pairs.append((distance_weight * weights[ends], items[ends - distance], items[ends]))
    values, rows, columns = map(np.concatenate, zip(*pairs, strict=True))
    return csr_array((values, (rows, columns)), (item_count, item_count), dtype=np.float32)


def count_session_pairs(dataset: SessionDataset, *, distinct: bool = False) -> "csr_array":
    """Sum, over sessions, the interaction count of i × that of j. With `distinct`, count the sessions with both."""
    return dataset.sum_over_shards(partial(_count_shard_session_pairs, dataset.item_count, distinct))


def _count_shard_session_pairs(item_count: int, distinct: bool, sessions: Ints, items: Ints) -> "csr_array":
    from scipy.sparse import csr_array

    counts = csr_array((np.ones(len(items), np.float32), (sessions, items)), (sessions.max(initial=-1) + 1, item_count))
    counts = counts.sign() if distinct else counts
    return counts.T.tocsr() @ counts


def prune_rows_to_top_k(matrix: "csr_array", k: int) -> "csr_array":
    """Return a float32 copy of `matrix` with only the `k` highest positive entries of each row."""
    matrix = matrix.tocsr().astype(np.float32)
    matrix.data *= _build_top_k_mask(matrix.indptr.astype(np.int64), matrix.data, k)
    matrix.eliminate_zeros()
    return matrix


@kernel
def _build_top_k_mask(starts: Longs, weights: Floats, k: int) -> Flags:
    mask = np.zeros(len(weights), np.bool_)
    for row in range(len(starts) - 1):
        for index in select_top_k(weights[starts[row] : starts[row + 1]], k):
            mask[starts[row] + index] = True
    return mask


@kernel
def score_from_recent_items(
    matrices: tuple[ItemToItemMatrix, ...],
    state_to_model_index: Ints,
    model_to_state_index: Ints,
    recent_items: Records,
    decay: float,
) -> Doubles:
    """Average the matrix rows of `recent_items` with the weights decay^step, and return a `SparseScores.table`.

    The score columns are the channels of all `matrices`, followed by the same channels for the newest item alone.
    The entries of `matrices[0]` must include those of the others.
    """
    channel_count = capacity = 0
    for matrix in matrices:
        channel_count += matrix.weights.shape[1]
    rows = np.zeros(len(recent_items), np.int32)
    for step, recent in enumerate(recent_items):
        row = rows[step] = state_to_model_index[min(recent.item, len(state_to_model_index) - 1)]
        if row != ABSENT:
            capacity += matrices[0].starts[row + 1] - matrices[0].starts[row]
    accumulator, total_weight, first_column = create_accumulator(capacity, 2 * channel_count), 0.0, 0
    for step in range(len(recent_items)):
        total_weight += decay**step
    for matrix in matrices:
        for step, row in enumerate(rows):
            if row != ABSENT:
                weight = np.float32(decay**step / total_weight)
                _add_row(accumulator, first_column, matrix, int(row), model_to_state_index, weight, step == 0)
        first_column += matrix.weights.shape[1]
    return to_array(accumulator)


@kernel_helper
def _add_row(
    accumulator: Accumulator,
    first_column: int,
    matrix: ItemToItemMatrix,
    row: int,
    model_to_state_index: Ints,
    weight: np.float32,
    is_newest: bool,
) -> None:
    channel_count, newest_offset = matrix.weights.shape[1], accumulator.sums.shape[1] // 2
    for index in range(matrix.starts[row], matrix.starts[row + 1]):
        entry = get_or_insert(accumulator, model_to_state_index[matrix.followers[index]])
        for channel in range(channel_count):
            accumulator.sums[entry, first_column + channel] += weight * matrix.weights[index, channel]
        if is_newest:
            for channel in range(channel_count):
                accumulator.sums[entry, newest_offset + first_column + channel] = matrix.weights[index, channel]
