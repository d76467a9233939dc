"""The A/B test report: each arm's clicks, conversion and revenue per visitor."""

from datetime import datetime

import msgspec
import polars as pl
from scipy import stats

from reshelf.api.config import ORIGINAL, ExperimentConfig
from reshelf.errors import InputError
from reshelf.evaluation.online import intervals
from reshelf.evaluation.online.intervals import Estimate
from reshelf.evaluation.significance import SIGNIFICANCE_LEVEL
from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.store.tombstones import IS_ANONYMOUS

# A lower p-value is a sample ratio mismatch, which usually means that one arm fails to log some lists.
SAMPLE_RATIO_ALPHA = 0.001

# For each metric, the estimators of its value and of its difference from the control.
ESTIMATORS = {
    "clicks": (intervals.estimate_mean, intervals.estimate_mean_difference),
    "conversion": (intervals.estimate_proportion, intervals.estimate_proportion_difference),
    "revenue": (intervals.estimate_mean, intervals.estimate_mean_difference),
}


class ArmResult(msgspec.Struct):
    """The result of one arm.

    Attributes:
        arm: The arm's name.
        visitors: The number of visitors whose first list came from this arm.
        models: The pipelines that served it, each with its model version if it has one.
        measures: `clicks`, `conversion` and `revenue` per visitor, with 95% intervals. `revenue` is omitted if it is 0
            in every arm and some purchases have no price.
        differences: Each measure minus the control's, with intervals that are Bonferroni-corrected for the number of
            other arms. Empty for the control.
    """

    arm: str
    visitors: int
    models: list[str]
    measures: dict[str, Estimate]
    differences: dict[str, Estimate]


class SampleRatioCheck(msgspec.Struct):
    """Pearson's chi-squared test of the arms' visitor counts against their configured weights.

    Attributes:
        expected: The expected visitor count of each arm with a positive weight.
        p_value: The test's p-value.
        sound: False if `p_value` is below 0.001. The other results are then unreliable.
    """

    expected: dict[str, float]
    p_value: float
    sound: bool


class ExperimentReport(msgspec.Struct):
    """The result of an A/B test.

    Attributes:
        name: The experiment's name.
        arms: The arms that have visitors. The first is the control.
        split: The sample ratio check. None unless `reshelf.toml` has two positive weights for this experiment, and
            those arms have a visitor.
        crossed: The number of visitors who also saw another arm. They count for their first.
        unpriced_purchases: The number of purchases without a known price, which add no revenue.
    """

    name: str
    arms: list[ArmResult]
    split: SampleRatioCheck | None
    crossed: int
    unpriced_purchases: int


def find_latest_experiment(events: pl.LazyFrame) -> str | None:
    """Return the name of the experiment that most recently served a list, or None."""
    arm = events.drop_nulls("arm").select(pl.col("arm").sort_by("time").last()).collect().item()
    return arm and arm.partition("/")[0]


def build_experiment_report(
    events: pl.LazyFrame, name: str, config: ExperimentConfig | None = None, since: datetime | None = None
) -> ExperimentReport:
    """Compare the arms. A visitor counts for the arm of their first list, with all their events from then on.

    Args:
        events: The shop's events.
        name: The experiment's name.
        config: Its settings, if `reshelf.toml` still has them. They give the order of the arms and their weights.
        since: If given, only the visitors who entered the experiment from then on count.

    Returns:
        Each arm's metrics and their differences from the control.

    Raises:
        InputError: No visitor entered the experiment.
    """
    events = _add_visitor_and_arm(events, name)
    outcomes = _compute_visitor_outcomes(events).filter(since is None or pl.col("entered") >= since).collect()
    if outcomes.is_empty():
        raise InputError(f"the log has no visitor of experiment {name!r}: lists are logged when a request has `shown`")
    models = _get_models_by_arm(events)
    outcomes_by_arm = {str(arm): rows for (arm,), rows in outcomes.partition_by("arm", as_dict=True).items()}
    configured_arms = [arm for arm in config.arms if arm in outcomes_by_arm] if config else []
    other_arms = sorted(set(outcomes_by_arm) - set(configured_arms), key=lambda arm: (ORIGINAL not in models[arm], arm))
    arms = configured_arms + other_arms
    unpriced_count = int(outcomes["unpriced"].sum())
    metrics = [
        metric for metric in ESTIMATORS if metric != "revenue" or not unpriced_count or outcomes["revenue"].sum()
    ]

    results: list[ArmResult] = []
    for arm in arms:
        result = ArmResult(arm, len(outcomes_by_arm[arm]), models[arm], {}, {})
        for metric in metrics:
            values, control = outcomes_by_arm[arm][metric].to_numpy(), outcomes_by_arm[arms[0]][metric].to_numpy()
            estimate_value, estimate_difference = ESTIMATORS[metric]
            result.measures[metric] = estimate_value(values)
            if results:  # Bonferroni correction over the arms that are compared with the control.
                result.differences[metric] = estimate_difference(values, control, SIGNIFICANCE_LEVEL / (len(arms) - 1))
        results.append(result)
    ratio_check = _check_sample_ratio({result.arm: result.visitors for result in results}, config) if config else None
    return ExperimentReport(name, results, ratio_check, int(outcomes["crossed"].sum()), unpriced_count)


