"""Feature importance from gradient-boosted trees: SHAP values, and the loss of AUC when a factor is ablated.

All predictions are out of fold, by two-fold cross-validation over visitors.
"""

import numpy as np
import polars as pl

from reshelf.core.jit import Doubles
from reshelf.evaluation.analysis.bootstrap import (
    MIN_VISITORS,
    add_confidence_interval,
    bootstrap_sums,
    build_group_sum_matrix,
)
from reshelf.evaluation.analysis.factors import CONTROL_VARIABLES, FACTOR_BY_FEATURE

MAX_TRAINING_ROWS = 60_000
TREE_COUNT = 30
LIGHTGBM_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.25,
    "num_leaves": 8,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.4,
    "lambda_l2": 10,
    "max_bin": 31,
    "bin_construct_sample_cnt": 5_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class ImportanceModel:
    def __init__(self, rows: pl.DataFrame, label: str, features: list[str], seed: int) -> None:
        """Fit a model on all features, and one without each factor. `rows` come from `filter_mixed_outcome_groups`."""
        import lightgbm

        self.seed, self.label = seed, label
        self.features = [*features, *CONTROL_VARIABLES]
        self.feature_factors = np.array([FACTOR_BY_FEATURE.get(feature, "circumstances") for feature in self.features])
        self.factors = list(dict.fromkeys(self.feature_factors[: len(features)].tolist()))
        values, outcomes = rows.select(self.features).to_numpy(), rows[label].to_numpy()

        # With the stratum's log-odds as the initial score, the trees fit only the differences within a stratum.
        stratum_rate = rows.select(pl.col(label).mean().over("peers")).to_series().to_numpy()
        initial_scores = np.log(stratum_rate / (1 - stratum_rate))
        is_first_fold = rows["visitor_index"].to_numpy() % 2 == 0
        shap = np.empty(values.shape)
        scores_by_ablation = {name: np.empty(len(rows)) for name in ("all", *self.factors)}  # "all" ablates nothing
        for is_test in (is_first_fold, ~is_first_fold):
            dataset = lightgbm.Dataset(values[~is_test], outcomes[~is_test], init_score=initial_scores[~is_test])
            for name, scores in scores_by_ablation.items():
                allowed_features = np.flatnonzero(self.feature_factors != name).tolist()
                parameters = LIGHTGBM_PARAMETERS | {"seed": seed, "interaction_constraints": [allowed_features]}
                booster = lightgbm.train(parameters, dataset, TREE_COUNT)
                scores[is_test] = booster.predict(values[is_test])
                if name == "all":
                    shap[is_test] = np.asarray(booster.predict(values[is_test], pred_contrib=True))[:, :-1]
        self._rows = rows.select("visitor", "segment", label).with_row_index()
        self._shap = np.column_stack([shap, *(shap[:, self.feature_factors == name].sum(1) for name in self.factors)])
        strata, sizes = np.unique(rows["peers"], return_inverse=True, return_counts=True)[1:]
        self._centered_shap = self._shap - (build_group_sum_matrix(strata, 1 / sizes[strata]) @ self._shap)[strata]
        scored_rows = rows.select("visitor", "segment", "peers", label).with_columns(**scores_by_ablation)
        win_rates = [compute_pairwise_win_rate(name, label) for name in scores_by_ablation]
        self._win_rates = scored_rows.with_columns(win_rates).filter(label)

    def compute_ablation_drops(self, segment_filter: pl.Expr) -> pl.DataFrame:
        """Return the full model's within-stratum `auc`, and its `drop` without each factor."""
        rates = self._win_rates.filter(segment_filter)
        sums = bootstrap_sums(rates["visitor"], rates.select(self.label, "all", *self.factors).to_numpy(), self.seed)
        auc = sums[:, 1:] / sums[:, :1]
        table = pl.DataFrame({"factor": self.factors, **add_confidence_interval("drop", auc[:, :1] - auc[:, 1:])})
        return table.with_columns(auc=auc[0, 0]).sort("drop", descending=True, maintain_order=True)

    def compute_shap_values(self, segment_filter: pl.Expr) -> pl.DataFrame:
        """Return the SHAP values of each feature and of each whole factor, in log-odds.

        `shap` is the mean absolute value. `lead` is the successes' mean value above their stratum's: 0 for noise.
        """
        rows = self._rows.filter(segment_filter)
        successes = rows.filter(self.label)
        magnitudes = self._bootstrap_means(rows["visitor"], np.abs(self._shap[rows["index"]]))
        leads = self._bootstrap_means(successes["visitor"], self._centered_shap[successes["index"]])
        table = pl.DataFrame(
            {
                "feature": [*self.features, *["(all)"] * len(self.factors)],
                "factor": [*self.feature_factors, *self.factors],
                **add_confidence_interval("lead", leads),
                **add_confidence_interval("shap", magnitudes),
            }
        )
        return table.sort("lead", descending=True, maintain_order=True)

    def has_segment(self, segment_filter: pl.Expr) -> bool:
        """Return whether at least MIN_VISITORS of the segment's visitors have a success."""
        return self._win_rates.filter(segment_filter)["visitor"].n_unique() >= MIN_VISITORS

    def _bootstrap_means(self, visitors: pl.Series, values: Doubles) -> Doubles:
        sums = bootstrap_sums(visitors, np.column_stack([np.ones(len(values)), values]), self.seed)
        return sums[:, 1:] / sums[:, :1]


def filter_mixed_outcome_groups(rows: pl.DataFrame, label: str, seed: int) -> pl.DataFrame:
    """Return the rows of strata with both successes and failures, for random visitors up to MAX_TRAINING_ROWS.

    The added column `visitor_index` numbers the visitors in the order of sampling.
    """
    is_mixed = pl.col(label).n_unique().over("peers") > 1
    rows = rows.filter(is_mixed)
    visitors = rows.group_by("visitor", maintain_order=True).len().sample(fraction=1, shuffle=True, seed=seed)
    visitors = visitors.filter(pl.col("len").cum_sum() - pl.col("len") < MAX_TRAINING_ROWS).drop("len")
    return rows.join(visitors.with_row_index("visitor_index"), "visitor", maintain_order="left").filter(is_mixed)


def compute_pairwise_win_rate(score_column: str, label: str) -> pl.Expr:
    """Return, for a success, the fraction of its stratum's failures that it outscores. A tie counts as half."""
    win_count = pl.col(score_column).rank().over("peers") - pl.col(score_column).rank().over("peers", label)
    return win_count / (~pl.col(label)).sum().over("peers")
