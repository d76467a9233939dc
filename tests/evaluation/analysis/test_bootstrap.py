import numpy as np
import polars as pl
import pytest
from scipy import stats

from reshelf.evaluation.analysis.bootstrap import add_confidence_interval, bootstrap_sums


def test_bootstrap_sums_resamples_visitors_not_rows():
    means = np.random.default_rng(0).normal(size=2_000)
    values = np.column_stack([np.repeat(means, 25), np.ones(50_000)])
    sums = bootstrap_sums(pl.Series(np.repeat(np.arange(2_000), 25)), values, seed=0)
    actual = add_confidence_interval("mean", sums[:, 0] / sums[:, 1])
    assert actual["mean"] == pytest.approx(means.mean())
    assert actual["mean_high"] - actual["mean_low"] == pytest.approx(2 * 1.96 * stats.sem(means), rel=0.15)
