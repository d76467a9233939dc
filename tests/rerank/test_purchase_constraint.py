import numpy as np
import pytest

from reshelf.rerank.purchase_constraint import cap_purchased_positions


@pytest.mark.parametrize("seed", range(20))
def test_cap_purchased_positions_matches_reference(seed):
    rng = np.random.default_rng(seed)
    rows, is_purchased = rng.permutation(15), rng.random(15) < seed / 19
    expected = []
    for position in range(15):
        expected.append(next(row for row in rows if row not in expected and (row <= position or not is_purchased[row])))
    actual, _ = cap_purchased_positions(is_purchased, rows, np.arange(15, 0, -1, dtype=np.float32))
    assert actual.tolist() == expected