def add_visitor_column(events: pl.LazyFrame) -> pl.LazyFrame:
    """Add `visitor`: the user, or the first user of the session or device, or else the anonymous id or the session."""
    ids = events.group_by(VISITOR_FIELDS).agg(pl.min("time")).collect()
    ids = ids.with_columns(_user=pl.when(~IS_ANONYMOUS).then("user"), _device="anonymous_id")
    # Each step fills `target` with the first `source` per `key`. The last covers an anonymous id sent as `user`.
    steps = [
        ("_user", "_user", "session"),
        ("_device", "_device", "session"),
        ("_user", "_user", "_device"),
        ("_user", "user", "_device"),
    ]
    for target, source, key in steps:
        first = ids.drop_nulls([source, key]).group_by(key).agg(_first=pl.col(source).sort_by("time", source).first())
        ids = ids.join(first, on=key, how="left").with_columns(pl.coalesce(target, "_first")).drop("_first")
    visitor = pl.coalesce("u" + pl.col("_user"), "a" + pl.col("_device"), "s" + pl.col("session"))
    visitors = ids.lazy().select(*VISITOR_FIELDS, visitor=visitor)
    return events.join(visitors, on=VISITOR_FIELDS, how="left", nulls_equal=True, maintain_order="left")


def _add_visitor_and_arm(events: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Add `visitor`, and reduce `arm` to the arm's name within the experiment `name`, or null outside it."""
    arm = pl.when(pl.col("arm").str.starts_with(f"{name}/")).then(pl.col("arm").str.strip_prefix(f"{name}/"))
    return add_visitor_column(events).with_columns(arm=arm)


def _compute_visitor_outcomes(events: pl.LazyFrame) -> pl.LazyFrame:
    """Return each visitor's first `arm`, the time at which they `entered` it, and their metrics from then on."""
    assignments = (
        events.drop_nulls("arm")
        .group_by("visitor")
        .agg(pl.col("arm").sort_by("time", "arm").first(), entered=pl.min("time"), crossed=pl.n_unique("arm") > 1)
    )
    event_type, price = pl.col("type"), pl.col("price")
    # In a log without clicks, views count. An event without a price gets its item's latest price.
    clicked = (event_type == "click") | ((event_type == "view") & ~(event_type == "click").any())
    interactions = (
        events.filter(event_type.is_in(["click", "view", "cart", "purchase", "refund"]))
        .sort("time", "type")
        .select("visitor", "time", "type", "quantity", clicked=clicked, price=price.forward_fill().over("item"))
    )
    amount = price * pl.col("quantity").fill_null(1)
    totals = (
        interactions.join(assignments, on="visitor")
        .filter(pl.col("time") >= pl.col("entered"))
        .group_by("visitor")
        .agg(
            clicks=pl.sum("clicked"),
            conversion=(event_type == "purchase").any(),
            # Clipped, because a refund of a purchase from before the test could make it negative.
            revenue=(amount.filter(event_type == "purchase").sum() - amount.filter(event_type == "refund").sum()).clip(
                0
            ),
            unpriced=((event_type == "purchase") & price.is_null()).sum(),
        )
    )
    metric_columns = pl.col(*ESTIMATORS, "unpriced").cast(pl.Float64).fill_null(0)
    return assignments.join(totals, on="visitor", how="left").with_columns(metric_columns).sort("visitor")


def _get_models_by_arm(events: pl.LazyFrame) -> dict[str, list[str]]:
    served = events.drop_nulls("arm").select("arm", "pipeline", "model").unique()
    names = pl.concat_str("pipeline", "model", separator=" v", ignore_nulls=True).sort()
    return dict(served.group_by("arm").agg(names).collect().iter_rows())


def _check_sample_ratio(visitor_counts: dict[str, int], config: ExperimentConfig) -> SampleRatioCheck | None:
    weights = {name: arm.weight for name, arm in config.arms.items() if arm.weight}
    counts = [visitor_counts.get(name, 0) for name in weights]
    if len(weights) < 2 or not sum(counts):
        return None
    expected = {name: sum(counts) * weight / sum(weights.values()) for name, weight in weights.items()}
    p_value = float(stats.chisquare(counts, list(expected.values())).pvalue)
    return SampleRatioCheck(expected, p_value, p_value >= SAMPLE_RATIO_ALPHA)
