"""Pipeline training: fit the sources and the reranker, then store the model.

A reranker's features must not leak its labels. Its training requests are therefore split into time windows, and before
each window the sources are fitted on the earlier events only. The final sources are fitted on the whole log.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any

import msgspec

from reshelf.api.requests import Objective
from reshelf.candidates.base import TrainableSource
from reshelf.core.progress import show_step
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.labeling import OBJECTIVES
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from reshelf.rerank.base import FitResult, TrainableReranker
from reshelf.store.event_log import EventLog
from reshelf.store.model_store import ModelStore
from reshelf.training.executor import LocalExecutor, Pending
from reshelf.training.executor_factory import ExecutorFactory
from reshelf.training.windows import assign_fitted_sources, generate_examples, split_into_windows


class Training(msgspec.Struct):
    """The result of `Shop.train`.

    Attributes:
        pipeline: The pipeline's name.
        version: The version of the model that now serves. None if the pipeline needs no training, or if the log could
            not train a model and there is no earlier one.
        events: The number of events in the log that was replayed.
        jobs: A dictionary for each objective that the reranker was trained for. Empty without a trainable reranker.
            `job` is the objective and `cases` its number of examples. `chosen` is what serves it: "new model",
            "current model", "rules", or "none" if the log could not train a model. `reason` justifies `chosen`.
    """

    pipeline: str
    version: str | None
    events: int
    jobs: list[dict[str, Any]]


def train_pipeline(
    log: EventLog,
    timeline: Timeline,
    model_store: ModelStore,
    pipeline: Pipeline,
    current: Pipeline | None,
    create_executor: ExecutorFactory = LocalExecutor,
) -> Training:
    """Fit `pipeline` on `timeline`, store its model, and notify every open shop through `log`.

    `current` is the pipeline that serves now, against which the new model is validated.

    Raises:
        NotTrainedError: The log cannot train a model. The default pipeline falls back instead.
    """
    name, event_count = pipeline.name, timeline.logged_event_count
    if not pipeline.needs_training:
        return Training(name, None, event_count, [])
    if not len(timeline):
        pipeline.require_model(f"{name} cannot be trained: the log has no events")
    if current and current.spec != pipeline.spec and isinstance(current.reranker, TrainableReranker):
        current.reranker.mark_outdated()
    replayer = Replayer(timeline)
    results = fit_pipelines([pipeline], replayer, {name: current} if current else {}, create_executor)[name]
    if not pipeline.has_model:
        pipeline.require_model(f"{name} cannot be trained: {results[0].reason}")
        pipeline.version = current.version if current else None
    else:
        pipeline.save(model_store, replayer.state)
        log.append_record("model", name)
    return Training(name, pipeline.version, event_count, [result._asdict() for result in results])


def fit_pipelines(
    pipelines: Sequence[Pipeline],
    replayer: Replayer,
    current_pipelines: Mapping[str, Pipeline] | None = None,
    create_executor: ExecutorFactory = LocalExecutor,
    objectives: Collection[Objective] = OBJECTIVES,
) -> dict[str, list[FitResult]]:
    """Fit `pipelines` in place, in one pass through the timeline, and return the rerankers' results by pipeline name.

    Equal sources become one object, which is fitted once, as do equal rerankers that read no source. A local executor
    leaves `replayer` at the end of the timeline. A reranker that fits objectives separately fits only `objectives`.
    """
    _share_sources(pipelines)
    pipelines_by_shared_reranker, executor = _share_rerankers(pipelines), create_executor(replayer)
    rerankers = [(p, p.reranker) for p in pipelines_by_shared_reranker if isinstance(p.reranker, TrainableReranker)]
    windowed_pipelines = [pipeline for pipeline, reranker in rerankers if reranker.reads_sources]
    windowed_sources, sources = _get_trainable_sources(windowed_pipelines), _get_trainable_sources(pipelines)

    pending_batches: list[Pending] = []
    pending_seconds: list[Pending] = []
    for window_start, requests in split_into_windows(rerankers, replayer.timeline, objectives):
        fits = [] if window_start is None else list(executor.fit_sources(windowed_sources, window_start))
        pending_seconds += map(executor.get_fit_seconds, fits)
        pending_batches += executor.run_at_points(generate_examples, requests, rerankers, *fits)
    # A cluster runs the final fits while this process fits the rerankers.
    final_fits = executor.fit_sources(sources, len(replayer.timeline))
    batches = executor.gather_results(pending_batches, "Replaying the log")
    window_seconds = executor.gather_results(pending_seconds, "Fitting the sources")
    for source, seconds in zip(cycle(windowed_sources), window_seconds):
        _add_training_time(_filter_by_source(windowed_pipelines, source), seconds)

    results_by_name: dict[str, list[FitResult]] = {pipeline.name: [] for pipeline in pipelines}
    for index, (pipeline, reranker) in enumerate(rerankers):
        current, start_time = (current_pipelines or {}).get(pipeline.name), time.perf_counter()
        examples = (example for batch in batches for example in batch.examples.pop(index, ()))
        results = reranker.fit(list(examples), pipeline.schema, current and current.reranker)
        seconds = time.perf_counter() - start_time + sum(batch.seconds[index] for batch in batches)
        _add_training_time(pipelines_by_shared_reranker[pipeline], seconds)
        results_by_name |= {member.name: results for member in pipelines_by_shared_reranker[pipeline]}
    with show_step("Fitting the sources"):
        fits = executor.gather_results(final_fits, "Fitting the sources")
    assign_fitted_sources(pipelines, fits)
    for source, seconds in fits:
        _add_training_time(_filter_by_source(pipelines, source), seconds)
    for pipeline in pipelines:
        results = results_by_name[pipeline.name]
        pipeline.has_model = not results or any(result.chosen != "none" for result in results)
    return results_by_name


def _share_sources(pipelines: Sequence[Pipeline]) -> None:
    """Replace equal sources with one object."""
    shared: dict[str, Any] = {}
    for pipeline in pipelines:
        pipeline.sources = {name: shared.setdefault(repr(source), source) for name, source in pipeline.sources.items()}


def _share_rerankers(pipelines: Sequence[Pipeline]) -> dict[Pipeline, list[Pipeline]]:
    """Replace equal rerankers that read no source with one object. Return each group under its first pipeline."""
    groups = defaultdict(list)
    first_by_key: dict[object, Pipeline] = {}
    for pipeline in pipelines:
        is_shared = isinstance(pipeline.reranker, TrainableReranker) and not pipeline.reranker.reads_sources
        key = repr((pipeline.reranker, pipeline.feature_groups)) if is_shared else pipeline
        first_pipeline = first_by_key.setdefault(key, pipeline)
        pipeline.reranker = first_pipeline.reranker
        groups[first_pipeline].append(pipeline)
    return groups


def _get_trainable_sources(pipelines: Sequence[Pipeline]) -> list[TrainableSource]:
    """Return each distinct source object once."""
    source_by_id = {id(source): source for pipeline in pipelines for source in pipeline.trainable_sources.values()}
    return list(source_by_id.values())


def _filter_by_source(pipelines: Sequence[Pipeline], source: TrainableSource) -> list[Pipeline]:
    return [pipeline for pipeline in pipelines if any(source is other for other in pipeline.sources.values())]


def _add_training_time(pipelines: Sequence[Pipeline], seconds: float) -> None:
    for pipeline in pipelines:
        pipeline.training_seconds += seconds
