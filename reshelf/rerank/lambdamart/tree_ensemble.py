"""Compiled inference for LightGBM's trees, after QuickScorer (Lucchese et al., 2015).

Each item has a bit mask over the leaves of a tree. Every split at which it would go right eliminates the leaves of
the left subtree, and the lowest remaining bit is its leaf. No branch depends on the data, so the item loop vectorizes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from reshelf.core.jit import Floats, Record, Records, kernel, kernel_helper

MAX_LEAVES = 31
SIMD_WIDTH = 8  # items in a vector register
SPLIT_BATCH_SIZE = 5  # `_eliminate_leaves` is unrolled for this number

SPLIT_DTYPE = np.dtype([("input", "u4"), ("threshold", "f4"), ("left_leaves", "u4")])
INPUT_DTYPE = np.dtype([("feature", "i4"), ("nan_value", "f4")])

# Bits of LightGBM's `decision_type`.
MISSING_GOES_LEFT, MISSING_IS_NAN = 2, 8


class TreeEnsemble(NamedTuple):
    inputs: Records  # a feature's row, and the infinity that replaces its NaN to select the default branch
    splits: Records  # (tree_count, split_count), padded with splits that eliminate no leaf
    leaf_values: Floats  # (tree_count, MAX_LEAVES + 1), from left to right
    leaf_counts: Floats  # the number of training rows in each leaf
    right_leaves: Records  # the leaf mask of each split's right subtree

    @classmethod
    def from_lightgbm_text(cls, text: str, feature_rows: Sequence[int]) -> "TreeEnsemble":
        """Parse LightGBM's text format. `feature_rows` maps the model's features to rows of the matrix to score."""
        sections = text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.split("=", 1) for line in section.splitlines() if "=" in line) for section in sections]
        max_split_count = max((int(tree["num_leaves"]) - 1 for tree in trees), default=0)
        splits = np.zeros((len(trees), -(-max_split_count // SPLIT_BATCH_SIZE) * SPLIT_BATCH_SIZE), SPLIT_DTYPE)
        leaf_values = np.zeros((len(trees), MAX_LEAVES + 1), np.float32)
        arrays = splits, leaf_values, np.zeros_like(leaf_values), np.zeros(splits.shape, np.uint32)
        input_indices: dict[tuple[int, float], int] = {}
        for tree, *tree_arrays in zip(trees, *arrays, strict=True):
            _parse_tree(tree, feature_rows, input_indices, *tree_arrays)
        return cls(np.array(list(input_indices), INPUT_DTYPE), *arrays)

    def score(self, features: Floats) -> Floats:
        """Return each item's score, for `features` of shape (feature_count, item_count)."""
        return _score_items(self, features)

    def find_leaves(self, features: Floats) -> Records:
        """Return the index of each item's leaf in each tree, in shape (tree_count, item_count)."""
        return _find_leaves(self, features)


def _parse_tree(tree: dict[str, str], feature_rows: Sequence[int], input_indices: dict, *tree_arrays: Records) -> None:
    """Fill `tree_arrays`, which are one tree's rows of the ensemble's arrays, and add its inputs to `input_indices`."""
    splits, leaf_values, leaf_counts, right_leaves = tree_arrays
    features, decision_types, left_children, right_children = (
        list(map(int, tree[key].split())) for key in ("split_feature", "decision_type", "left_child", "right_child")
    )
    thresholds, values, counts = (
        list(map(float, tree[key].split())) or [0.0] for key in ("threshold", "leaf_value", "leaf_count")
    )

    def index_leaves(node: int, first_leaf: int) -> int:
        """Index the subtree's leaves from `first_leaf`, and return the next free index. A negative `node` is a leaf."""
        if node < 0:
            leaf_values[first_leaf], leaf_counts[first_leaf] = values[~node], counts[~node]
            return first_leaf + 1
        first_right_leaf = index_leaves(left_children[node], first_leaf)
        # A split without NaN in its training data treats NaN as zero.
        flags = decision_types[node]
        is_nan_left = flags & MISSING_GOES_LEFT if flags & MISSING_IS_NAN else thresholds[node] >= 0
        input_key = feature_rows[features[node]], -np.inf if is_nan_left else np.inf
        input_index = input_indices.setdefault(input_key, len(input_indices))
        splits[node] = (input_index, _floor_to_float32(thresholds[node]), (1 << first_right_leaf) - (1 << first_leaf))
        end = index_leaves(right_children[node], first_right_leaf)
        right_leaves[node] = (1 << end) - (1 << first_right_leaf)
        return end

    index_leaves(0 if features else -1, 0)


