"""Attribution of a tree ensemble's scores to feature groups."""

from collections.abc import Sequence

import numpy as np

from reshelf.core.jit import Floats, Records, kernel
from reshelf.rerank.lambdamart.tree_ensemble import TreeEnsemble


class SaabasAttribution:
    """Saabas's method: each split on the path to a leaf contributes the change in the tree's expected value."""

    def __init__(self, ensemble: TreeEnsemble, group_by_row: Sequence[str]) -> None:
        """Precompute each leaf's contributions. `group_by_row` names the group of each row of the feature matrix."""
        self._ensemble, self._group_names = ensemble, list(dict.fromkeys(group_by_row))
        splits, values, counts = ensemble.splits, ensemble.leaf_values, ensemble.leaf_counts
        leaf_bits = 1 << np.arange(values.shape[1], dtype=np.uint32)
        left, right = (masks[..., None] & leaf_bits > 0 for masks in (splits["left_leaves"], ensemble.right_leaves))

        def compute_mean(leaves: Records) -> Floats:
            return leaves @ (values * counts)[..., None] / np.fmax(leaves @ counts[..., None], 1)

        parent_mean = compute_mean(left | right)
        # Like `left` and `right`, `deltas` has shape (tree_count, split_count, leaf_count).
        deltas = left * (compute_mean(left) - parent_mean) + right * (compute_mean(right) - parent_mean)
        group_by_split = np.array(group_by_row)[ensemble.inputs["feature"]][splits["input"]]
        is_in_group = group_by_split[..., None] == np.array(self._group_names)
        self._leaf_contributions = deltas.transpose(0, 2, 1) @ is_in_group

    def compute_contributions(self, features: Floats) -> dict[str, Floats]:
        """Return each group's contribution to each item. They sum to its score minus the mean training score."""
        contributions = _sum_contributions(self._leaf_contributions, self._ensemble.find_leaves(features))
        return dict(zip(self._group_names, contributions.T, strict=True))


@kernel
def _sum_contributions(leaf_contributions: Floats, leaves: Records) -> Floats:
    """Sum over the trees. The result has shape (item_count, group_count)."""
    sums = np.zeros((leaves.shape[1], leaf_contributions.shape[2]), np.float32)
    for tree in range(len(leaves)):
        for item in range(len(sums)):
            for group in range(leaf_contributions.shape[2]):
                sums[item, group] += leaf_contributions[tree, leaves[tree, item], group]
    return sums
