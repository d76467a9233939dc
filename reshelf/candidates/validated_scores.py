"""Validation of a plug-in source's scores. Kernels do not check array bounds, so a wrong shape would corrupt memory."""

from typing import NamedTuple

import numpy as np

from reshelf.candidates.base import CandidateSource
from reshelf.candidates.scores import DotProductScores, ItemScores, SparseScores
from reshelf.core.jit import Floats, Ints
from reshelf.state.request_context import RequestContext


class ValidatedScores(NamedTuple):
    """Wraps a plug-in's `ItemScores`. It converts dtypes, and raises `ValueError` for invalid shapes or values."""

    item_scores: ItemScores
    source: CandidateSource
    item_count: int

    def get_top_k(self, k: int) -> Ints:
        items = np.asarray(self.item_scores.get_top_k(k))
        if items.ndim != 1 or (len(items) and items.dtype.kind not in "iu"):
            raise _make_error(self.source, "a vector of item indices from get_top_k", f"{items.dtype} {items.shape}")
        if len(items) and not 0 <= items.min() <= items.max() < self.item_count:
            expected = f"item indices from 0 to {self.item_count - 1}"
            raise _make_error(self.source, expected, f"{items.min()} to {items.max()}")
        return np.ascontiguousarray(items, np.int32)

    def get_scores(self, item_indices: Ints) -> Floats:
        scores = np.ascontiguousarray(self.item_scores.get_scores(item_indices), np.float32)
        if scores.shape != (shape := (len(self.source.columns), len(item_indices))):
            raise _make_error(self.source, f"scores of shape (len(columns), len(item_indices)) = {shape}", scores.shape)
        if np.isinf(scores).any():
            raise _make_error(self.source, "finite float32 scores or NaN", scores[np.isinf(scores)][0])
        return scores


def compute_item_scores(source: CandidateSource, context: RequestContext) -> ItemScores:
    """Call `source.score_items`, and wrap a plug-in's result in `ValidatedScores`."""
    item_scores = source.score_items(context)
    if not source.is_plugin:
        return item_scores
    if isinstance(item_scores, SparseScores):
        if (shape := np.shape(item_scores.table))[1:] != (1 + len(source.columns),):
            raise _make_error(source, f"a table of item indices and the columns {source.columns}", f"shape {shape}")
    elif isinstance(item_scores, DotProductScores):
        shape = (len(item_scores.model_to_state_index), len(item_scores.query))
        if item_scores.vectors.shape != shape:
            expected = f"vectors of shape (len(model_to_state_index), len(query)) = {shape}"
            raise _make_error(source, expected, item_scores.vectors.shape)
    elif not (hasattr(item_scores, "get_top_k") and hasattr(item_scores, "get_scores")):
        raise _make_error(source, "ItemScores, such as SparseScores.from_items(...)", type(item_scores).__name__)
    return ValidatedScores(item_scores, source, len(context.state.id_maps.items))


def _make_error(source: CandidateSource, expected: str, actual: object) -> ValueError:
    return ValueError(f"{type(source).__name__}.score_items: expected {expected}, got {actual}")
