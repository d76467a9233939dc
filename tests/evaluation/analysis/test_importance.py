import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from reshelf.evaluation.analysis.importance import compute_pairwise_win_rate


def test_compute_pairwise_win_rate_matches_scikit_learn_auc():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"peers": [0, 1] * 100, "score": rng.integers(8, size=200), "clicked": rng.random(200) < 0.3})
    for _, stratum in rows.with_columns(win_rate=compute_pairwise_win_rate("score", "clicked")).group_by("peers"):
        assert stratum.filter("clicked")["win_rate"].mean() == pytest.approx(
            roc_auc_score(stratum["clicked"], stratum["score"])
        )
