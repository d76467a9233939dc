import numpy as np
import pytest
from scipy import optimize, special

from reshelf.evaluation.analysis.regression import COVARIATE_PENALTY, TREATMENT_PENALTY, estimate_log_ratio


def test_estimate_log_ratio_matches_scipy_optimum():
    rng = np.random.default_rng(0)
    design = rng.random((300, 4, 3))
    successes = rng.random((300, 4)) < 0.1 * np.exp(design @ [1, -1, 0.5])

    def compute_loss(beta):
        log_likelihood = special.log_softmax(design @ beta, axis=1)[successes].sum()
        return np.dot([TREATMENT_PENALTY, COVARIATE_PENALTY, COVARIATE_PENALTY], beta**2) / 2 - log_likelihood

    strata = np.repeat(np.arange(300), 4)
    actual = estimate_log_ratio(design.reshape(-1, 3), successes.ravel(), strata, strata, np.arange(1_200))
    assert actual.log_ratio == pytest.approx(optimize.minimize(compute_loss, np.zeros(3)).x[0], abs=1e-3)


@pytest.mark.parametrize("cluster", ["visitors", "products"])
def test_estimate_log_ratio_interval_covers_zero_when_rows_are_clustered(cluster):
    rng, covered_count = np.random.default_rng(0), 0
    strata = np.repeat(np.arange(1_500), 4)
    for _ in range(100):
        visitors, products = strata % 60, rng.integers(60, size=len(strata))
        is_treated = (products % 2).astype(float)
        # Each visitor prefers one group, or each product has a random effect. The true log ratio is 0.
        if cluster == "visitors":
            random_effects = rng.normal(size=60)[visitors] * (is_treated - 0.5)
        else:
            random_effects = rng.normal(0, 0.5, 60)[products]
        successes = rng.random(len(strata)) < 0.15 * np.exp(random_effects)
        actual = estimate_log_ratio(is_treated[:, None], successes, strata, visitors, products)
        covered_count += abs(actual.log_ratio) < 2 * actual.standard_error
    assert 90 <= covered_count < 100
