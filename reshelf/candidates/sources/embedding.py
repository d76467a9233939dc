"""Item embeddings trained for next-item prediction. They also relate items that never occurred in one session."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reshelf.api.parameters import Count, Positive, Seed
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.cooccurrence import count_ordered_pairs
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import DotProductScores, ItemScores, create_empty_scores
from reshelf.core.accumulator import ABSENT
from reshelf.core.jit import Floats, Ints, Longs, vector_kernel
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays

CONTEXT_LENGTH = 8
STEP_DECAY = 0.8
INVERSE_TEMPERATURE = 12.0
BATCH_SIZE = 256
EXTRA_NEGATIVE_COUNT = 256
PROPAGATION_ITERATIONS = 6


class CosineScores(NamedTuple):
    context_items: Ints  # the model indices of the visitor's last items, newest first, or ABSENT
    vectors: Floats
    state_to_model_index: Ints
    model_to_state_index: Ints

    def get_top_k(self, k: int) -> Ints:
        query = _encode_contexts(self.context_items[None], self.vectors)[0][0]
        if not query.any():
            return create_empty_scores().get_top_k(k)
        return DotProductScores(query, self.vectors, self.state_to_model_index, self.model_to_state_index).get_top_k(k)

    def get_scores(self, item_indices: Ints) -> Floats:
        return _compute_cosines(self.context_items, self.vectors, self.state_to_model_index, item_indices)


@dataclass(kw_only=True)
class EmbeddingSource(TrainableSource):
    """Scores an item by its cosine similarity to the visitor's last items.

    score: to their decayed sum
    last: to the last one
    nearest: to the most similar one

    The vectors are initialized by propagating noise over the co-visitation graph, then fitted by sampled softmax.
    """

    columns = ("score", "last", "nearest")

    dimensions: Count = 64
    epochs: Count = 2
    learning_rate: Positive = 0.15
    seed: Seed = 0

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        from threadpoolctl import threadpool_limits

        # BLAS rounding depends on the thread count, and the reranker's trees would amplify the differences.
        with threadpool_limits(1, "blas"):
            return {"vectors": self._fit_vectors(dataset)}

    def score_items(self, context: RequestContext) -> ItemScores:
        context_items = self.to_model_indices(context.visitor.recent_items["item"][:CONTEXT_LENGTH])
        return CosineScores(context_items, self.model["vectors"], self.state_to_model_index, self.model_to_state_index)

    def _fit_vectors(self, dataset: SessionDataset) -> Floats:
        rng = np.random.default_rng(self.seed)
        vectors = _propagate_vectors(dataset, rng.standard_normal((dataset.item_count, self.dimensions), np.float32))
        # Use only an item's first interaction in each session. The reminder features cover repeats.
        indices = np.sort(np.unique(dataset.sessions.astype(np.int64) << 32 | dataset.items, return_index=True)[1])
        items, sessions = dataset.items[indices], dataset.sessions[indices]
        prefix_lengths = np.arange(len(items)) - np.searchsorted(sessions, sessions)
        targets, squared_gradients = np.flatnonzero(prefix_lengths), np.full(len(vectors), 0.5, np.float32)
        for _ in range(self.epochs):
            rng.shuffle(targets)
            for start in range(0, len(targets), BATCH_SIZE):
                batch = targets[start : start + BATCH_SIZE]
                sampled_items = items[np.concatenate([batch, rng.integers(len(items), size=EXTRA_NEGATIVE_COUNT)])]
                contexts = _build_contexts(items, prefix_lengths, batch)
                self._train_batch(vectors, squared_gradients, contexts, sampled_items)
        return vectors

    def _train_batch(self, vectors: Floats, squared_gradients: Floats, contexts: Ints, sampled_items: Ints) -> None:
        """Apply one step of sampled softmax. `sampled_items[b]` is the target of `contexts[b]`, the rest negatives."""
        queries, norms = _encode_contexts(contexts, vectors)
        item_vectors = vectors[sampled_items]
        errors = np.exp((np.float32(INVERSE_TEMPERATURE) * queries) @ item_vectors.T)
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.diag_indices(len(queries))] -= 1
        query_gradients = errors @ item_vectors
        query_gradients -= np.einsum("ij,ij->i", query_gradients, queries)[:, None] * queries
        _apply_adagrad(vectors, squared_gradients, sampled_items[:, None], errors.T @ queries, self.learning_rate)
        _apply_adagrad(vectors, squared_gradients, contexts, query_gradients / norms[:, None], self.learning_rate)


def _propagate_vectors(dataset: SessionDataset, vectors: Floats) -> Floats:
    """Repeatedly average each vector with its graph neighbors. Whitening after each iteration prevents collapse."""
    pairs = count_ordered_pairs(dataset, [1.0, 0.6, 0.5, 0.4, 0.3])
    pairs = pairs + pairs.T
    transitions = pairs.multiply(1 / pairs.sum(axis=1).clip(min=1e-6)[:, None]).tocsr()
    for _ in range(PROPAGATION_ITERATIONS):
        vectors = _normalize_vectors(transitions @ vectors + np.float32(0.2) * vectors)
        eigenvalues, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
        vectors = _normalize_vectors(vectors @ (eigenvectors / np.sqrt(eigenvalues.clip(min=0) + 0.01)))
    return vectors


def _normalize_vectors(vectors: Floats) -> Floats:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)).astype(np.float32)


def _build_contexts(items: Ints, prefix_lengths: Longs, targets: Longs) -> Ints:
    """Return the items that precede each target in its session, newest first, padded with ABSENT to CONTEXT_LENGTH."""
    distances = np.arange(1, CONTEXT_LENGTH + 1)
    previous_items = items.take(targets[:, None] - distances, mode="clip")
    return np.where(distances <= prefix_lengths[targets, None], previous_items, np.int32(ABSENT))


@vector_kernel
def _encode_contexts(contexts: Ints, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the normalized, decayed sum of the item vectors in each row of `contexts`, and its original norm."""
    queries, norms = np.zeros((len(contexts), vectors.shape[1]), np.float32), np.zeros(len(contexts), np.float32)
    for row in range(len(contexts)):
        weight, squared_norm = np.float32(1), np.float32(0)
        for step in range(contexts.shape[1]):
            item = contexts[row, step]
            if item != ABSENT:
                for axis in range(vectors.shape[1]):
                    queries[row, axis] += weight * vectors[item, axis]
            weight *= np.float32(STEP_DECAY)
        for axis in range(vectors.shape[1]):
            squared_norm += queries[row, axis] ** 2
        norm = norms[row] = np.sqrt(squared_norm + np.float32(1e-12))
        for axis in range(vectors.shape[1]):
            queries[row, axis] /= norm
    return queries, norms


