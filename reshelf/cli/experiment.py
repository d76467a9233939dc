"""`reshelf experiment`."""

from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reshelf.cli.common import AsJson, ShopDirectory, print_json, require_shop
from reshelf.errors import InputError

if TYPE_CHECKING:
    from reshelf.evaluation.online.ab_test import ExperimentReport
    from reshelf.evaluation.online.intervals import Estimate
    from reshelf.evaluation.online.shadow import ShadowReport

ExperimentName = Annotated[str | None, typer.Option(help="The experiment. Default: the configured one, or the latest.")]
Since = Annotated[
    datetime | None,
    typer.Option(metavar="TIME", help="Only visitors who entered since this time: 2025-03-01[T12:00:00], in UTC."),
]

METRIC_FORMATS = {
    "clicks": ("Clicks per visitor", ".3f"),
    "conversion": ("Conversion", ".2%"),
    "revenue": ("Revenue per visitor", ",.2f"),
}


def run_experiment(
    shop: ShopDirectory, name: ExperimentName = None, since: Since = None, as_json: AsJson = False
) -> None:
    """Report an A/B test's clicks, conversion and revenue per visitor, and the results of shadow mode."""
    from reshelf.api.config import ShopConfig
    from reshelf.core.progress import show_step
    from reshelf.evaluation.online import ab_test, shadow
    from reshelf.store.event_log import EventLog

    config = ShopConfig.from_directory(require_shop(shop)).experiment
    since = since and since.replace(tzinfo=UTC)
    with closing(EventLog(shop)) as log, show_step("Reading the log"):
        events = log.scan_events()
        shadow_reports = [] if name else shadow.build_shadow_reports(events, since)
        name = name or (config.name if config else ab_test.find_latest_experiment(events))
        matching_config = config if config and config.name == name else None
        report = ab_test.build_experiment_report(events, name, matching_config, since) if name else None
    if report is None and not shadow_reports:
        raise InputError("the log has no A/B test, and no shadow list with a click: both require `shown` in requests")
    if as_json:
        print_json({"experiment": report, "shadow": shadow_reports})
        return
    blocks = [*([_format_experiment(report)] if report else []), *map(_format_shadow_report, shadow_reports)]
    typer.echo("\n\n".join(map("\n".join, blocks)))


def _format_experiment(report: "ExperimentReport") -> list[str]:
    width = max(len(arm.arm) for arm in report.arms) + 2
    lines = [f"Experiment {report.name}, with 95% confidence intervals"]
    lines += [
        f"  {arm.arm:<{width}}{arm.visitors:,} visitors, served by {', '.join(arm.models)}" for arm in report.arms
    ]
    for metric in report.arms[0].measures:
        title, format_spec = METRIC_FORMATS[metric]
        lines += ["", title]
        for arm in report.arms:
            difference = _format_difference(arm.differences[metric], format_spec) if arm.differences else ""
            estimate = _format_estimate(arm.measures[metric], format_spec)
            lines.append(f"  {arm.arm:<{width}}{estimate:<30}{difference}".rstrip())
    lines.append("")
    if report.split is None:
        lines.append("The sample ratio is not checked: reshelf.toml has fewer than two weights for this experiment.")
    elif report.split.sound:
        lines.append(f"The sample ratio matches the weights (p = {report.split.p_value:.2g}).")
    else:
        expected = ", ".join(f"{count:,.0f} in {arm}" for arm, count in report.split.expected.items())
        lines.append(f"Sample ratio mismatch: expected {expected} (p = {report.split.p_value:.2g}).")
        lines.append("Do not trust these results. Check that every arm logs its lists.")
        lines.append("If the weights have changed, pass --since.")
    if report.crossed:
        lines.append(f"Visitors exposed to several arms, counted in their first: {report.crossed:,}.")
    if report.unpriced_purchases:
        lines.append(f"Purchases with no price, which add no revenue: {report.unpriced_purchases:,}.")
    return lines


def _format_shadow_report(report: "ShadowReport") -> list[str]:
    return [
        f"Shadow order of {report.pipeline}, on {report.lists:,} lists of {report.visitors:,} visitors",
        "Mean reciprocal rank of the interacted items, with 95% confidence intervals",
        f"  shown   {_format_estimate(report.shown, '.3f')}",
        f"  shadow  {_format_estimate(report.shadow, '.3f'):<30}{_format_difference(report.gain, '.3f')}",
        "Position bias favours the order shown, which disadvantages the shadow order.",
    ]


def _format_estimate(estimate: "Estimate", format_spec: str) -> str:
    bounds = "" if estimate.low is None else f" ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"
    return f"{estimate.value:{format_spec}}{bounds}"


def _format_difference(difference: "Estimate", format_spec: str) -> str:
    verdict = (
        "better" if (difference.low or 0) > 0 else "worse" if (difference.high or 0) < 0 else "no clear difference"
    )
    return f"{_format_estimate(difference, '+' + format_spec)}: {verdict}"
