"""Random walks on the co-visitation graph, which links items that are viewed or purchased in one session."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reshelf.api.parameters import Count, Fraction, Positive
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.cooccurrence import (
    ItemToItemMatrix,
    count_ordered_pairs,
    prune_rows_to_top_k,
    score_from_recent_items,
)
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import ItemScores, SparseScores
from reshelf.events.schema import CART, DAY
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CHANNELS = ("walk", "next", "previous", "closeness", "bought")
DISTANCE_WEIGHTS = [distance**-0.7 for distance in range(1, 11)]
TWO_HOP_NEIGHBOR_COUNT = 30
# Two hops from all items of a large catalog in one matrix product would take several gigabytes.
ROW_BATCH_SIZE = 16_000
# Most entries are two hops apart and have only the `walk` channel. The other channels are therefore a second matrix,
# whose stored arrays have this prefix. Model format 1 has one matrix for all channels.
DIRECT_PREFIX = "direct_"


@dataclass(kw_only=True)
class GraphSource(TrainableSource):
    """Scores an item j from each of the visitor's last `items` items i. Pairs are weighted by distance and age.

    walk: the square root of the probability of reaching j in one or two hops, which favors a j linked to several i
    next, previous: the fraction of the items after i, or before i, that were j
    closeness: the pair weight divided by the geometric mean of both items' totals, which removes popularity bias
    bought: the fraction of the cart additions and purchases after i that were j
    """

    columns = (*CHANNELS, *(f"{channel}_from_last" for channel in CHANNELS))
    feature_objectives = ("purchase", "view")

    neighbours: Count = 120
    items: Count = 8
    fade: Fraction = 0.7
    memory_days: Positive = 40.0

    def fit(self, dataset: SessionDataset) -> None:
        self.model = {}  # Free the previous window's matrices first: they can take 500 MB.
        self.prepare_scoring()
        super().fit(dataset)

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        ages = (dataset.times.max(initial=0) - dataset.times) / (self.memory_days * DAY)
        # The decay has a floor, because old pairs are the only data of a rare item.
        weights = (0.05 + np.exp(-ages)).astype(np.float32)
        forward = _remove_self_loops(count_ordered_pairs(dataset, DISTANCE_WEIGHTS, weights))
        conversions = _remove_self_loops(count_ordered_pairs(dataset, [1.0] * 20, weights * (dataset.types >= CART)))
        backward = forward.T.tocsr()
        adjacency = forward + 0.7 * backward
        transitions = prune_rows_to_top_k(_normalize_rows(adjacency, prior=0.01), TWO_HOP_NEIGHBOR_COUNT)
        degrees = adjacency.sum(axis=1) + 1
        walk_blocks, direct_blocks = [], []
        for first_row in range(0, max(len(degrees), 1), ROW_BATCH_SIZE):
            rows = slice(first_row, first_row + ROW_BATCH_SIZE)
            walk = _normalize_rows(adjacency[rows], prior=0.01) + 2 * (transitions[rows] @ transitions)
            walk = _remove_self_loops(walk, first_row)
            channels = [
                _normalize_rows(forward[rows], prior=1),
                _normalize_rows(backward[rows], prior=1),
                adjacency[rows].multiply(degrees**-0.5).multiply(degrees[rows, None] ** -0.5),
                _normalize_rows(conversions[rows], prior=3),
            ]
            walk = prune_rows_to_top_k(walk.multiply(degrees**-0.2), self.neighbours)
            walk_blocks.append(ItemToItemMatrix.from_csr(walk.sqrt()))
            direct_blocks.append(walk_blocks[-1].gather_channels(channels))
        direct_matrix = ItemToItemMatrix.from_row_blocks(direct_blocks)
        direct_arrays = {DIRECT_PREFIX + name: array for name, array in direct_matrix._asdict().items()}
        return ItemToItemMatrix.from_row_blocks(walk_blocks)._asdict() | direct_arrays

    def prepare_scoring(self) -> None:
        prefixes = [prefix for prefix in ("", DIRECT_PREFIX) if f"{prefix}starts" in self.model]
        self.matrices = tuple(
            ItemToItemMatrix(*(self.model[prefix + name] for name in ItemToItemMatrix._fields)) for prefix in prefixes
        )

    def score_items(self, context: RequestContext) -> ItemScores:
        recent_items = context.visitor.recent_items[: self.items]
        table = score_from_recent_items(
            self.matrices, self.state_to_model_index, self.model_to_state_index, recent_items, self.fade
        )
        return SparseScores(table)


def _remove_self_loops(pairs: "csr_array", first_row: int = 0) -> "csr_array":
    """Remove each item's pair with itself, in place. Row 0 of `pairs` belongs to the item `first_row`."""
    pairs.data *= pairs.indices != np.repeat(first_row + np.arange(pairs.shape[0]), np.diff(pairs.indptr))
    pairs.eliminate_zeros()
    return pairs


def _normalize_rows(pairs: "csr_array", prior: float) -> "csr_array":
    """Return a copy with each row divided by its sum + `prior`."""
    return pairs.multiply(1 / (pairs.sum(axis=1)[:, None] + prior)).tocsr()
