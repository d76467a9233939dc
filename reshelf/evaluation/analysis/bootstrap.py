"""Cluster bootstrap for statistics of row sums. Visitors are resampled, because one visitor's rows are correlated."""

from functools import lru_cache

import numpy as np
import polars as pl
from scipy import sparse

from reshelf.core.jit import Doubles, Records
from reshelf.evaluation.significance import bootstrap_totals, compute_percentile_interval

# More visitors than this are resampled in random buckets, which gives equivalent intervals at a bounded cost.
MAX_BOOTSTRAP_BUCKETS = 300
RESAMPLE_COUNT = 500

# With fewer successes, or fewer visitors with a success, confidence intervals are unreliable.
MIN_SUCCESSES, MIN_VISITORS = 10, 30


def bootstrap_sums(visitors: pl.Series, values: Doubles | sparse.sparray, seed: int) -> Doubles:
    """Return the column sums of `values` (rows, columns): row 0 for the sample, then one row per resample."""
    distinct_visitors, visitor_indices = np.unique(visitors.to_numpy(), return_inverse=True)
    bucket_count = min(len(distinct_visitors), MAX_BOOTSTRAP_BUCKETS)
    buckets = np.random.default_rng(seed).permutation(len(distinct_visitors))[visitor_indices] % bucket_count
    return _draw_bucket_counts(bucket_count, seed) @ (build_group_sum_matrix(buckets) @ values)


@lru_cache(16)
def _draw_bucket_counts(bucket_count: int, seed: int) -> Doubles:
    """Return each bucket's multiplicity: row 0 for the sample, then one row per resample."""
    return np.vstack([np.ones(bucket_count), bootstrap_totals(np.eye(bucket_count), RESAMPLE_COUNT, seed)])


def add_confidence_interval(name: str, values: Doubles, is_reliable: Records | bool = True) -> dict[str, Doubles]:
    """Return the columns `name`, `name_low` and `name_high` for a statistic of `bootstrap_sums`.

    The bounds of the 95% interval are NaN where `is_reliable` is false.
    """
    low, high = np.where(is_reliable, compute_percentile_interval(np.where(is_reliable, values[1:], 0)), np.nan)
    return {name: values[0], f"{name}_low": low, f"{name}_high": high}


def build_group_sum_matrix(group_indices: Records, weights: Doubles | None = None) -> sparse.csc_array:
    """Return the (groups, rows) matrix whose product with a matrix of rows is their weighted sum by group."""
    weights = np.ones(len(group_indices)) if weights is None else weights
    return sparse.csc_array((weights, group_indices, np.arange(len(group_indices) + 1)))


def has_enough_samples(rows: pl.DataFrame, label: str) -> bool:
    """Return whether each outcome of `label` occurs for at least MIN_VISITORS visitors."""
    outcomes = rows.select("visitor", label).unique()[label]
    return min(outcomes.sum(), (~outcomes).sum()) >= MIN_VISITORS
