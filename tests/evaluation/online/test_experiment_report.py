"""The report of `reshelf experiment`, and its confidence intervals."""

import json
from datetime import timedelta

import numpy as np
import pytest
from scipy import stats

from reshelf import InputError
from reshelf.evaluation.online import intervals
from tests.ranking.helpers import (
    NOON,
    get_arm,
    make_event,
    open_experiment_shop,
    run_experiment_command,
)


def test_report_counts_each_visitor_once_from_first_exposure(tmp_path):
    with open_experiment_shop(tmp_path) as shop:
        arms = {f"s{n}": get_arm(shop, session=f"s{n}", shown=3, time=NOON) for n in range(30)}
        control, new = ([s for s in arms if arms[s] == f"spring/{name}"] for name in ("control", "new"))
        shop.observe(
            [
                *(make_event("click", "a", session=session) for session in [*new, new[0], control[0]]),
                make_event("purchase", "a", -60, session=control[0], price=500),
                make_event("purchase", "a", session="outsider", price=500),
                make_event("view", "b", session=new[0], user="u", price=20),
                make_event("purchase", "b", 2_000, user="u", quantity=3),
                make_event("refund", "b", 3_000, user="u"),
                make_event("purchase", "c", session=new[1]),
            ]
        )
    report = json.loads(run_experiment_command(tmp_path, "--json"))["experiment"]
    control_result, new_result = report["arms"]
    assert [(a["arm"], a["visitors"], a["models"]) for a in (control_result, new_result)] == [
        ("control", len(control), ["original"]),
        ("new", len(new), ["rules"]),
    ]
    for result, expected_totals in ((control_result, [1, 0, 0]), (new_result, [len(new) + 1, 2, 40])):
        actual_totals = [measure["value"] * result["visitors"] for measure in result["measures"].values()]
        assert actual_totals == pytest.approx(expected_totals)
    assert (report["split"]["sound"], report["crossed"], report["unpriced_purchases"]) == (True, 0, 1)
    verdicts = [line.rpartition(": ")[2] for line in run_experiment_command(tmp_path).splitlines() if "): " in line]
    assert verdicts == ["better", "no clear difference", "no clear difference"]
    (tmp_path / "reshelf.toml").unlink()
    assert json.loads(run_experiment_command(tmp_path, "--json"))["experiment"] == report | {"split": None}


def test_report_detects_sample_ratio_mismatch_when_arm_logs_no_lists(tmp_path):
    with open_experiment_shop(tmp_path) as shop:
        for user in map(str, range(60)):
            if get_arm(shop, user=user) == "spring/new":
                get_arm(shop, user=user, shown=1, time=NOON)
        for number in range(10):
            get_arm(shop, user=f"late{number}", shown=1, time=NOON + timedelta(days=1))
    assert "Do not trust" in run_experiment_command(tmp_path)
    assert "The sample ratio matches" in run_experiment_command(tmp_path, "--since", "2025-03-02")


def test_report_raises_when_log_has_no_experiment(empty_shop):
    with pytest.raises(InputError, match="no A/B test"):
        run_experiment_command(empty_shop.directory)
    with pytest.raises(InputError, match="no visitor of experiment 'autumn'"):
        run_experiment_command(empty_shop.directory, "--name", "autumn")


def test_intervals_match_reference_values():
    values, control = np.random.default_rng(0).exponential(size=50), np.random.default_rng(1).normal(size=20)
    actual = intervals.estimate_mean_difference(values, control)
    expected = stats.ttest_ind(values, control, equal_var=False).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(expected)
    # Newcombe's worked example: 56 of 70 against 48 of 80.
    actual = intervals.estimate_proportion_difference(np.arange(70) < 56, np.arange(80) < 48)
    assert (actual.low, actual.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert intervals.estimate_mean(np.ones(1)).low is None
    assert intervals.estimate_mean_difference(np.ones(5), np.ones(1)).low is None
