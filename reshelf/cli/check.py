"""`reshelf check`."""

from contextlib import closing
from typing import TYPE_CHECKING

import typer

from reshelf.cli.common import AsJson, ShopDirectory, print_json, require_shop

if TYPE_CHECKING:
    from reshelf.evaluation.data_quality.checks import DataQualityIssue


def run_check(shop: ShopDirectory, as_json: AsJson = False) -> None:
    """Summarize the log, and report the objectives and factors that it supports and its data quality issues."""
    from reshelf.core.progress import show_step
    from reshelf.evaluation.data_quality import summary
    from reshelf.store.event_log import EventLog

    with closing(EventLog(require_shop(shop))) as log, show_step("Checking the log"):
        result = summary.check_log(log)
    if as_json:
        print_json(result)
        return
    if not result.events:
        typer.echo(f"The log has no events, and the catalog has {result.catalog_items:,} items.")
        return
    typer.echo(f"{result.events:,} events from {result.first:%Y-%m-%d %H:%M} to {result.last:%Y-%m-%d %H:%M} UTC")
    typer.echo("  " + ", ".join(f"{count:,} {name}" for name, count in result.types.items()))
    typer.echo(f"  {result.users:,} users, {result.items:,} items, {result.catalog_items:,} items in the catalog")
    scope = f"the latest {result.examined:,}" if result.examined < result.events else "these"
    typer.echo(f"  {result.sessions:,} sessions in {scope} events, which the rest of this check examines")
    for heading, support_by_name in (("Objectives", result.jobs), ("Factors", result.factors)):
        typer.echo(f"\n{heading}")
        for name, support in support_by_name.items():
            typer.echo(f"  {name:<16}{'yes' if support.supported else 'no':<5}{support.basis}")
    print_findings(result.findings)
    if not result.findings:
        typer.echo("\nNo data quality issues found.")


def print_findings(findings: "list[DataQualityIssue]") -> None:
    if findings:
        typer.echo("\nFindings")
    for finding in findings:
        typer.echo(f"  - {finding.message}\n    {finding.fix}")
