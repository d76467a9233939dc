"""`reshelf import` and `reshelf export`."""

import re
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reshelf.cli.check import print_findings
from reshelf.cli.common import AsJson, ShopDirectory, print_json, require_shop
from reshelf.errors import BusyError

if TYPE_CHECKING:
    from reshelf.ingest.importer import ImportReport

MAX_LISTED_TYPES = 12


def _make_format_option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel="Format options")


def run_import(
    shop: ShopDirectory,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Event files, directories or globs.")
    ] = None,
    items: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A catalog file. Repeatable.")] = None,
    columns: Annotated[
        list[str] | None,
        _make_format_option("FIELD=COLUMN", "A field's column, by name or by number from 1. Repeatable.", "--map"),
    ] = None,
    types: Annotated[
        list[str] | None,
        _make_format_option(
            "[NAME=]TYPE", "Map an event name to a type, or set the default type. Repeatable.", "--type"
        ),
    ] = None,
    timezone: Annotated[
        str, _make_format_option("ZONE", "The zone of times without an offset, such as Europe/Berlin.")
    ] = "UTC",
    time_format: Annotated[
        str | None, _make_format_option("FORMAT", "day-first, month-first, seconds, spreadsheet or a strftime pattern.")
    ] = None,
    decimal: Annotated[str | None, _make_format_option("MARK", "The decimal separator: . or ,")] = None,
    encoding: Annotated[
        str | None, _make_format_option("NAME", "The text encoding if not UTF-8, such as cp1252.")
    ] = None,
    sheet: Annotated[
        str | None, _make_format_option("NAME", "The sheet to read from a workbook with several tables.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Import events and items from tables, or from GA4, Segment or UBI exports. Duplicates are skipped."""
    from reshelf.evaluation.data_quality.checks import LogSample, find_issues
    from reshelf.ingest.importer import import_files
    from reshelf.ingest.shop_rollback import open_log_with_rollback
    from reshelf.store.compaction import run_maintenance

    type_mapping = _parse_pairs(types)
    with open_log_with_rollback(shop) as log:
        report = import_files(
            log,
            files,
            items,
            type=type_mapping.pop("", None),
            types=type_mapping,
            columns={field.lower(): column for field, column in _parse_pairs(columns).items()},
            timezone=timezone,
            time_format=time_format,
            decimal=decimal,
            encoding=encoding,
            sheet=sheet,
        )
        if not as_json:
            _print_report(report)
        findings = find_issues(LogSample.from_log(log))
        with suppress(BusyError):
            run_maintenance(log)
    if as_json:
        print_json(asdict(report) | {"findings": findings})
    else:
        print_findings(findings)


def _parse_pairs(arguments: list[str] | None) -> dict[str, str]:
    """Parse arguments of the forms `a=1` and `a=1,b=2`. A value without a key gets the empty key."""
    pairs = (pair for argument in arguments or () for pair in re.split(r",(?=[^,]*=)", argument))
    return {key.strip(): value.strip() for key, _, value in (pair.rpartition("=") for pair in pairs)}


def _print_report(report: "ImportReport") -> None:
    if report.rows or not report.items + report.unchanged_items:
        typer.echo(
            f"Events: {report.rows:,} rows; {report.kept:,} kept, {report.duplicates:,} duplicates,"
            f" {report.ignored:,} ignored, {report.rejected:,} rejected."
        )
    if report.items + report.unchanged_items:
        typer.echo(
            f"Catalog: {report.items:,} rows new or changed, {report.unchanged_items:,} unchanged,"
            f" {report.rejected_items:,} rejected."
        )
    if report.described_items:
        typer.echo(f"Catalog: {report.described_items:,} items updated from the columns of the event files.")
    if report.ignored:
        type_counts = [f"{name!r} {count:,}" for name, count in report.ignored_kinds.items()]
        listed = ", ".join(type_counts[:MAX_LISTED_TYPES]) + (", ..." if len(type_counts) > MAX_LISTED_TYPES else "")
        typer.echo(f"Ignored: {listed}. To import them, map each name to a type, as in --type NAME=view.")
    if report.rejected_file:
        typer.echo(f"Rejected rows are in {report.rejected_file}. The first is {report.first_rejection}.")
    for note in report.notes:
        typer.echo(f"Note: {note}.")


def run_export(
    shop: ShopDirectory,
    file: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="The output file for events.")],
    items: Annotated[Path | None, typer.Option(metavar="FILE.parquet", help="The catalog's output file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Export the shop's events, and optionally its catalog, as Parquet."""
    from reshelf.ingest.exporter import export_files
    from reshelf.store.event_log import EventLog

    with closing(EventLog(require_shop(shop))) as log:
        row_counts = export_files(log, file, items)
    if as_json:
        print_json(row_counts)
    else:
        typer.echo(f"Wrote {row_counts['events']:,} events to {file}.")
        if items:
            typer.echo(f"Wrote {row_counts['items']:,} catalog rows to {items}.")
