"""A random forest. scikit-learn trains it, and a kernel runs the inference."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Count
from reshelf.core.jit import Flags, Floats, Records, kernel
from reshelf.core.progress import show_step
from reshelf.rerank.pointwise.base import ClassifierReranker
from reshelf.store.model_store import ModelArrays

NO_CHILD = -1

# Part of the model format. `value` is a split's threshold, or a leaf's fraction of positive examples.
NODE_DTYPE = np.dtype([("value", "f8"), ("feature", "i4"), ("left", "i4"), ("right", "i4"), ("if_missing", "i4")])


@dataclass(kw_only=True)
class RandomForestReranker(ClassifierReranker):
    """score(i) = the probability that i is purchased, averaged over the trees."""

    trees: Annotated[int, Meta(ge=1, le=1_000)] = 23
    depth: Count = 49
    min_leaf: Annotated[float, Meta(gt=0, le=0.5)] = 0.02  # a fraction of the examples

    def fit_parameters(self, features: Floats, labels: Flags) -> ModelArrays:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(
            self.trees, max_depth=self.depth, min_samples_leaf=self.min_leaf, random_state=self.seed % 2**32
        )
        with show_step("Training the random forest"):
            trees = [estimator.tree_ for estimator in forest.fit(features.T, labels).estimators_]
        nodes_by_tree = np.zeros((len(trees), max(tree.node_count for tree in trees)), NODE_DTYPE)
        for tree, padded_nodes in zip(trees, nodes_by_tree, strict=True):
            nodes = padded_nodes[: tree.node_count]
            nodes["left"], nodes["right"], nodes["feature"] = tree.children_left, tree.children_right, tree.feature
            nodes["if_missing"] = np.where(tree.missing_go_to_left, nodes["left"], nodes["right"])
            nodes["value"] = np.where(nodes["left"] == NO_CHILD, tree.value[:, 0, 1], tree.threshold)
        return {"nodes": nodes_by_tree}

    def predict(self, features: Floats) -> Floats:
        return _traverse_trees(self.model["nodes"], np.ascontiguousarray(features.T))


@kernel
def _traverse_trees(nodes_by_tree: Records, features_by_item: Floats) -> Floats:
    """Return each item's mean leaf value."""
    scores = np.zeros(len(features_by_item), np.float32)
    for tree in range(len(nodes_by_tree)):
        for item in range(len(features_by_item)):
            node = nodes_by_tree[tree, 0]
            while node.left != NO_CHILD:
                value = features_by_item[item, node.feature]
                child = node.if_missing if np.isnan(value) else node.left if value <= node.value else node.right
                node = nodes_by_tree[tree, child]
            scores[item] += node.value / len(nodes_by_tree)
    return scores
