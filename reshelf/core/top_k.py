"""Top-k selection without sorting, by bisection on the bit patterns of the scores."""

import numpy as np

from reshelf.core.jit import Floats, Ints, kernel, kernel_helper


@kernel
def select_top_k(scores: Floats, k: int) -> Ints:
    """Return the indices of up to `k` highest positive scores, in ascending order. Ties go to the lower index."""
    # Positive floats have the same order as their bit patterns.
    bits, keys, max_key = scores.view(np.int32), np.empty(len(scores), np.int32), np.int32(0)
    for index in range(len(keys)):
        keys[index] = bits[index] if scores[index] > 0 else 0
        max_key = max(max_key, keys[index])
    threshold, above_count = _find_threshold(keys, int(max_key), k)
    end, remaining_ties = np.uint64(0), (k - above_count) * (threshold > 0)
    for index in range(len(keys)):
        key, keys[end] = keys[index], index
        end += np.uint64((key > threshold) | ((key == threshold) & (remaining_ties > 0)))
        remaining_ties -= key == threshold
    return keys[:end]


@kernel_helper
def _find_threshold(keys: Ints, max_key: int, k: int) -> tuple[int, int]:
    """Return a threshold and the number of keys above it: either exactly `k`, or fewer at the lowest such threshold.

    Bisection takes about 20 passes over `keys`, but they are vectorized, so it is faster than quickselect.
    """
    low, high, above_count, middle = 0, max_key, 0, 0
    while low < high and above_count < k:
        threshold, count = np.int32(middle), np.int32(0)
        for index in range(len(keys)):
            count = np.int32(count + np.int32(keys[index] > threshold))
        if count <= k:
            high, above_count = middle, int(count)
        else:
            low = middle + 1
        middle = (low + high) // 2
    return high, above_count