@vector_kernel
def _apply_adagrad(
    vectors: Floats, squared_gradients: Floats, contexts: Ints, gradients: Floats, learning_rate: float
) -> None:
    """Update each item of `contexts[row]` by `gradients[row]` × STEP_DECAY^step, projected onto the unit sphere."""
    dimension_count = vectors.shape[1]
    for row in range(len(contexts)):
        for step in range(contexts.shape[1]):
            item = contexts[row, step]
            if item == ABSENT:
                break
            radial = squared_norm = np.float32(0)
            for axis in range(dimension_count):
                radial += gradients[row, axis] * vectors[item, axis]
                squared_norm += gradients[row, axis] ** 2
            weight, squared_tangent = STEP_DECAY**step, max(float(squared_norm) - float(radial) ** 2, 0.0)
            squared_gradients[item] += weight**2 * squared_tangent
            step_size = learning_rate * weight / np.sqrt(squared_gradients[item])
            vector_scale, gradient_scale = np.float32(1 + step_size * radial), np.float32(step_size)
            squared_norm = np.float32(1e-12)
            for axis in range(dimension_count):
                vectors[item, axis] = vector_scale * vectors[item, axis] - gradient_scale * gradients[row, axis]
                squared_norm += vectors[item, axis] ** 2
            inverse_norm = np.float32(1 / np.sqrt(squared_norm))
            for axis in range(dimension_count):
                vectors[item, axis] *= inverse_norm


@vector_kernel
def _compute_cosines(context_items: Ints, vectors: Floats, state_to_model_index: Ints, item_indices: Ints) -> Floats:
    """Return the columns of `EmbeddingSource` in shape (3, len(item_indices))."""
    out = np.zeros((3, len(item_indices)), np.float32)
    query = _encode_contexts(context_items.reshape((1, len(context_items))), vectors)[0]
    for row, state_index in enumerate(item_indices):
        item = state_to_model_index[min(state_index, len(state_to_model_index) - 1)]
        score = last = nearest = np.float32(np.nan)
        for step in range(len(context_items) if item != ABSENT else 0):
            context_item = context_items[step]
            if context_item == ABSENT:
                continue
            cosine = np.float32(0)
            for axis in range(vectors.shape[1]):
                cosine += vectors[context_item, axis] * vectors[item, axis]
            last = cosine if step == 0 else last
            nearest = nearest if nearest > cosine or context_item == item else cosine
            score = np.float32(0)
        if score == 0:
            for axis in range(vectors.shape[1]):
                score += query[0, axis] * vectors[item, axis]
        out[0, row], out[1, row], out[2, row] = score, last, nearest
    return out
