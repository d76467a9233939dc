import numpy as np
import pytest

from reshelf.core.top_k import select_top_k


@pytest.mark.parametrize("seed", range(30))
def test_select_top_k_equals_truncated_stable_sort(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([-1, 0, np.nan, 1e-30, 0.5, 1, 2, 3], rng.integers(200)).astype(np.float32)
    k = int(rng.integers(100))
    positive_indices = [index for index, score in enumerate(scores) if score > 0]
    expected = sorted(positive_indices, key=lambda index: -scores[index])[:k]
    assert select_top_k(scores, k).tolist() == sorted(expected)
