"""Each comparison's rate ratio, adjusted for the other factors, and its verdict."""

from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from reshelf.core.jit import Doubles
from reshelf.evaluation.analysis.bootstrap import MIN_SUCCESSES, MIN_VISITORS
from reshelf.evaluation.analysis.factors import COMPARISONS, CONTROL_VARIABLES, COVARIATES
from reshelf.evaluation.analysis.regression import build_spline_basis, estimate_log_ratio
from reshelf.evaluation.significance import SIGNIFICANCE_LEVEL, apply_holm_correction

MIN_PRODUCTS = 10

# The covariates measure the other factors only approximately, which leaves residual confounding. A finding must stay
# significant after its log ratio shrinks by this fraction of the change that adjustment caused.
RESIDUAL_CONFOUNDING_FRACTION = 0.25

# The public values of the `verdict` column.
FINDING = "finding"
CONFOUNDED = "may be a stand-in"
NOT_SIGNIFICANT = "unclear"
TOO_FEW_CASES = "too few cases"
NOT_IN_LOG = "not in the log"

ESTIMATE_COLUMNS = ("ratio", "ratio_low", "ratio_high", "unadjusted_ratio", "p_unadjusted", "p")
SCHEMA = {"comparison": pl.String, "factor": pl.String, "successes": pl.Int64, "verdict": pl.String}
SCHEMA |= dict.fromkeys(ESTIMATE_COLUMNS, pl.Float64)


def estimate_effects(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    """Return one row per comparison. Rows with an estimate have a null `verdict`, which `add_verdicts` fills."""
    informative_rows = rows.filter(pl.col(label).any().over("peers"))
    bases = {name: build_spline_basis(informative_rows[name].cast(float).to_numpy()) for name in COVARIATES}
    effects = []
    for name, comparison in COMPARISONS.items():
        has_both_groups = rows[name].any() and not rows[name].all()
        effect = _estimate_effect(informative_rows, label, name, bases) if has_both_groups else {"verdict": NOT_IN_LOG}
        effects.append({"comparison": name, "factor": comparison.factor, **effect})
    return pl.DataFrame(effects, SCHEMA)


def add_verdicts(effects: pl.DataFrame) -> pl.DataFrame:
    """Holm-correct `p` and fill in `verdict`. The segment `all` is one family of tests, and the rest are another."""
    corrected = pl.col("p", "p_unadjusted").map_batches(_correct_p_values, pl.Float64)
    effects = effects.with_columns(corrected.over(pl.col("segment") == "all"))
    is_changed_by_adjustment = ~pl.col("unadjusted_ratio").is_between("ratio_low", "ratio_high")
    verdict = (
        pl.when(pl.col("p") < SIGNIFICANCE_LEVEL)
        .then(pl.lit(FINDING))
        .when(pl.col("p_unadjusted") < SIGNIFICANCE_LEVEL, is_changed_by_adjustment)
        .then(pl.lit(CONFOUNDED))
        .otherwise(pl.lit(NOT_SIGNIFICANT))
    )
    return effects.with_columns(pl.col("verdict").fill_null(verdict)).drop("p_unadjusted")


def _correct_p_values(p_values: pl.Series) -> pl.Series:
    return p_values.clone().scatter(p_values.is_not_null().arg_true(), apply_holm_correction(p_values.drop_nulls()))


def _estimate_effect(rows: pl.DataFrame, label: str, name: str, bases: dict[str, list[Doubles]]) -> dict[str, Any]:
    """Estimate the comparison `name`. `bases` has each covariate's spline basis over `rows`."""
    is_known = rows[name].is_not_null().to_numpy()
    rows = rows.select("visitor", "product", "peers", success=label, is_treated=name).filter(is_known)
    success_count, degrees_of_freedom = _compute_sample_size(rows)
    if not degrees_of_freedom:
        return {"successes": success_count, "verdict": TOO_FEW_CASES}

    covariates = [feature for other in COMPARISONS if other != name for feature in COMPARISONS[other].covariates]
    columns = [column[is_known] for feature in (*covariates, *CONTROL_VARIABLES) for column in bases[feature]]
    design = np.column_stack([rows["is_treated"].cast(float), *columns])
    arguments = [rows[column].to_numpy() for column in ("success", "peers", "visitor", "product")]
    unadjusted, unadjusted_error = estimate_log_ratio(design[:, :1], *arguments)
    adjusted, adjusted_error = estimate_log_ratio(design, *arguments)

    margin = RESIDUAL_CONFOUNDING_FRACTION * abs(unadjusted - adjusted)
    half_width = stats.t.isf(SIGNIFICANCE_LEVEL / 2, degrees_of_freedom) * adjusted_error
    ratios = np.exp([adjusted, adjusted - half_width, adjusted + half_width, unadjusted])
    t_statistics = [abs(unadjusted) / unadjusted_error, max(abs(adjusted) - margin, 0) / adjusted_error]
    p_values = 2 * stats.t.sf(t_statistics, degrees_of_freedom)
    return {"successes": success_count, **dict(zip(ESTIMATE_COLUMNS, [*ratios, *p_values], strict=True))}


def _compute_sample_size(rows: pl.DataFrame) -> tuple[int, int]:
    """Return the successes in strata with both groups, and the degrees of freedom: 0 if the sample is too small."""
    rows = rows.with_columns(expected=pl.col("success").mean().over("peers"))
    mixed_rows = rows.filter(pl.col("is_treated").n_unique().over("peers") > 1, pl.col("expected") > 0)
    success_count, visitor_count = int(mixed_rows["success"].sum()), mixed_rows["visitor"].n_unique()
    if visitor_count < MIN_VISITORS:
        return success_count, 0
    groups = mixed_rows.group_by("is_treated").agg(pl.col("expected").sum(), pl.col("product").n_unique())
    expected_successes, product_count = groups.select(pl.min("expected", "product")).row(0)
    is_large_enough = expected_successes >= MIN_SUCCESSES and product_count >= MIN_PRODUCTS
    return success_count, min(visitor_count, product_count) - 1 if is_large_enough else 0
