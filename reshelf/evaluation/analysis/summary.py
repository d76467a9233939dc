"""The findings, summary and notes of an analysis, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from reshelf.evaluation.analysis.dataset import DOWNSTREAM_LABELS, MAX_VISITOR_ROWS, AnalysisDataset
from reshelf.evaluation.analysis.effects import CONFOUNDED, FINDING, NOT_IN_LOG, NOT_SIGNIFICANT, TOO_FEW_CASES
from reshelf.evaluation.analysis.factors import COMPARISONS
from reshelf.evaluation.analysis.tables import Tables
from reshelf.evaluation.reporting.formatting import format_count, format_list

CAUSALITY_NOTE = "These are associations in the log, not proof of cause. Only an experiment shows a change's effect."
FACTOR_DESCRIPTIONS = {
    "reminders": "what the visitor has viewed before",
    "trends": "popularity",
    "discounts": "the discount",
    "intent": "similarity to the visitor's recent items",
    "position": "position",
}
# A comparison without a finding is reported under the first of these verdicts that any label has.
NON_FINDING_TEXTS = {
    CONFOUNDED: "Possibly confounded by the other factors",
    NOT_SIGNIFICANT: "Not significant",
    TOO_FEW_CASES: "Too few cases for an estimate",
    NOT_IN_LOG: "Constant or missing in the log",
}
# If a larger fraction of the lists has a click, the log probably omits the lists without one.
MAX_PLAUSIBLE_CLICKED_FRACTION = 0.9


@dataclass
class Finding:
    """A comparison whose adjusted effect is significant for at least one label.

    Attributes:
        factor: `reminders`, `trends`, `discounts`, `intent` or `position`.
        comparison: Its name in the `effects` table, such as `on discount`.
        ratios: The adjusted rate ratio for each label with a significant effect. Above 1 means more successes.
        sentence: The finding as text, with 95% intervals.
    """

    factor: str
    comparison: str
    ratios: dict[str, float]
    sentence: str


def build_findings(tables: Tables) -> list[Finding]:
    """Return the findings, sorted by their factor's SHAP lead and then by effect size."""
    findings, significant_effects = [], tables["effects"].filter(segment="all", verdict=FINDING)
    for (name,), rows in significant_effects.group_by("comparison", maintain_order=True):
        comparison = COMPARISONS[name]
        # The sentence names only the first and the last funnel step with a finding.
        (label, ratio, interval), *later_steps = (
            (label, f"{ratio:.2f} times as often", f"({low:.2f} to {high:.2f})")
            for label, ratio, low, high in rows["label", "ratio", "ratio_low", "ratio_high"].rows()
        )
        treated, control = comparison.treated_description.capitalize(), comparison.control_description
        suffix = f", and {' '.join(later_steps[-1])}." if later_steps else "."
        sentence = f"{treated} were {label} {ratio} as {control} {interval}{suffix}"
        findings.append(Finding(comparison.factor, name, dict(rows["label", "ratio"].rows()), sentence))
    factor_order = [row["factor"] for row in _rank_factors(tables)] + list(FACTOR_DESCRIPTIONS)

    def get_sort_key(finding: Finding) -> tuple[int, float]:
        return factor_order.index(finding.factor), -max(max(ratio, 1 / ratio) for ratio in finding.ratios.values())

    return sorted(findings, key=get_sort_key)


def build_summary(findings: list[Finding], tables: Tables, labels: list[str]) -> list[str]:
    """Return `Analysis.summary`."""
    sentences = [finding.sentence for finding in findings]
    factors = [row for row in _rank_factors(tables) if row["factor"] in {finding.factor for finding in findings}]
    if len(factors) > 1:
        first, second = factors[:2]
        best, runner_up = FACTOR_DESCRIPTIONS[first["factor"]], FACTOR_DESCRIPTIONS[second["factor"]]
        subject = f"of which items get {first['label']}"
        if first["lead_low"] > second["lead_high"]:
            sentences.insert(0, f"The best predictor {subject} is {best}, ahead of {runner_up}.")
        else:
            sentences.insert(0, f"The best predictors {subject} are {best} and {runner_up}.")
    effects = tables["effects"].filter(segment="all")
    unreported = [name for name in COMPARISONS if name not in {finding.comparison for finding in findings}]
    for verdict, text in NON_FINDING_TEXTS.items():
        if names := [name for name in unreported if name in effects.filter(verdict=verdict)["comparison"]]:
            sentences.append(f"{text}: {', '.join(names)}.")
            unreported = [name for name in unreported if name not in names]
    estimated_labels = effects.drop_nulls("ratio")["label"]
    if estimated_labels.is_empty():
        return ["The log has too few cases for any finding.", *sentences]
    if sparse_labels := [label for label in labels if label not in estimated_labels]:
        sentences.append(f"Too few cases to estimate which items get {format_list(sparse_labels, 'or')}.")
    return sentences if findings else ["No factor has a significant effect in this log.", *sentences]


def iter_notes(dataset: AnalysisDataset, features: pl.DataFrame, seed: int) -> Iterator[str]:
    """Yield the notes on the data and the method. `features` is the table of that name."""
    rows, dates = dataset.rows, dataset.rows["time"].dt.date()
    yield CAUSALITY_NOTE
    items = format_count(len(rows), f"{dataset.first_funnel_step} item")
    visitors = format_count(rows["visitor"].n_unique(), "visitor")
    label_counts = format_list(f"{rows[label].sum():,} {label}" for label in dataset.labels)
    yield f"The analysis covers {items} of {visitors}, from {dates.min()!s} to {dates.max()!s}: {label_counts}."
    if len(rows) < dataset.available_row_count:
        yield (
            f"That is a sample of the log's {dataset.available_row_count:,}: visitors drawn at random with seed "
            f"{seed}, each with at most about {MAX_VISITOR_ROWS:,} rows. Their features come from the whole log."
        )
    if dataset.has_lists:
        yield "Ratios compare the items of one list, adjusted for the other factors. Intervals are 95%."
        if not dataset.has_clicks:
            yield "The log has no click events, so a view of an item that was shown in that session counts as a click."
        clicked_fraction = rows.filter("clicked")["peers"].n_unique() / rows["peers"].n_unique()
        if clicked_fraction > MAX_PLAUSIBLE_CLICKED_FRACTION:
            yield (
                f"{clicked_fraction:.0%} of the lists have a click. If the log keeps only such lists, its rates are "
                "higher than the site's; ratios within a list remain valid."
            )
    else:
        yield (
            "The log has no shown lists, or too few, so each view is a row, and a later wish, cart or purchase event "
            "for its item is a success. This shows which items sell once viewed, not which items get viewed."
        )
        yield "Ratios compare views at the same session depth, adjusted for the other factors. Intervals are 95%."
    if not dataset.has_views:
        yield "The log has no view events, so an item counts as viewed once it has been clicked."
    if missing_labels := [label for label in DOWNSTREAM_LABELS if label not in dataset.labels]:
        yield f"Nothing in the log was {format_list(missing_labels, 'or')}."
    if rows["discount_level"].max() and not dataset.has_list_prices:
        yield "The log has no list prices, so an item counts as discounted when it is 5% or more below its usual price."
    yield f"The log provides {len(features.filter(status='used'))} of the dissertation's {len(features)} features."


def _rank_factors(tables: Tables) -> list[dict]:
    """Return the factors' `shap` rows, by descending lead, for the first label with a model: the most frequent one."""
    if tables["shap"].is_empty():
        return []
    factors = tables["shap"].filter(segment="all", feature="(all)")
    return factors.filter(pl.col("label") == pl.col("label").first()).to_dicts()
