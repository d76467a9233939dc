"""The HTML report of an evaluation: the conclusions, then each task's plots and tables."""

from typing import Any, NamedTuple

import polars as pl

from reshelf.evaluation.offline.aggregation import ALL_GROUP
from reshelf.evaluation.offline.baselines import get_baseline_names
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.tasks import TASKS
from reshelf.evaluation.reporting.html import render_template
from reshelf.evaluation.reporting.plots import BLUE, GREY, TEXT_COLOR, open_axes, plot_bars, to_data_url


class TaskSummary(NamedTuple):
    task: str
    table: pl.DataFrame  # one row per pipeline and baseline, best first
    verdict: list[str]
    metric_labels: dict[str, str]


def render_report(
    summaries: list[TaskSummary],
    scores: pl.DataFrame,
    splits: list[dict[str, Any]],
    notes: list[str],
    config: EvaluationConfig,
) -> str:
    """Return the HTML page. `scores`, `splits` and `notes` are the attributes of `Evaluation`."""
    sections = [_build_section(summary, scores, config) for summary in summaries]
    return render_template("evaluation.html", sections=sections, splits=splits, notes=notes, config=config)


def _build_section(summary: TaskSummary, scores: pl.DataFrame, config: EvaluationConfig) -> dict[str, Any]:
    task, table, metric = TASKS[summary.task], summary.table, config.metric
    names, baselines = table["pipeline"].to_list(), get_baseline_names(task.objective)
    best_pipeline = next(name for name in names if name not in baselines)
    group_scores = scores.filter(pl.col("group") != ALL_GROUP, task=summary.task)
    axis_label = f"{summary.metric_labels[metric]}: higher is better"
    bounds = [table[f"{metric}_low"], table[f"{metric}_high"]]
    return {
        "title": task.title,
        "verdict": summary.verdict,
        "metric_labels": summary.metric_labels,
        "k": config.k or task.k,
        "rows": table.to_dicts(),
        "best_pipeline": best_pipeline,
        "baseline": baselines[0],
        "plot": plot_bars(names, table[metric], bounds, axis_label, [name in baselines for name in names]),
        "group_plot": _plot_groups(group_scores.remove("too_few"), metric, (best_pipeline, baselines[0]), axis_label),
        "groups": [
            {"name": group, "rows": {row["pipeline"]: row for row in rows.iter_rows(named=True)}}
            for (group,), rows in group_scores.group_by("group", maintain_order=True)
        ],
    }


def _plot_groups(scores: pl.DataFrame, metric: str, pipelines: tuple[str, str], axis_label: str) -> str | None:
    groups = scores["group"].unique(maintain_order=True).to_list()
    if not groups:
        return None
    with open_axes(1.1 + 0.42 * len(groups)) as axes:
        for pipeline, color, offset in zip(pipelines, (BLUE, GREY), (-0.19, 0.19), strict=True):
            rows, y_values = scores.filter(pipeline=pipeline), [index + offset for index in range(len(groups))]
            axes.barh(y_values, rows[metric], 0.36, color=color)
            axes.hlines(y_values, rows[f"{metric}_low"], rows[f"{metric}_high"], color=TEXT_COLOR, linewidth=1.2)
        axes.set_yticks(range(len(groups)), groups)
        axes.set(xlabel=axis_label, ylim=(len(groups) - 0.4, -0.6))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        axes.legend(axes.containers, pipelines, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        return to_data_url(axes)
