"""The steps of an evaluation: split, fit, predict, judge and aggregate."""

import resource
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from reshelf.api.config import PipelineSpec
from reshelf.api.requests import Objective
from reshelf.core.progress import show_step
from reshelf.errors import InputError
from reshelf.evaluation.offline.aggregation import CASE_KEY_COLUMNS, TaskTables
from reshelf.evaluation.offline.baselines import Baselines, get_baseline_names
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.judgments import Judgments, judge_predictions
from reshelf.evaluation.offline.prediction import PROGRESS_LABEL, PipelinesByObjective, Predictions, predict_rankings
from reshelf.evaluation.offline.result import BACKFILLED_LISTS_NOTE, Evaluation
from reshelf.evaluation.offline.splits import Fold, iter_folds
from reshelf.evaluation.offline.tasks import TASKS, EvaluationRequest, build_evaluation_requests
from reshelf.events.schema import DAY, to_datetime
from reshelf.ranking.pipeline import FALLBACK_PIPELINE, Pipeline
from reshelf.replay.labeling import OBJECTIVES
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from reshelf.rerank.base import FitResult, TrainableReranker
from reshelf.state.id_maps import IdMaps
from reshelf.state.online_state import OnlineState
from reshelf.training import trainer
from reshelf.training.executor import LocalExecutor
from reshelf.training.executor_factory import ExecutorFactory


def evaluate(
    timeline: Timeline,
    config: EvaluationConfig,
    specs: Mapping[str, PipelineSpec],
    create_executor: ExecutorFactory = LocalExecutor,
) -> Evaluation:
    """Fit new models on each fold's training events, and test them on its test events.

    The shop's stored models were trained on the whole log, so they are neither used nor changed.

    Args:
        timeline: The events and the catalog history.
        config: The pipelines, tasks and split.
        specs: The pipelines defined in `reshelf.toml`, by name.
        create_executor: Selects local or distributed execution.

    Returns:
        The metrics, comparisons and test cases.

    Raises:
        InputError: A pipeline or task is unknown, or the log has no test cases.
        NotTrainedError: A pipeline that has no fallback got no model from the training events.
    """
    return _Evaluator(config, specs, create_executor).evaluate(timeline)


class _Evaluator:
    def __init__(
        self, config: EvaluationConfig, specs: Mapping[str, PipelineSpec], create_executor: ExecutorFactory
    ) -> None:
        self.config, self.specs, self.create_executor = config, specs, create_executor
        self.names_by_task: dict[str, list[str]] = {}  # the pipelines, then the baselines
        self.training_costs: list[dict[str, Any]] = []
        self.notes: list[str] = []
        for name in config.pipelines:  # Reject an invalid name before any training.
            if name in get_baseline_names("list"):
                raise InputError(f"pipeline: {name!r} is a baseline, which is always included")
            Pipeline.from_name(name, specs)

    def evaluate(self, timeline: Timeline) -> Evaluation:
        start_time, judgments, splits = time.perf_counter(), [], []
        for fold_number, fold in enumerate(iter_folds(timeline, self.config), 1):
            with show_step("Building the test requests"):
                requests = build_evaluation_requests(fold, self.config)
            if requests:
                judgments.append([frame.with_columns(fold=fold_number) for frame in self._run_fold(fold, requests)])
            test_count, cut = int(fold.is_test_event.sum()), fold.cut and to_datetime(fold.cut)
            splits.append({"cut": cut, "training_events": len(fold.timeline) - test_count, "test_events": test_count})
        self._require_test_cases()
        has_list_task = any(TASKS[task].objective == "list" for task in self.names_by_task)
        if has_list_task and timeline.logged_event_count < len(timeline):
            self.notes.append(BACKFILLED_LISTS_NOTE)
        targets, statistics = (pl.concat(frames) for frames in zip(*judgments, strict=True))

        with show_step("Computing confidence intervals"):
            task_tables = [
                TaskTables(task, targets.filter(task=task), self.names_by_task[task], self.config)
                for task in TASKS
                if task in self.names_by_task
            ]
            scores = pl.DataFrame([row for tables in task_tables for row in tables.iter_scores()])
            comparisons = [row for tables in task_tables for row in tables.iter_comparisons()]
        return Evaluation(
            plan=self.config,
            splits=splits,
            scores=scores,
            comparisons=pl.DataFrame(comparisons, schema_overrides={"gain": pl.Float64}),
            traits=self._aggregate_statistics(statistics),
            cases=pl.concat(_build_case_table(tables, timeline.id_maps) for tables in task_tables),
            remarks=list(dict.fromkeys(self.notes)),
            seconds=time.perf_counter() - start_time,
            peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        )

    def _run_fold(self, fold: Fold, requests: Sequence[EvaluationRequest]) -> Judgments:
        tasks = list(dict.fromkeys(request.task for request in requests))
        objectives = {TASKS[task].objective for task in tasks}
        baselines, parts, names = Baselines(fold.get_training_timeline()), [], []
        for suffix, start_index in self._iter_history_windows(fold):
            pipelines = self._fit_pipelines(fold.get_training_timeline(start_index), objectives, suffix)
            executor = self.create_executor(Replayer(fold.timeline, start_index))
            arguments = (pipelines, self.config, None if suffix else baselines)
            pending = executor.run_at_points(predict_rankings, requests, *arguments)
            parts += executor.gather_results(pending, PROGRESS_LABEL)
            names += [name + suffix for name in self.config.pipelines]
        names_by_task = {task: [*names, *get_baseline_names(TASKS[task].objective)] for task in tasks}
        self.names_by_task |= names_by_task
        predictions, task_pipelines = Predictions.from_parts(parts), _build_task_pipeline_table(names_by_task)
        return judge_predictions(
            requests, predictions, task_pipelines, fold.timeline, baselines.interaction_counts, self.config
        )

    def _iter_history_windows(self, fold: Fold) -> Iterator[tuple[str, int]]:
        """Yield the pipeline name suffix and first event index of the full history, then of each `config.history`."""
        yield "", 0
        for days in sorted(set(self.config.history), reverse=True):
            start_time = (fold.cut or 0) - int(days * DAY)
            yield f" ({days:g} day{'s' * (days != 1)})", int(np.searchsorted(fold.timeline.events["time"], start_time))

    def _fit_pipelines(self, timeline: Timeline, objectives: set[Objective], suffix: str) -> PipelinesByObjective:
        # An objective that gets no model of its own falls back to another's, so a second pass then fits them all.
        for fitted_objectives in (objectives, set(OBJECTIVES)):
            pipelines = [Pipeline.from_name(name, self.specs) for name in self.config.pipelines]
            replayer = Replayer(timeline)
            fit_results = trainer.fit_pipelines(pipelines, replayer, None, self.create_executor, fitted_objectives)
            needs_fallback = any(_needs_fallback_model(p, objectives, fit_results[p.name]) for p in pipelines)
            if not needs_fallback or fitted_objectives == set(OBJECTIVES):
                break
        pipelines_by_objective = {
            objective: {
                pipeline.name + suffix: self._resolve_fallback(pipeline, objective, fit_results[pipeline.name])
                for pipeline in pipelines
            }
            for objective in sorted(objectives)
        }
        for pipeline in pipelines:
            name, model_mb = pipeline.name + suffix, _count_model_bytes(pipeline, replayer.state) / 1e6
            self.training_costs.append(
                {"pipeline": name, "training_s": pipeline.training_seconds, "model_mb": model_mb}
            )
        return pipelines_by_objective

    def _resolve_fallback(self, pipeline: Pipeline, objective: Objective, fit_results: Sequence[FitResult]) -> Pipeline:
        """Return the pipeline that would serve `objective` in production: `pipeline`, or its fallback if untrained."""
        if pipeline.can_serve(objective):
            return pipeline
        reason = next((result for result in fit_results if result.job == objective), fit_results[0]).reason
        pipeline.require_model(
            f"{pipeline.name} got no model for the {objective} objective from the training events: {reason}"
        )
        self.notes.append(
            f"For the {objective} objective, `{pipeline.name}` fell back to `rules`, as in production ({reason})."
        )
        return Pipeline.from_name(FALLBACK_PIPELINE, self.specs)

    def _require_test_cases(self) -> None:
        for task in self.config.tasks:
            if task not in self.names_by_task:
                raise InputError(f"task {task} has no cases: the test events must include {TASKS[task].requirement}")
        if not self.names_by_task:
            raise InputError("there are no cases: the test events include no clicked list, purchase or second view")

    def _aggregate_statistics(self, fold_statistics: pl.DataFrame) -> pl.DataFrame:
        """Return `Evaluation.traits`: the statistics and training costs, averaged over the folds."""
        means = fold_statistics.drop("fold").group_by("task", "pipeline").mean()
        costs = pl.DataFrame(self.training_costs).group_by("pipeline").mean()
        return (
            _build_task_pipeline_table(self.names_by_task)
            .join(means, on=("task", "pipeline"), how="left", maintain_order="left")
            .cast({"pipeline": pl.String})
            .join(costs, on="pipeline", how="left", maintain_order="left")
        )


