"""The entry point of the analysis, and its result."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from reshelf.core.files import write_atomically
from reshelf.core.progress import show_step
from reshelf.errors import InputError
from reshelf.evaluation.analysis.dataset import build_dataset
from reshelf.evaluation.analysis.summary import Finding, build_findings, build_summary, iter_notes
from reshelf.evaluation.analysis.tables import build_tables, select_table
from reshelf.evaluation.data_quality.checks import get_report_warnings
from reshelf.replay.timeline import Timeline
from reshelf.store.event_log import EventLog

MAX_ROWS = 200_000


@dataclass
class Analysis:
    """The result of `Shop.analyze`. Printing it shows the summary and notes.

    docs/reference/analysis.md describes the method and the tables.

    Attributes:
        findings: The comparisons with a significant adjusted effect, those of the most important factor first.
        summary: Sentences that state the findings, and why the other comparisons are not findings.
        notes: Sentences on the data, the method's limits and any data quality issues.
        labels: The outcomes that the log provides, in funnel order: `clicked`, `wished`, `carted`, `bought`.
        tables: The Polars frames `effects`, `drops`, `shap`, `weights`, `correlations`, `funnel`, `conversion`,
            `focus` and `features`. All but `features` have a `segment` column, and those computed per label have a
            `label` column. Columns that end in `_low` and `_high` are 95% intervals.
        rows: One row per sampled impression or, without lists, per view: `time`, `item`, `product` (an integer that
            an item's variants share), `visitor` (an integer), `segment`, `peers` (the stratum within which rows are
            compared), a Boolean per label, `position`, the features, and a Boolean per comparison. Unknown values
            are null.
    """

    findings: list[Finding]
    summary: list[str]
    notes: list[str]
    labels: list[str]
    tables: dict[str, pl.DataFrame] = field(repr=False)
    rows: pl.DataFrame = field(repr=False)

    def __str__(self) -> str:
        return "\n".join([*(f"- {sentence}" for sentence in self.summary), "", *self.notes])

    def table(self, name: str, label: str | None = None, segment: str = "all") -> pl.DataFrame:
        """Return part of a table.

        Args:
            name: A key of `tables`.
            label: `clicked`, `wished`, `carted` or `bought`. None keeps every label.
            segment: `all`, `new`, `occasional`, `regular` or `frequent`.

        Returns:
            The matching rows, without the columns that selected them. It is empty if there were too few cases.

        Raises:
            InputError: `name`, `label` or `segment` is unknown.
        """
        return select_table(self.tables, name, label, segment)

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write `report.html` and one CSV file per table.

        Args:
            directory: Created if it is missing. Files with those names are replaced.

        Returns:
            The path of `report.html`.

        Raises:
            OSError: `directory` cannot be created or written.
        """
        from reshelf.evaluation.analysis.report import render_report  # Matplotlib is slow to import.

        page, output_directory = render_report(self.tables, self.labels, self.summary, self.notes), Path(directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, table in self.tables.items():
            # No table contains text from the shop, so no cell needs escaping against formula injection.
            with write_atomically(output_directory / f"{name}.csv") as temporary_path:
                table.write_csv(temporary_path)
        with write_atomically(output_directory / "report.html") as temporary_path:
            temporary_path.write_text(page, "utf-8")
        return output_directory / "report.html"


def analyze(log: EventLog, max_rows: int = MAX_ROWS, seed: int = 0) -> Analysis:
    """Estimate which properties of a shown item are associated with clicks and purchases.

    Args:
        log: The shop's event log.
        max_rows: From a larger log, visitors are sampled at random up to about this many rows.
        seed: Seeds the samples and the model.

    Returns:
        The findings and their tables.

    Raises:
        InputError: `max_rows` or `seed` is out of range, or the log has no outcome to analyze.
    """
    if max_rows < 1:
        raise InputError(f"max_rows: expected at least 1, got {max_rows}")
    if not 0 <= seed < 2**31:
        raise InputError(f"seed: expected 0 to {2**31 - 1}, got {seed}")
    with show_step("Reading the log"):
        timeline = Timeline.from_log(log)
    dataset = build_dataset(timeline, max_rows, seed)
    tables = build_tables(dataset, seed)
    findings = build_findings(tables)
    summary = build_summary(findings, tables, dataset.labels)
    notes = [*iter_notes(dataset, tables["features"], seed), *get_report_warnings(log)]
    return Analysis(findings, summary, notes, dataset.labels, tables, dataset.rows)
