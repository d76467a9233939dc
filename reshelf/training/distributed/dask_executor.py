"""The `ReplayExecutor` for a Dask cluster.

A sequential chain of cheap tasks advances the state. The expensive tasks run in parallel, each on a copy of the state.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from distributed import Client, Future, worker_client

from reshelf.candidates.base import TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.core.progress import track_progress
from reshelf.replay.replayer import Replayer
from reshelf.state.online_state import OnlineState
from reshelf.training.distributed.connection import get_result, submit_task
from reshelf.training.distributed.timeline_slice import TimelineSlice
from reshelf.training.executor import Pending, ReplayExecutor, ReplayPoint, fit_source

# The limits on the events of one task: a count, and a fraction of the timeline.
MAX_TASK_EVENT_COUNT, MAX_TASK_EVENT_FRACTION = 4_000_000, 0.25
# Each batch of points copies the state, so there are only enough batches to keep the workers busy.
BATCHES_PER_WORKER, MIN_BATCH_SIZE = 2, 500


class DaskExecutor(ReplayExecutor):
    """Runs on the workers of `client`. `replayer` supplies the timeline and the start, and is not advanced."""

    def __init__(self, client: Client, replayer: Replayer) -> None:
        self._client, self._priority = client, 0
        self._timeline, self._event_index = replayer.timeline, replayer.event_index
        self._catalog_updates = self._timeline.get_catalog_update_batches()
        self._max_event_count = min(MAX_TASK_EVENT_COUNT, int(MAX_TASK_EVENT_FRACTION * len(self._timeline)) + 1)
        # A replay needs only the number of users and sessions, so their ids are not sent to the workers.
        id_maps: Any = self._timeline.id_maps
        id_maps = id_maps._replace(users=range(len(id_maps.users)), sessions=range(len(id_maps.sessions)))
        self._state = self._submit_task(OnlineState, id_maps)
        self._submit_advance(self._event_index)

    def fit_sources(self, sources: Sequence[TrainableSource], event_index: int) -> Iterable[Pending]:
        if not sources:
            return []
        self._advance_to(event_index)
        dataset = self._submit_task(_build_dataset, self._state)
        return [self._submit_task(fit_source, source, dataset) for source in sources]

    def run_at_points(
        self, task: Callable[..., Any], points: Iterable[ReplayPoint], *arguments: Pending
    ) -> list[Pending]:
        # As futures, the arguments are uploaded once for all batches.
        futures = [value if isinstance(value, Future) else self._submit_task(_identity, value) for value in arguments]
        pending = []
        for batch in self._iter_batches(sorted(points, key=_get_event_index)):
            self._advance_to(batch[0].event_index)
            timeline_slice = self._slice_timeline(batch[-1].event_index, batch)
            pending.append(self._submit_task(_run_batch, task, batch, self._state, timeline_slice, *futures))
        return pending

    def get_fit_seconds(self, fit: Pending) -> Pending:
        return self._submit_task(attrgetter("seconds"), fit)

    def gather_results(self, pending: Iterable[Pending], label: str) -> list[Any]:
        futures = list(pending)
        return [get_result(future) for future in track_progress(futures, label, len(futures))]

    def _iter_batches(self, points: list[ReplayPoint]) -> Iterator[list[ReplayPoint]]:
        worker_count = max(len(self._client.nthreads()), 1)
        batch_size = max(len(points) // (BATCHES_PER_WORKER * worker_count) + 1, MIN_BATCH_SIZE)
        start = 0
        while start < len(points):
            max_end = bisect_right(points, points[start].event_index + self._max_event_count, key=_get_event_index)
            end = min(start + batch_size, max_end)
            yield points[start:end]
            start = end

    def _advance_to(self, event_index: int) -> None:
        while self._event_index < event_index:
            self._submit_advance(min(event_index, self._event_index + self._max_event_count))

    def _submit_advance(self, end: int) -> None:
        timeline_slice = self._slice_timeline(end)
        self._state, self._event_index = self._submit_task(_advance_state, self._state, timeline_slice), end
        del self._catalog_updates[: len(timeline_slice.get_catalog_update_batches())]

    def _slice_timeline(self, end: int, points: Sequence[ReplayPoint] = ()) -> TimelineSlice:
        catalog_updates = self._catalog_updates[: bisect_right(self._catalog_updates, end, key=itemgetter(0))]
        requests = (point.labeled_request for point in points)
        return TimelineSlice(self._timeline, self._event_index, end, catalog_updates, requests)

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future:
        self._priority -= 1  # Earlier tasks run first. Otherwise the chain would run ahead and accumulate states.
        return submit_task(self._client, function, *arguments, priority=self._priority)


def _get_event_index(point: ReplayPoint) -> int:
    return point.event_index


def _identity(value: Any) -> Any:
    return value


def _resume_replay(state: OnlineState, timeline_slice: Any) -> Replayer:
    timeline_slice.id_maps = state.id_maps
    return Replayer(timeline_slice, timeline_slice.start, state)


def _advance_state(state: OnlineState, timeline_slice: TimelineSlice) -> OnlineState:
    _resume_replay(state, timeline_slice).advance_to(timeline_slice.end)
    return state


def _run_batch(
    task: Callable[..., Any],
    points: list[ReplayPoint],
    state: OnlineState,
    timeline_slice: TimelineSlice,
    *arguments: Any,
) -> Any:
    return task(points, _resume_replay(state, timeline_slice), *arguments)


def _build_dataset(state: OnlineState) -> SessionDataset:
    dataset = SessionDataset.from_state(state)
    dataset.map_shards = _map_on_cluster
    return dataset


def _map_on_cluster(function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """Run `map` as subtasks of the current task, and return the results in input order."""
    with worker_client() as client:
        futures = [submit_task(client, function, *arguments) for arguments in zip(*iterables, strict=True)]
        return [get_result(future) for future in futures]