def _needs_fallback_model(pipeline: Pipeline, objectives: set[Objective], fit_results: Sequence[FitResult]) -> bool:
    """Return whether the pipeline's reranker fits objectives separately, and could not train one of `objectives`."""
    if not isinstance(pipeline.reranker, TrainableReranker) or not pipeline.reranker.fits_objectives_separately:
        return False
    return not objectives <= {result.job for result in fit_results if result.chosen != "none"}


def _build_task_pipeline_table(names_by_task: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    pairs = [(task, name) for task, names in names_by_task.items() for name in names]
    return pl.DataFrame(pairs, {"task": pl.String, "pipeline": pl.Categorical}, orient="row")


def _count_model_bytes(pipeline: Pipeline, state: OnlineState) -> int:
    models = [source.save(state) for source in pipeline.trainable_sources.values()]
    if isinstance(pipeline.reranker, TrainableReranker):
        models.append(pipeline.reranker.save())
    values = (value for model in models for value in model.values())
    return sum(len(value) if isinstance(value, str) else np.asarray(value).nbytes for value in values)


def _build_case_table(tables: TaskTables, id_maps: IdMaps) -> pl.DataFrame:
    """Return one task's rows of `Evaluation.cases`, with indices decoded to the shop's ids."""

    def decode_ids(get_id: Callable[[int], str | None], indices: pl.Series) -> pl.Series:
        distinct = indices.unique()
        return indices.replace_strict(distinct, pl.Series(map(get_id, distinct), dtype=pl.String))

    targets = tables.targets.with_columns(
        user=decode_ids(id_maps.users.get_id, tables.targets["visitor"].clip(lower_bound=0)),
        session=decode_ids(id_maps.sessions.get_id, tables.targets["session"]),
    )
    targets = targets.sort("item").with_columns(item=pl.lit(pl.Series([None, *id_maps.items.ids[1:]])).gather("item"))
    cases = targets.group_by("task", *CASE_KEY_COLUMNS).agg(
        pl.first("time", "user", "session", "visitor_kind", "list_length"), targets="item", seen="seen", ranks="rank"
    )
    cases = cases.join(tables.compute_case_metrics(tables.targets).drop("session", "visitor"), on=CASE_KEY_COLUMNS)
    return cases.sort(CASE_KEY_COLUMNS).cast({"pipeline": pl.String})
