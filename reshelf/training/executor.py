"""The interface for running work at points of a replay, and its single-process implementation."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from reshelf.candidates.base import TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import LabeledRequest

# A value, or on a cluster its future. `run_at_points` accepts one as an argument, and `gather_results` resolves it.
Pending = Any


class ReplayPoint(Protocol):
    """A past request, and the point of the replay at which a task processes it."""

    @property
    def labeled_request(self) -> LabeledRequest: ...

    @property
    def event_index(self) -> int:
        """The state holds the events before this index when the request is processed."""


class SourceFit(NamedTuple):
    source: TrainableSource
    seconds: float


def fit_source(source: TrainableSource, dataset: SessionDataset) -> SourceFit:
    start_time = time.perf_counter()
    source.fit(dataset)
    return SourceFit(source, time.perf_counter() - start_time)


class ReplayExecutor(ABC):
    """Runs source fits and tasks along one forward pass through a timeline.

    Event indices must not decrease from one call to the next. An implementation can work on copies of its arguments, so
    callers must use the results and not rely on side effects. Every implementation gives identical results.
    """

    @abstractmethod
    def fit_sources(self, sources: Sequence[TrainableSource], event_index: int) -> Iterable[Pending]:
        """Fit sources on the events before `event_index`.

        Returns:
            A pending `SourceFit` for each source. The work can be deferred until the result is iterated.
        """

    @abstractmethod
    def run_at_points(
        self, task: Callable[..., Any], points: Iterable[ReplayPoint], *arguments: Pending
    ) -> list[Pending]:
        """Call `task(batch, replayer, *arguments)` for consecutive batches of `points`.

        Args:
            task: A picklable function. It advances `replayer` to each point of `batch` itself.
            points: In ascending order of `event_index`. They can all form one batch.
            arguments: Picklable values or pending results, which every call receives resolved.

        Returns:
            The pending result of each call, in replay order.
        """

    @abstractmethod
    def get_fit_seconds(self, fit: Pending) -> Pending:
        """Return the pending duration of a `SourceFit`. Unlike `fit`, it does not keep the model in memory."""

    @abstractmethod
    def gather_results(self, pending: Iterable[Pending], label: str) -> list[Any]:
        """Wait for pending results, and return their values in order. `label` describes the wait in a progress bar."""


class LocalExecutor(ReplayExecutor):
    """Runs everything in this process without copies: it advances `replayer` and fits the sources in place."""

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer

    def fit_sources(self, sources: Sequence[TrainableSource], event_index: int) -> Iterable[Pending]:
        self._replayer.advance_to(event_index)
        if sources:
            dataset = SessionDataset.from_state(self._replayer.state)
            yield from (fit_source(source, dataset) for source in sources)

    def run_at_points(
        self, task: Callable[..., Any], points: Iterable[ReplayPoint], *arguments: Pending
    ) -> list[Pending]:
        return [task(points, self._replayer, *arguments)]

    def get_fit_seconds(self, fit: Pending) -> Pending:
        return fit.seconds

    def gather_results(self, pending: Iterable[Pending], label: str) -> list[Any]:
        return list(pending)
