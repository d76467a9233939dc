"""Parametric confidence intervals. Each array has one value per visitor, and the confidence level is 1 − `alpha`."""

import msgspec
import numpy as np
from scipy import stats

from reshelf.core.jit import Doubles
from reshelf.evaluation.significance import SIGNIFICANCE_LEVEL


class Estimate(msgspec.Struct):
    """A point estimate with its confidence interval.

    Attributes:
        value: The estimate.
        low: The lower bound. For a mean, None if there is only one visitor or all visitors have the same value.
        high: The upper bound, None under the same condition.
    """

    value: float
    low: float | None = None
    high: float | None = None


def estimate_mean(values: Doubles, alpha: float = SIGNIFICANCE_LEVEL) -> Estimate:
    """Return the mean, with Student's t interval."""
    return _build_t_interval(values.mean(), _compute_variance_of_mean(values), len(values) - 1, alpha)


def estimate_mean_difference(values: Doubles, control: Doubles, alpha: float = SIGNIFICANCE_LEVEL) -> Estimate:
    """Return the mean of `values` minus that of `control`, with Welch's interval."""
    variance, control_variance = _compute_variance_of_mean(values), _compute_variance_of_mean(control)
    total_variance, degrees_of_freedom = variance + control_variance, 0.0
    if total_variance > 0:
        denominator = variance**2 / (len(values) - 1) + control_variance**2 / (len(control) - 1)
        degrees_of_freedom = total_variance**2 / denominator
    return _build_t_interval(values.mean() - control.mean(), total_variance, degrees_of_freedom, alpha)


def estimate_proportion(successes: Doubles, alpha: float = SIGNIFICANCE_LEVEL) -> Estimate:
    """Return the fraction of successes, with Wilson's interval."""
    bounds = stats.binomtest(int(successes.sum()), len(successes)).proportion_ci(1 - alpha, "wilson")
    return Estimate(float(successes.mean()), float(bounds.low), float(bounds.high))


def estimate_proportion_difference(successes: Doubles, control: Doubles, alpha: float = SIGNIFICANCE_LEVEL) -> Estimate:
    """Return the proportion minus that of `control`, with Newcombe's interval, which is valid for rare successes."""
    value, low, high = msgspec.structs.astuple(estimate_proportion(successes, alpha))
    control_value, control_low, control_high = msgspec.structs.astuple(estimate_proportion(control, alpha))
    difference = value - control_value
    lower_margin = float(np.hypot(value - low, control_high - control_value))
    upper_margin = float(np.hypot(high - value, control_value - control_low))
    return Estimate(difference, difference - lower_margin, difference + upper_margin)


def _compute_variance_of_mean(values: Doubles) -> float:
    return values.var(ddof=1) / len(values) if len(values) > 1 else np.nan


def _build_t_interval(value: float, variance: float, degrees_of_freedom: float, alpha: float) -> Estimate:
    if not variance > 0:
        return Estimate(float(value))
    margin = stats.t.isf(alpha / 2, degrees_of_freedom) * np.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin))
