"""Assignment of the rerankers' training requests to time windows, and generation of their examples."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from reshelf.api.requests import Objective
from reshelf.core.progress import track_progress
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.base import TrainableReranker
from reshelf.training.executor import SourceFit

# Each window refits the sources, so the window count is WINDOW_EVENT_BUDGET / the log's event count, within bounds.
# A small log needs the most windows, because its training requests extend back to its first events.
MAX_WINDOW_COUNT = 8
WINDOW_EVENT_BUDGET = 2_000_000

PipelineRerankers = Sequence[tuple[Pipeline, TrainableReranker]]


class ScheduledRequest(NamedTuple):
    """A `ReplayPoint` of training. A request with inline events runs at its window's start, on a stale state."""

    event_index: int
    labeled_request: LabeledRequest
    reranker_index: int


class ExampleBatch(NamedTuple):
    """The examples of one `generate_examples` call and the time spent on them, both by reranker index."""

    examples: dict[int, list[Any]]
    seconds: Mapping[int, float]


def split_into_windows(
    rerankers: PipelineRerankers, timeline: Timeline, objectives: Collection[Objective]
) -> Iterator[tuple[int | None, Iterable[ScheduledRequest]]]:
    """Yield each window's first event index and its requests, in replay order.

    Requests before the first window belong to rerankers that read no source, and are yielded with None. A reranker
    that fits objectives separately gets only the requests of `objectives`. The windows do not depend on `objectives`,
    so neither do its models.
    """
    requests = [
        (request, index)
        for index, (_, reranker) in enumerate(rerankers)
        for request in reranker.select_requests(timeline)
    ]
    windowed_requests = [request for request, index in requests if rerankers[index][1].reads_sources]
    window_starts = _compute_window_starts(windowed_requests, len(timeline))

    def find_window_start(event_index: int) -> Any:
        return window_starts[count - 1] if (count := bisect_right(window_starts, event_index)) else None

    schedule = []
    for request, index in requests:
        if request.objective not in objectives and rerankers[index][1].fits_objectives_separately:
            continue
        event_index = find_window_start(request.event_index) if request.inline_event_indices else request.event_index
        schedule.append(ScheduledRequest(event_index, request, index))
    schedule.sort(key=lambda point: point.event_index)
    points = track_progress(schedule, "Replaying the log", len(schedule))
    return groupby(points, lambda point: find_window_start(point.event_index))


def generate_examples(
    requests: Iterable[ScheduledRequest], replayer: Replayer, rerankers: PipelineRerankers, *fits: SourceFit
) -> ExampleBatch:
    """Replay `requests` with the sources of `fits`, and build each one's example. A `run_at_points` task."""
    assign_fitted_sources([pipeline for pipeline, _ in rerankers], fits)
    examples: dict[int, list[Any]] = defaultdict(list)
    seconds: dict[int, float] = defaultdict(float)
    for event_index, request, reranker_index in requests:
        pipeline, reranker = rerankers[reranker_index]
        replayer.advance_to(event_index)
        context, start_time = replayer.build_context(request), time.perf_counter()
        candidates = pipeline.build_candidate_set(context, replayer.build_offers(request))
        example = reranker.build_example(request, candidates, replayer.timeline)
        seconds[reranker_index] += time.perf_counter() - start_time
        if example is not None:
            examples[reranker_index].append(example)
    return ExampleBatch(examples, seconds)


def assign_fitted_sources(pipelines: Iterable[Pipeline], fits: Iterable[SourceFit]) -> None:
    """Replace each source with the fitted one that has equal parameters, because a cluster fits copies."""
    fitted = {repr(fit.source): fit.source for fit in fits}
    for pipeline in pipelines:
        pipeline.sources = {name: fitted.get(repr(source), source) for name, source in pipeline.sources.items()}


def _compute_window_starts(requests: Sequence[LabeledRequest], event_count: int) -> list[int]:
    """Return event indices that are evenly spaced from the first request, plus each objective's first request."""
    newest_first = sorted(requests, key=lambda request: -request.event_index)
    first_indices = {request.objective: request.event_index for request in newest_first}.values()
    if not first_indices:
        return []
    window_count = min(max(WINDOW_EVENT_BUDGET // event_count, 1), MAX_WINDOW_COUNT)
    regular_starts = np.linspace(min(first_indices), event_count, window_count, endpoint=False, dtype=int)
    return sorted({*first_indices, *regular_starts.tolist()})
