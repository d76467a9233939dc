import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from reshelf.evaluation.analysis import univariate


def test_measures_match_quinlan_weather_example():
    outlook = np.array([[2, 3], [4, 0], [3, 2]], float)
    assert univariate.compute_information_gain(outlook) == pytest.approx(0.247, abs=5e-4)
    assert univariate.compute_gain_ratio(outlook) == pytest.approx(0.156, abs=5e-4)


@pytest.mark.parametrize("value_count", [2, 7, 1_000])
def test_compute_feature_weights_matches_scipy(value_count):
    rng = np.random.default_rng(value_count)
    views = rng.integers(value_count, size=2_000).astype(float)
    clicked = rng.permutation(2_000) + 1_000 * views / value_count
    views[rng.random(2_000) < 0.1] = np.nan
    rows = pl.DataFrame({"visitor": np.arange(2_000), "views": views, "clicked": clicked.argsort().argsort() >= 1_000})
    actual = univariate.compute_feature_weights(rows.fill_nan(None), "clicked", ["views"], seed=0).row(0, named=True)

    bins = univariate.bin_values(views)
    assert len(set(bins)) == min(value_count, 10) + 1
    counts = stats.contingency.crosstab(bins, rows["clicked"]).count
    expected_gain = mutual_info_score(bins, rows["clicked"]) / np.log(2)
    assert actual["chi_squared"] == pytest.approx(stats.chi2_contingency(counts, correction=False).statistic)
    assert actual["information_gain"] == pytest.approx(expected_gain)
    assert actual["gain_ratio"] == pytest.approx(expected_gain / stats.entropy(counts.sum(1), base=2))
    assert 0 < actual["gain_ratio_low"] < actual["gain_ratio"] < actual["gain_ratio_high"]


def test_balance_classes_keeps_every_minority_row():
    rows = pl.DataFrame({"row": range(1_000), "bought": np.arange(1_000) < 40})
    sample = univariate.balance_classes(rows, "bought", seed=0)
    assert (len(sample), sample["row"].n_unique(), sample["bought"].sum()) == (80, 80, 40)


def test_select_varying_features_omits_nearly_constant_feature():
    rows = pl.DataFrame({"rare": [1] + [0] * 99, "varying": [1, None] * 50})
    assert univariate.select_varying_features(rows, ["rare", "varying"]) == ["varying"]


def test_compute_correlations_matches_scipy():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=500)
    columns = {name: np.round(shared + rng.normal(size=500)) for name in univariate.CORRELATION_FEATURES}
    columns["position"][:100] = np.nan
    actual = univariate.compute_correlations(pl.DataFrame(columns | {"visitor": np.arange(500)}).fill_nan(None), seed=0)
    assert len(actual) == 36
    for feature, other, coefficient, *_ in actual.rows():
        assert coefficient == pytest.approx(
            stats.spearmanr(columns[feature], columns[other], nan_policy="omit").statistic
        )
