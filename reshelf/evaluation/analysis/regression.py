"""Conditional Poisson regression: the rate ratio of treated to control rows within strata, adjusted for covariates.

The successes of a stratum (the items of one list) are distributed over its rows in proportion to exp(x · β). Whatever
is constant within a stratum, such as the visitor and the page, cancels out, and the estimate does not depend on whether
the log keeps lists without a click. exp(β) is a rate ratio.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshelf.core.jit import Doubles, Records
from reshelf.evaluation.analysis.bootstrap import build_group_sum_matrix

# L2 penalties, which keep β finite under complete separation. The treatment column is almost unpenalized.
COVARIATE_PENALTY, TREATMENT_PENALTY = 0.5, 0.01
KNOT_QUANTILES = (0.2, 0.5, 0.8, 0.95, 1)
MAX_NEWTON_STEPS = 50


class CoefficientEstimate(NamedTuple):
    log_ratio: float
    standard_error: float


def build_spline_basis(values: Doubles) -> list[Doubles]:
    """Return a piecewise linear basis, as columns from 0 to 1, plus an indicator column if any value is NaN."""
    is_missing = np.isnan(values)
    if is_missing.all():
        return []
    known = values[~is_missing]
    minimum = known.min()
    # The quantiles exclude the minimum, because many features are mostly 0 and would get every knot there.
    quantiles = np.quantile(known[known > minimum] if known.max() > minimum else known, KNOT_QUANTILES)
    knots = np.unique([minimum, *quantiles])
    ramps = [np.nan_to_num(np.clip((values - low) / (high - low), 0, 1)) for low, high in pairwise(knots)]
    return [*ramps, is_missing.astype(float)] if is_missing.any() else ramps


def estimate_log_ratio(design: Doubles, successes: Doubles, strata: Records, *clusters: Records) -> CoefficientEstimate:
    """Fit by Newton's method, and return β of the first column of `design` (rows, columns).

    The standard error is clustered two ways, by the two `clusters` (visitors and products). It is never below the
    error with one of them, or with none.
    """
    strata = np.unique(strata, return_inverse=True)[1]
    sum_matrix = build_group_sum_matrix(strata)
    stratum_totals = sum_matrix @ successes
    penalty = np.array([TREATMENT_PENALTY] + [COVARIATE_PENALTY] * (design.shape[1] - 1))

    def evaluate_model(beta: Doubles) -> tuple[Doubles, float]:
        """Return each row's probability within its stratum, and the penalized log-likelihood."""
        weights = np.exp(design @ beta)
        probabilities = weights / (sum_matrix @ weights)[strata]
        return probabilities, successes @ np.log(probabilities) - penalty @ beta**2 / 2

    beta = np.zeros(design.shape[1])
    probabilities, log_likelihood = evaluate_model(beta)
    for _ in range(MAX_NEWTON_STEPS):
        expected = probabilities * stratum_totals[strata]
        means = build_group_sum_matrix(strata, probabilities) @ design
        scaled_rows, scaled_means = design * np.sqrt(expected)[:, None], means * np.sqrt(stratum_totals)[:, None]
        covariance = np.linalg.inv(scaled_rows.T @ scaled_rows - scaled_means.T @ scaled_means + np.diag(penalty))
        gradient = (successes - expected) @ design - penalty * beta
        step = covariance @ gradient
        if step @ gradient < 1e-4:
            break
        while not (proposal := evaluate_model(beta + step))[1] >= log_likelihood:  # NaN also halves the step.
            step /= 2
        beta, (probabilities, log_likelihood) = beta + step, proposal

    influence = (successes - expected) * (design @ covariance[0] - (means @ covariance[0])[strata])
    first, second = (np.unique(cluster, return_inverse=True)[1] for cluster in clusters)
    joint = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    first_variance, second_variance, joint_variance = (
        np.square(np.bincount(indices, influence)).sum() for indices in (first, second, joint)
    )
    variance = max(first_variance + second_variance - joint_variance, first_variance, second_variance, covariance[0, 0])
    return CoefficientEstimate(float(beta[0] + step[0]), float(np.sqrt(variance)))
