import numpy as np
import pytest
from scipy import stats

from reshelf.evaluation.significance import (
    apply_holm_correction,
    bootstrap_totals,
    compute_percentile_interval,
    run_paired_tests,
)


def test_bootstrap_interval_of_mean_matches_normal_interval():
    values = np.random.default_rng(0).normal(5, 2, 3_000)
    totals = bootstrap_totals(np.column_stack([values, np.ones(len(values))]))
    expected = values.mean() + np.array([-1.96, 1.96]) * stats.sem(values)
    assert compute_percentile_interval(totals[:, 0] / totals[:, 1]) == pytest.approx(expected, abs=0.01)


def test_run_paired_tests_matches_scipy():
    treatment, control = np.random.default_rng(0).normal(size=(2, 200))
    p_t, p_wilcoxon = run_paired_tests(np.column_stack([treatment - control, treatment - treatment]))
    assert p_t == pytest.approx([stats.ttest_rel(treatment, control).pvalue, 1])
    assert p_wilcoxon == pytest.approx([stats.wilcoxon(treatment, control).pvalue, 1])


def test_apply_holm_correction_matches_worked_example():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
