"""The dissertation's descriptive statistics, which are not adjusted for other factors."""

import numpy as np
import polars as pl

from reshelf.core.jit import Doubles
from reshelf.evaluation.analysis.bootstrap import MIN_SUCCESSES, MIN_VISITORS, add_confidence_interval, bootstrap_sums
from reshelf.evaluation.analysis.factors import COMPARISONS

# Each attribute's value in the `distinct` column of the `focus` table.
FOCUS_ATTRIBUTES = {"item": "items", "category": "categories", "brand": "brands", "color": "colours"}


def compute_funnel(rows: pl.DataFrame, labels: list[str], first_step: str, seed: int) -> pl.DataFrame:
    """Return the number of rows that reached each step, also as a fraction of all rows and of the clicked rows."""
    steps = rows.select(pl.repeat(True, pl.len()).alias(first_step), *labels)
    sums = bootstrap_sums(rows["visitor"], steps.to_numpy().astype(float), seed)
    visitor_count = rows["visitor"].n_unique()
    fractions = _estimate_ratio("share", sums, sums[:, :1], visitor_count)
    table = pl.DataFrame({"step": steps.columns, "rows": sums[0].astype(int), **fractions})
    if "clicked" not in labels:
        return table
    of_clicked = pl.DataFrame(_estimate_ratio("of_clicked", sums, sums[:, 1:2], visitor_count))
    return table.hstack(of_clicked.select(pl.when(pl.int_range(pl.len()) > 1).then(pl.all()).name.keep()))


def compute_conversion(rows: pl.DataFrame, label: str, seed: int) -> pl.DataFrame:
    """Return for each comparison both groups' success rates, and the treated group's fraction of rows and successes."""
    groups = rows.select(pl.col(list(COMPARISONS)).cast(pl.Float64)).to_numpy()
    is_treated, is_control, is_success = groups == 1, groups == 0, rows[label].to_numpy()[:, None]
    indicators = np.hstack([is_treated, is_control, is_treated & is_success, is_control & is_success]).astype(float)
    sums = bootstrap_sums(rows["visitor"], indicators, seed)
    treated, control, treated_successes, control_successes = np.split(sums, 4, axis=1)
    visitor_count, min_successes = rows["visitor"].n_unique(), np.minimum(treated_successes[0], control_successes[0])
    successes = treated_successes + control_successes
    table = pl.DataFrame(
        {
            "comparison": list(COMPARISONS),
            "rows": treated[0].astype(int),
            "other_rows": control[0].astype(int),
            **_estimate_ratio("rate", treated_successes, treated, visitor_count),
            **_estimate_ratio("other_rate", control_successes, control, visitor_count),
            **_estimate_ratio(
                "ratio", treated_successes * control, control_successes * treated, visitor_count, min_successes
            ),
            **_estimate_ratio("share_of_rows", treated, treated + control, visitor_count),
            **_estimate_ratio("share_of_successes", treated_successes, successes, visitor_count),
        }
    )
    return table.filter(pl.col("rows") > 0, pl.col("other_rows") > 0)


def compute_session_focus(views: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return each attribute's distinct values per session with several viewed items, observed and after shuffling."""
    views = views.unique(["session", "item"], maintain_order=True).filter(pl.len().over("session") > 1)
    rows = []
    for attribute, plural_name in FOCUS_ATTRIBUTES.items():
        known_views = views.drop_nulls(attribute)
        if known_views.is_empty():
            continue
        sessions = known_views.group_by("session", maintain_order=True).agg(
            pl.col("visitor").first(), distinct=pl.col(attribute).n_unique()
        )
        values = np.column_stack([sessions["distinct"], np.ones(len(sessions))])
        sums = bootstrap_sums(sessions["visitor"], values, seed)
        shuffled = known_views.select("session", pl.col(attribute).shuffle(seed))
        rows.append(
            {
                "distinct": plural_name,
                **_estimate_ratio("per_visit", sums[:, 0], sums[:, 1], sessions["visitor"].n_unique()),
                "by_chance": None if attribute == "item" else shuffled.n_unique() / len(sessions),
                "in_all_visits": known_views[attribute].n_unique(),
                "visits": len(sessions),
            }
        )
    return pl.DataFrame(rows)


def _estimate_ratio(
    name: str, numerator: Doubles, denominator: Doubles, visitor_count: int, success_counts: Doubles | None = None
) -> dict[str, Doubles]:
    """Return the ratio of two `bootstrap_sums`, with an interval only where the sample is large enough.

    `success_counts` defaults to the sample's `numerator`.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(denominator > 0, numerator / denominator, np.nan)
    success_counts = numerator[0] if success_counts is None else success_counts
    return add_confidence_interval(name, ratios, (success_counts >= MIN_SUCCESSES) & (visitor_count >= MIN_VISITORS))