def _floor_to_float32(value: float) -> np.float32:
    """Round `value` down, so that `x > value` has the same result for every float32 x."""
    limit = float(np.finfo(np.float32).max)
    rounded = np.float32(min(max(value, -limit), limit))
    return np.nextafter(rounded, np.float32(-np.inf)) if float(rounded) > value > -limit else rounded


@kernel
def _score_items(ensemble: TreeEnsemble, features: Floats) -> Floats:
    item_count = features.shape[1]
    padded_count = -(-item_count // SIMD_WIDTH) * SIMD_WIDTH
    input_values = np.zeros((len(ensemble.inputs), padded_count), np.float32)
    _gather_inputs(input_values, ensemble.inputs, features)
    scores, eliminated = np.zeros(item_count, np.float32), np.zeros(padded_count, np.uint32)
    for tree in range(len(ensemble.splits)):
        for start in range(0, ensemble.splits.shape[1], SPLIT_BATCH_SIZE):
            _eliminate_leaves(ensemble.splits[tree], start, input_values, eliminated)
        for item in range(item_count):
            leaf: Any = trailing_zeros(np.uint32(~eliminated[item]))  # type: ignore[call-arg]
            scores[item] += ensemble.leaf_values[tree, leaf]
        for item in range(padded_count):
            eliminated[item] = 0
    return scores


@kernel
def _find_leaves(ensemble: TreeEnsemble, features: Floats) -> Records:
    input_values = np.zeros((len(ensemble.inputs), features.shape[1]), np.float32)
    _gather_inputs(input_values, ensemble.inputs, features)
    leaves = np.zeros((len(ensemble.splits), features.shape[1]), np.uint32)
    for tree in range(len(leaves)):
        eliminated = leaves[tree]
        for start in range(0, ensemble.splits.shape[1], SPLIT_BATCH_SIZE):
            _eliminate_leaves(ensemble.splits[tree], start, input_values, eliminated)
        for item in range(len(eliminated)):
            leaves[tree, item] = trailing_zeros(np.uint32(~eliminated[item]))  # type: ignore[call-arg]
    return leaves


@kernel_helper
def _gather_inputs(input_values: Floats, inputs: Records, features: Floats) -> None:
    for row in range(len(inputs)):
        feature, nan_value = inputs[row].feature, inputs[row].nan_value
        for item in range(features.shape[1]):
            value = features[feature, item]
            input_values[row, item] = nan_value if np.isnan(value) else value


@kernel_helper
def _eliminate_leaves(splits: Records, start: int, input_values: Floats, eliminated: Records) -> None:
    """Apply SPLIT_BATCH_SIZE splits from `start` to each item's mask in `eliminated`."""
    # `batch` is a copy, so that the compiler keeps it in registers for the whole loop.
    batch = (
        _unpack_split(splits[start]),
        _unpack_split(splits[start + 1]),
        _unpack_split(splits[start + 2]),
        _unpack_split(splits[start + 3]),
        _unpack_split(splits[start + 4]),
    )
    for item in range(len(eliminated)):
        mask = eliminated[item]
        for input_index, threshold, left_leaves in batch:
            mask |= left_leaves if input_values[input_index, item] > threshold else np.uint32(0)
        eliminated[item] = mask


@kernel_helper
def _unpack_split(split: Record) -> tuple[int, float, int]:
    return split.input, split.threshold, split.left_leaves
