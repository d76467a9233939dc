"""Keeps purchased items from moving up in an input list."""

import numpy as np

from reshelf.core.jit import Flags, Floats, Longs, kernel


def cap_purchased_positions(is_purchased: Flags, rows: Longs, scores: Floats) -> tuple[Longs, Floats]:
    """Return `rows` and `scores` with no purchased item above its input position. `is_purchased` is indexed by row.

    An item that moves down takes the score of its new predecessor.
    """
    if not is_purchased.any():
        return rows, scores
    indices = _defer_purchased(is_purchased, rows)
    return rows[indices], np.minimum.accumulate(scores[indices])


@kernel
def _defer_purchased(is_purchased: Flags, rows: Longs) -> Longs:
    """Fill each position with the best remaining item that is allowed there. Returns indices into `rows`."""
    indices, deferred_indices = np.empty(len(rows), np.int64), np.full(len(rows), -1, np.int64)
    next_index = 0
    for position in range(len(rows)):
        # A deferred item outranks all from `next_index` on, and only the one with row == position becomes allowed.
        if deferred_indices[position] >= 0:
            indices[position] = deferred_indices[position]
            continue
        while is_purchased[rows[next_index]] and rows[next_index] > position:
            deferred_indices[rows[next_index]] = next_index
            next_index += 1
        indices[position] = next_index
        next_index += 1
    return indices
