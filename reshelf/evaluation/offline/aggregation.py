"""Aggregation of one task's target ranks into mean metrics, confidence intervals and paired tests."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from reshelf.core.jit import Doubles
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.judgments import VISITOR_SEGMENTS
from reshelf.evaluation.offline.metrics import METRICS, compute_metrics
from reshelf.evaluation.offline.tasks import TASKS
from reshelf.evaluation.significance import (
    ROUNDING_DECIMALS,
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    bootstrap_totals,
    compute_percentile_interval,
    run_paired_tests,
)

ALL_GROUP = "all"
LIST_LENGTH_THRESHOLDS = (5, 10, 20, 50)

# Below either count, bootstrap intervals are unreliable.
MIN_CASES, MIN_VISITORS = 100, 30

CASE_KEY_COLUMNS = ["fold", "case", "pipeline"]


class VisitorSums(NamedTuple):
    """Weighted metric sums per visitor: the sufficient statistics of the intervals and tests."""

    values: Doubles  # (visitors, pipelines, metrics)
    weights: Doubles  # (visitors,)
    case_count: int

    @property
    def is_too_small(self) -> bool:
        return self.case_count < MIN_CASES or len(self.weights) < MIN_VISITORS

    def compute_means(self) -> Doubles:
        return (self.values.sum(axis=0) / self.weights.sum()).round(ROUNDING_DECIMALS)

    def bootstrap_means(self, seed: int) -> Doubles:
        """Return an array of shape (resamples, pipelines, metrics)."""
        columns = np.column_stack([self.weights, self.values.reshape(len(self.weights), -1)])
        totals = bootstrap_totals(columns, seed=seed)
        return (totals[:, 1:] / totals[:, :1]).reshape(-1, *self.values.shape[1:])


class TaskTables:
    """Computes one task's rows of the result tables from its `Judgments.targets`."""

    def __init__(self, name: str, targets: pl.DataFrame, pipelines: Sequence[str], config: EvaluationConfig) -> None:
        self.name, self.task, self.pipelines, self.config = name, TASKS[name], pipelines, config
        case_key = pl.struct("request_index", "item" if self.task.has_case_per_target else "task")
        self.targets = targets.with_columns(
            pl.col("pipeline").cast(pl.String).cast(pl.Enum(pipelines)), case=case_key.rank("dense").over("fold")
        )

    def compute_case_metrics(self, targets: pl.DataFrame) -> pl.DataFrame:
        """Return one row per case and pipeline, with its metrics and its `weight` in their means."""
        truncate_mrr = self.task.objective != "list" or self.config.k is not None
        keys = [*CASE_KEY_COLUMNS, "session", "visitor"]
        cases = compute_metrics(targets, keys, self.config.k or self.task.k, truncate_mrr).sort(CASE_KEY_COLUMNS)
        return cases.with_columns(
            weight=1 / pl.len().over("fold", "session", "pipeline") if self.task.is_weighted_by_session else 1.0
        )

    def iter_scores(self) -> Iterator[dict[str, Any]]:
        """Yield one row per non-empty group and pipeline."""
        for group, group_filter in self._build_group_filters().items():
            if (targets := self.targets.filter(group_filter)).is_empty():
                continue
            sums = self._sum_by_visitor(targets)
            means = sums.compute_means()
            lows, highs = compute_percentile_interval(sums.bootstrap_means(self.config.seed))
            sample_size = {"cases": sums.case_count, "visitors": len(sums.weights), "too_few": sums.is_too_small}
            for row, pipeline in enumerate(self.pipelines):
                metrics = {
                    f"{metric}{suffix}": float(values[row, column])
                    for column, metric in enumerate(METRICS)
                    for suffix, values in (("", means), ("_low", lows), ("_high", highs))
                }
                yield {"task": self.name, "group": group, "pipeline": pipeline, **sample_size, **metrics}

    def iter_comparisons(self) -> Iterator[dict[str, Any]]:
        """Yield one row per ordered pair of pipelines, on `config.metric`, Holm-corrected over the unordered pairs."""
        sums = self._sum_by_visitor(self.targets)
        sums = sums._replace(values=sums.values[:, :, [METRICS.index(self.config.metric)]])
        values, means = sums.values[..., 0], sums.compute_means()[..., 0]
        resamples = sums.bootstrap_means(self.config.seed)[..., 0]
        pairs = list(combinations(range(len(self.pipelines)), 2))
        left_indices, right_indices = np.transpose(pairs)
        p_values = map(apply_holm_correction, run_paired_tests(values[:, left_indices] - values[:, right_indices]))
        lows, highs = compute_percentile_interval(resamples[:, :, None] - resamples[:, None]).round(ROUNDING_DECIMALS)
        for pair, p_t, p_wilcoxon in zip(pairs, *p_values, strict=True):
            for left, right in (pair, pair[::-1]):
                yield {
                    "task": self.name,
                    "pipeline": self.pipelines[left],
                    "against": self.pipelines[right],
                    "difference": float(means[left] - means[right]),
                    "difference_low": float(lows[left, right]),
                    "difference_high": float(highs[left, right]),
                    "gain": float(means[left] / means[right] - 1) if means[right] else None,
                    "p_t": float(p_t),
                    "p_wilcoxon": float(p_wilcoxon),
                    "significant": bool(p_t < SIGNIFICANCE_LEVEL and not sums.is_too_small),
                }

    def _sum_by_visitor(self, targets: pl.DataFrame) -> VisitorSums:
        cases = self.compute_case_metrics(targets)
        sums = cases.group_by("visitor", "pipeline").agg((pl.col(*METRICS) * pl.col("weight")).sum(), pl.sum("weight"))
        rows = sums.sort("visitor", "pipeline").select(*METRICS, "weight").to_numpy()
        values = rows.reshape(-1, len(self.pipelines), len(METRICS) + 1)
        return VisitorSums(values[:, :, :-1], values[:, 0, -1], len(cases) // len(self.pipelines))

    def _build_group_filters(self) -> dict[str, pl.Expr]:
        filters = {ALL_GROUP: pl.lit(True), "seen targets": pl.col("seen"), "new targets": ~pl.col("seen")}
        filters |= {f"{segment} visitors": pl.col("visitor_kind") == segment for segment in VISITOR_SEGMENTS}
        filters |= {f"lists of {length} or more": pl.col("list_length") >= length for length in LIST_LENGTH_THRESHOLDS}
        if self.config.split != "time":
            filters |= {f"fold {fold}": pl.col("fold") == fold for fold in range(1, self.config.folds + 1)}
        return filters
