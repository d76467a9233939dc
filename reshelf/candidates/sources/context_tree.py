"""A context tree (Mi and Faltings, 2018): a variable-order Markov model."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Count
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.cooccurrence import ItemToItemMatrix, prune_rows_to_top_k
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import ItemScores, SparseScores
from reshelf.candidates.sequences import get_latest_steps
from reshelf.core.jit import Doubles, Longs, kernel
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays


@dataclass(kw_only=True)
class ContextTreeSource(TrainableSource):
    """A node is a sequence of up to `depth` items that was followed by an item at least twice. The root is empty.

    Its parent is the sequence without the oldest item. With q the parent's prediction, a node predicts

        w × (count of i after the node + prior × q(i)) / (count of all items after it + prior) + (1 − w) × q(i)

    where the mixture weight w is the posterior probability of the first of the two components, given the log.

    The model stores the part that depends on the counts as an `ItemToItemMatrix` with a row for each node, the
    coefficient of q as `rests`, and the node `keys`.
    """

    depth: Annotated[int, Meta(ge=1, le=20)] = 4
    prior: Annotated[float, Meta(ge=0.01, le=100_000)] = 10.0
    rules: Count = 100

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        from scipy.sparse import csr_array, vstack

        item_count, interactions = max(dataset.item_count, 1), np.arange(len(dataset.items))
        prefix_lengths = interactions - dataset.starts[dataset.sessions]
        probabilities = np.full(len(interactions), 1 / item_count)
        # A node's key is its parent's index × item_count + its oldest item. Indices are breadth-first, so keys ascend.
        nodes, keys, level_start = np.zeros(len(interactions), np.int64), np.array([-1]), 0
        levels = []
        for depth in range(1, self.depth + 2):
            pair_keys, pairs, counts = np.unique(
                nodes * item_count + dataset.items[interactions], return_inverse=True, return_counts=True
            )
            totals = np.bincount(nodes, minlength=len(keys))
            mixture_weights = _fit_mixture_weights(nodes, pairs, probabilities, len(keys), len(pair_keys), self.prior)
            weights = mixture_weights / (totals + self.prior)
            rows, items = np.divmod(pair_keys, item_count)
            rules = csr_array((counts * weights[rows], (rows, items)), (len(keys), item_count))
            levels.append((keys, 1 - weights * totals, rules))
            if depth > self.depth:
                break

            has_context = prefix_lengths[interactions] >= depth
            interactions, probabilities = interactions[has_context], probabilities[has_context]
            parents = level_start + nodes[has_context]
            level_start += len(keys)
            keys, nodes, totals = np.unique(
                parents * item_count + dataset.items[interactions - depth], return_inverse=True, return_counts=True
            )
            is_frequent = totals > 1
            mask = is_frequent[nodes]
            keys, nodes = keys[is_frequent], is_frequent.cumsum()[nodes[mask]] - 1
            interactions, probabilities = interactions[mask], probabilities[mask]

        level_keys, parent_weights, level_rules = zip(*levels, strict=True)
        matrix = ItemToItemMatrix.from_csr(prune_rows_to_top_k(vstack(level_rules), self.rules))
        node_arrays = {"keys": np.concatenate(level_keys), "rests": np.concatenate(parent_weights).astype(np.float32)}
        return matrix._asdict() | node_arrays

    def score_items(self, context: RequestContext) -> ItemScores:
        keys, starts, path = self.model["keys"], self.model["starts"], [0]
        for item in get_latest_steps(self, context, self.depth):
            key = path[-1] * len(self.model_to_state_index) + item
            node = int(keys.searchsorted(key))
            if node == len(keys) or keys[node] != key:
                break
            path.append(node)
        next_items, scores, node_weight = [], [], 1.0
        for node in reversed(path):
            entries = slice(starts[node], starts[node + 1])
            next_items.append(self.model["followers"][entries])
            scores.append(self.model["weights"][entries, 0] * node_weight)
            node_weight *= self.model["rests"][node]
        item_indices = self.model_to_state_index.take(np.concatenate(next_items))
        return SparseScores.from_items(item_indices, np.concatenate(scores))


@kernel
def _fit_mixture_weights(
    nodes: Longs, pairs: Longs, probabilities: Doubles, node_count: int, pair_count: int, prior: float
) -> Doubles:
    """Return w for each node of one level. `nodes`, `pairs` and `probabilities` have one value for each interaction.

    `probabilities` is updated in place, from the parent's sequential prediction of each interaction to the node's.
    """
    totals, counts, log_odds = np.zeros(node_count), np.zeros(pair_count), np.zeros(node_count)
    for index in range(len(nodes)):
        node, pair, parent_estimate = nodes[index], pairs[index], probabilities[index]
        node_estimate = (counts[pair] + prior * parent_estimate) / (totals[node] + prior)
        probabilities[index] = parent_estimate + (node_estimate - parent_estimate) / (1 + np.exp(-log_odds[node]))
        log_odds[node] += np.log(node_estimate / parent_estimate)
        counts[pair] += 1
        totals[node] += 1
    for node in range(node_count):
        log_odds[node] = 1 / (1 + np.exp(-log_odds[node]))
    return log_odds
