"""Confidence intervals and paired tests. The unit is the visitor, because one visitor's cases are not independent."""

import numpy as np
from numpy.typing import ArrayLike

from reshelf.core.jit import Doubles

RESAMPLE_COUNT = 1_000
SIGNIFICANCE_LEVEL = 0.05  # also 1 minus the confidence level of the intervals
# Values are rounded to this precision, so that floating-point error from the summation order breaks no tie.
ROUNDING_DECIMALS = 12
# Bounds the memory of one batch of resamples: resamples times visitors.
MAX_BATCH_CELLS = 2_000_000


def bootstrap_totals(visitor_sums: Doubles, resample_count: int = RESAMPLE_COUNT, seed: int = 0) -> Doubles:
    """Resample the rows of `visitor_sums` (visitors, columns), and return the column totals (resamples, columns)."""
    rng, visitor_count = np.random.default_rng(seed), len(visitor_sums)
    totals = np.zeros((resample_count, visitor_sums.shape[1]))
    batch_size = max(MAX_BATCH_CELLS // max(visitor_count, 1), 1)
    for start in range(0, resample_count if visitor_count else 0, batch_size):
        batch = totals[start : start + batch_size]
        counts = [np.bincount(rng.integers(visitor_count, size=visitor_count), minlength=visitor_count) for _ in batch]
        batch[:] = np.array(counts, np.float64) @ visitor_sums
    return totals


def compute_percentile_interval(resamples: Doubles) -> Doubles:
    """Return the lower and upper bounds of the 95% interval of a statistic whose resamples lie along axis 0."""
    return np.nanquantile(resamples, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2], axis=0)


def run_paired_tests(differences: Doubles) -> tuple[Doubles, Doubles]:
    """Return the two-sided p-values of the t-test and the Wilcoxon test, for `differences` (visitors, pairs)."""
    from scipy import stats

    differences = differences.round(ROUNDING_DECIMALS)
    p_t, p_wilcoxon = np.ones((2, differences.shape[1]))
    if len(differences) > 1 and (is_nonzero := differences.any(axis=0)).any():
        p_wilcoxon[is_nonzero] = stats.wilcoxon(differences[:, is_nonzero], method="asymptotic").pvalue
        with np.errstate(divide="ignore"):  # A constant difference has a standard error of 0, so t is infinite.
            t_statistics = np.abs(differences.mean(axis=0)[is_nonzero]) / stats.sem(differences[:, is_nonzero])
        p_t[is_nonzero] = 2 * stats.t.sf(t_statistics, len(differences) - 1)
    return p_t, p_wilcoxon


def apply_holm_correction(p_values: ArrayLike) -> Doubles:
    """Correct `p_values` for multiple comparisons, by Holm's step-down method."""
    raw = np.asarray(p_values, np.float64)
    order = np.argsort(raw)
    corrected = np.empty_like(raw)
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return corrected
