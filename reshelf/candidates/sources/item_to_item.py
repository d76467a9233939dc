"""Item-to-item sources: association rules, Markov chain, sequential rules and item k-NN."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Count, Fraction
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.cooccurrence import (
    ItemToItemMatrix,
    count_ordered_pairs,
    count_session_pairs,
    prune_rows_to_top_k,
    score_from_recent_items,
)
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import ItemScores, SparseScores
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(kw_only=True)
class ItemToItemSource(TrainableSource):
    """Averages the rules of the visitor's last `items` items, with the weights fade^step.

    The model keeps the top `rules` rules of each item.
    """

    columns = ("score", "from_last")

    items: Count = 5
    fade: Fraction = 0.5
    rules: Count = 100

    @abstractmethod
    def compute_rule_weights(self, dataset: SessionDataset) -> "csr_array":
        """Return score(i → j) at row i and column j, by model index."""

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        return ItemToItemMatrix.from_csr(prune_rows_to_top_k(self.compute_rule_weights(dataset), self.rules))._asdict()

    def prepare_scoring(self) -> None:
        self.matrix = ItemToItemMatrix(**self.model)

    def score_items(self, context: RequestContext) -> ItemScores:
        recent_items = context.visitor.recent_items[: self.items]
        table = score_from_recent_items(
            (self.matrix,), self.state_to_model_index, self.model_to_state_index, recent_items, self.fade
        )
        return SparseScores(table)


@dataclass(kw_only=True)
class AssociationRulesSource(ItemToItemSource):
    """score(i → j) = the co-occurrences of i and j in sessions, as a fraction of all co-occurrences of i."""

    def compute_rule_weights(self, dataset: SessionDataset) -> "csr_array":
        pairs = count_session_pairs(dataset)
        rows = _get_row_indices(pairs)
        pairs.data[rows == pairs.indices] -= np.bincount(dataset.items)  # An interaction does not pair with itself.
        return _normalize_rows_in_place(pairs)


@dataclass(kw_only=True)
class MarkovSource(ItemToItemSource):
    """score(i → j) = the transitions from i directly to j, as a fraction of all transitions from i."""

    def compute_rule_weights(self, dataset: SessionDataset) -> "csr_array":
        return _normalize_rows_in_place(count_ordered_pairs(dataset, [1.0]))


@dataclass(kw_only=True)
class SequentialRulesSource(ItemToItemSource):
    """score(i → j) = Σ 1/d over the occurrences of j at d ≤ `steps` steps after i, normalized over all j."""

    steps: Annotated[int, Meta(ge=1, le=100)] = 10

    def compute_rule_weights(self, dataset: SessionDataset) -> "csr_array":
        distance_weights = [1 / distance for distance in range(1, self.steps + 1)]
        return _normalize_rows_in_place(count_ordered_pairs(dataset, distance_weights))


@dataclass(kw_only=True)
class ItemKnnSource(ItemToItemSource):
    """score(i → j) = sessions with both / √((sessions with i + shrink) × (sessions with j + shrink)), for j ≠ i."""

    shrink: Annotated[float, Meta(ge=0, le=100_000)] = 20.0

    def compute_rule_weights(self, dataset: SessionDataset) -> "csr_array":
        pairs = count_session_pairs(dataset, distinct=True)
        rows, norms = _get_row_indices(pairs), np.sqrt(pairs.diagonal() + self.shrink)
        pairs.data *= (rows != pairs.indices) / (norms[rows] * norms[pairs.indices])
        return pairs


def _get_row_indices(matrix: "csr_array") -> np.ndarray:
    """Return the row of each value in `matrix.data`."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def _normalize_rows_in_place(matrix: "csr_array") -> "csr_array":
    matrix.data /= np.repeat(matrix.sum(axis=1).clip(min=1e-9), np.diff(matrix.indptr))
    return matrix
