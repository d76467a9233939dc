"""The dissertation's univariate feature weights, and the correlations between the factors."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import entr

from reshelf.core.jit import Doubles, Records
from reshelf.evaluation.analysis.bootstrap import MIN_VISITORS, add_confidence_interval, bootstrap_sums
from reshelf.evaluation.analysis.factors import FACTOR_BY_FEATURE

BIN_COUNT = 10
# A feature that differs from its mode in only a few rows could get the highest gain ratio by chance.
MIN_NON_MODAL_ROWS = 30
CORRELATION_FEATURES = (
    "viewed_before",
    "popularity_day",
    "popularity_week",
    "discount_level",
    "brand_ratio_1",
    "category_ratio_1",
    "color_ratio_1",
    "price_level_ratio_1",
    "position",
)


def balance_classes(rows: pl.DataFrame, label: str, seed: int) -> pl.DataFrame:
    """Return all rows of the minority class of `label`, and a random sample of equal size from the majority class."""
    classes = [rows.filter(pl.col(label) == outcome) for outcome in (True, False)]
    return pl.concat(class_rows.sample(min(map(len, classes)), seed=seed) for class_rows in classes)


def bin_values(values: Records) -> Records:
    """Return bin indices: one bin per value for up to BIN_COUNT values, otherwise deciles. NaN gets bin BIN_COUNT."""
    known = values[~np.isnan(values)]
    edges = np.unique(known)
    if len(edges) > BIN_COUNT:
        edges = np.quantile(known, np.arange(1, BIN_COUNT) / BIN_COUNT, method="inverted_cdf")
    return np.where(np.isnan(values), BIN_COUNT, np.searchsorted(edges, values))


def compute_information_gain(counts: Doubles) -> Doubles:
    """Return H(label) − H(label | bin), in bits. `counts` has the shape (..., bins, classes)."""
    joint_entropy = _compute_entropy(counts.reshape(*counts.shape[:-2], -1))
    return np.maximum(_compute_entropy(counts.sum(-2)) + _compute_entropy(counts.sum(-1)) - joint_entropy, 0)


def compute_gain_ratio(counts: Doubles) -> Doubles:
    """Return the information gain divided by H(bin), which removes the advantage of having many bins."""
    return compute_information_gain(counts) / np.maximum(_compute_entropy(counts.sum(-1)), 1e-12)


def compute_chi_squared(counts: Doubles) -> Doubles:
    """Return Σ (observed − expected)² / expected, without a continuity correction."""
    expected = counts.sum(-1, keepdims=True) * counts.sum(-2, keepdims=True) / counts.sum((-2, -1), keepdims=True)
    return ((counts - expected) ** 2 / np.maximum(expected, 1e-12)).sum((-2, -1))


# The keys are public: they name columns of the `weights` table.
MEASURE_BY_COLUMN = {
    "gain_ratio": compute_gain_ratio,
    "chi_squared": compute_chi_squared,
    "information_gain": compute_information_gain,
}


def _compute_entropy(counts: Doubles) -> Doubles:
    return entr(counts / counts.sum(-1, keepdims=True)).sum(-1) / np.log(2)


def select_varying_features(rows: pl.DataFrame, features: Iterable[str]) -> list[str]:
    """Return the features that differ from their mode in at least MIN_NON_MODAL_ROWS rows."""
    return [name for name in features if len(rows) - rows[name].unique_counts().to_numpy().max() >= MIN_NON_MODAL_ROWS]


def compute_feature_weights(rows: pl.DataFrame, label: str, features: list[str], seed: int) -> pl.DataFrame:
    """Return each varying feature's measures on a class-balanced sample of `rows`, sorted by gain ratio."""
    rows = balance_classes(rows, label, seed)
    if not (features := select_varying_features(rows, features)):
        return pl.DataFrame()
    shape = (len(features), BIN_COUNT + 1, 2)
    bins = np.column_stack([bin_values(rows[feature].to_numpy()) for feature in features])
    cells = np.ravel_multi_index((np.arange(len(features)), bins, rows[label].cast(int).to_numpy()[:, None]), shape)
    row_offsets = np.arange(len(rows) + 1) * len(features)
    one_hot = sparse.csr_array((np.ones(cells.size), cells.ravel(), row_offsets), (len(rows), np.prod(shape)))
    counts = bootstrap_sums(rows["visitor"], one_hot, seed).reshape(-1, *shape)

    table = pl.DataFrame({"feature": features, "factor": [FACTOR_BY_FEATURE[feature] for feature in features]})
    for column, compute_measure in MEASURE_BY_COLUMN.items():
        values = compute_measure(counts)
        # Sampling noise biases these measures upwards, so the resamples are centred on the sample's value.
        values[1:] = np.maximum(values[1:] - values[1:].mean(0) + values[0], 0)
        table = table.with_columns(**add_confidence_interval(column, values))
    table = table.with_columns(chi_squared_normalized=pl.col("chi_squared") / pl.max("chi_squared"), rows=len(rows))
    return table.sort("gain_ratio", descending=True, maintain_order=True)


def compute_correlations(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return Spearman's coefficient for each pair of CORRELATION_FEATURES, over the rows in which both are known."""
    correlations = []
    for feature, other in combinations(CORRELATION_FEATURES, 2):
        pairs = rows.select("visitor", x=feature, y=other).drop_nulls()
        if pairs["visitor"].n_unique() < MIN_VISITORS or len(select_varying_features(pairs, "xy")) < 2:
            continue
        x, y = (pairs[column].rank().cast(float).to_numpy() / len(pairs) for column in "xy")
        sums = bootstrap_sums(pairs["visitor"], np.column_stack([np.ones(len(x)), x, y, x * y, x * x, y * y]), seed)
        _, x, y, xy, xx, yy = (sums / sums[:, :1]).T
        coefficient = (xy - x * y) / np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 1e-18))
        correlations.append({"feature": feature, "other": other, **add_confidence_interval("correlation", coefficient)})
    return pl.DataFrame(correlations)
