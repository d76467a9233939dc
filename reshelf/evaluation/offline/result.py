"""The result of an evaluation: its tables, and its conclusions as text."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from reshelf.core.files import write_atomically
from reshelf.evaluation.offline.aggregation import ALL_GROUP, MIN_CASES, MIN_VISITORS
from reshelf.evaluation.offline.baselines import get_baseline_names
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.metrics import METRICS
from reshelf.evaluation.offline.tasks import TASKS
from reshelf.evaluation.reporting.formatting import format_count
from reshelf.events.validation import require_one_of

FORMAT_VERSION = 1

OFFLINE_LIMIT_NOTE = (
    "The log contains only interactions with the order that was shown. These metrics measure how well each method "
    "predicts those. Only an A/B test measures the response to a new order."
)
BACKFILLED_LISTS_NOTE = (
    "Some searches were logged without their results, so their queries were run again. For those, “as shown” is the "
    "search engine's current order."
)
LEAKAGE_NOTE = (
    "This split leaks future data: the models were trained on other visitors' later events, so the metrics are "
    "likely too high. Its folds overlap, so a test case is counted once for each fold that contains it."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation:
    """The result of `Shop.evaluate`. Printing it shows the conclusions and notes.

    The tables are Polars frames, which `.to_pandas()` converts. Their `pipeline` column includes the baselines.
    docs/reference/evaluation.md defines the metrics and groups.

    Attributes:
        plan: The options used, with defaults filled in.
        splits: For each fold, its `cut` (None for the `users` split) and its counts of `training_events` and
            `test_events`.
        scores: One row per `task`, `group` and `pipeline`: the counts of `cases` and `visitors`, whether they are
            `too_few` for a conclusion, and each accuracy metric with its 95% interval in `_low` and `_high`.
        comparisons: One row per `task`, `pipeline` and `against`, on `plan.metric`: the `difference` with its 95%
            interval, the relative `gain` (null if `against` scores 0), the Holm-corrected `p_t` and `p_wilcoxon`, and
            whether the difference is `significant`.
        traits: One row per `task` and `pipeline`: the `coverage`, `popularity` and `reminders` of the returned items,
            and the costs `latency_ms`, `training_s` and `model_mb`, which are null for baselines.
        cases: One row per `task`, `fold`, `case` and `pipeline`: the request's `time`, `user`, `session`,
            `visitor_kind` and `list_length`; the parallel lists `targets`, `seen` and `ranks` (from 1, or null if not
            returned); the accuracy metrics; and the case's `weight` in their means.
        remarks: The notes specific to this run, such as fallbacks and data quality warnings. `notes` includes them.
        seconds: The wall time of the run.
        peak_mb: The peak resident memory of the process, in megabytes.
    """

    plan: EvaluationConfig
    splits: list[dict[str, Any]]
    scores: pl.DataFrame
    comparisons: pl.DataFrame
    traits: pl.DataFrame
    cases: pl.DataFrame
    remarks: list[str]
    seconds: float
    peak_mb: float

    def __repr__(self) -> str:
        verdicts = (f"{TASKS[task].title}. {' '.join(self.get_verdict(task))}" for task in self.tasks)
        return "\n".join([*verdicts, "", *self.notes])

    @property
    def tasks(self) -> list[str]:
        """The tasks that were evaluated."""
        return self.scores["task"].unique(maintain_order=True).to_list()

    @property
    def notes(self) -> list[str]:
        """The caveats that apply to the result, including `remarks`."""
        return [*[LEAKAGE_NOTE] * (self.plan.split == "users"), *self.remarks, OFFLINE_LIMIT_NOTE]

    def table(self, task: str | None = None) -> pl.DataFrame:
        """Return one row per pipeline and baseline, sorted by `plan.metric`, best first.

        Args:
            task: One of `tasks`. None concatenates the tables of all tasks.

        Returns:
            The columns of `scores` over all cases, of `comparisons` against the task's first baseline, and of `traits`.

        Raises:
            InputError: `task` was not evaluated.
        """
        if task is None:
            return pl.concat(map(self.table, self.tasks))
        require_one_of("task", task, self.tasks)
        comparisons = self.comparisons.filter(task=task, against=get_baseline_names(TASKS[task].objective)[0])
        table = self.scores.filter(task=task, group=ALL_GROUP).drop("group")
        for other in (comparisons, self.traits):
            table = table.join(other, on=("task", "pipeline"), how="left", maintain_order="left")
        return table.sort(self.plan.metric, descending=True, maintain_order=True)

    def get_metric_label(self, task: str, metric: str) -> str:
        """Return the display name of `metric` with its cutoff for `task`, such as `HR@10`."""
        if metric == "mrr" and TASKS[task].objective == "list" and self.plan.k is None:
            return "MRR"
        name = metric.capitalize() if metric in ("precision", "recall") else metric.upper()
        return f"{name}@{self.plan.k or TASKS[task].k}"

    def get_verdict(self, task: str) -> list[str]:
        """Return sentences that compare the best pipeline with the first and the best baseline, and the runner-up.

        Raises:
            InputError: `task` was not evaluated.
        """
        table, baselines, metric = self.table(task), get_baseline_names(TASKS[task].objective), self.plan.metric
        best, *others = table.filter(~pl.col("pipeline").is_in(baselines)).iter_rows(named=True)
        if best["too_few"]:
            actual = f"{best['cases']:,} from {format_count(best['visitors'], 'visitor')}"
            return [f"Too few cases for a conclusion: {actual}, where {MIN_CASES} from {MIN_VISITORS} are required."]
        best_baseline = table.filter(pl.col("pipeline").is_in(baselines))["pipeline"][0]
        references = dict.fromkeys([baselines[0], best_baseline, *(row["pipeline"] for row in others[:1])])
        verb = "leads with" if others and table["pipeline"][0] == best["pipeline"] else "reaches"
        headline = f"“{best['pipeline']}” {verb} {self.get_metric_label(task, metric)} {best[metric]:.3f}."
        return [headline, *(self._describe_comparison(task, best["pipeline"], reference) for reference in references)]

    def _describe_comparison(self, task: str, pipeline: str, reference: str) -> str:
        row = self.comparisons.filter(task=task, pipeline=pipeline, against=reference).row(0, named=True)
        if row["difference_low"] == row["difference_high"] == 0:
            return f"It scores the same as “{reference}”."
        if not row["significant"]:
            return f"The difference from “{reference}” ({row['difference']:+z.3f}) is not significant."
        gain = "" if row["gain"] is None else f"{abs(row['gain']):.{0 if abs(row['gain']) >= 0.1 else 1}%} "
        direction = "above" if row["difference"] > 0 else "below"
        interval = f"{row['difference_low']:+.3f} to {row['difference_high']:+.3f}"
        return f"It is {gain}{direction} “{reference}” (95% interval of the difference: {interval})."

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `evaluation.json` and of `--json`: everything except `cases`, with tables as rows."""
        return {
            "format": FORMAT_VERSION,
            "plan": self.plan,
            "time_honest": self.plan.split != "users",
            "splits": self.splits,
            "verdicts": {task: " ".join(self.get_verdict(task)) for task in self.tasks},
            "notes": self.notes,
            **{name: getattr(self, name).to_dicts() for name in ("scores", "comparisons", "traits")},
            "seconds": self.seconds,
            "peak_mb": self.peak_mb,
        }

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write `evaluation.json`, `cases.parquet` and `report.html`.

        Args:
            directory: Created if it is missing. Files with those names are replaced.

        Returns:
            The path of `report.html`.

        Raises:
            OSError: `directory` cannot be created or written.
        """
        output_directory = Path(directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(output_directory / "evaluation.json") as temporary_path:
            temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(self.to_dict())))
        with write_atomically(output_directory / "cases.parquet") as temporary_path:
            self.cases.write_parquet(temporary_path, metadata={"reshelf_format": str(FORMAT_VERSION)})
        with write_atomically(output_directory / "report.html") as temporary_path:
            temporary_path.write_text(self._render_report(), "utf-8")
        return output_directory / "report.html"

    def _render_report(self) -> str:
        from reshelf.evaluation.offline.report import TaskSummary, render_report  # Matplotlib is slow to import.

        summaries = [
            TaskSummary(
                task,
                self.table(task),
                self.get_verdict(task),
                {name: self.get_metric_label(task, name) for name in METRICS},
            )
            for task in self.tasks
        ]
        return render_report(summaries, self.scores, self.splits, self.notes, self.plan)
