"""Group commit: one thread writes and syncs, in one batch, all events that arrived during the previous sync."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from reshelf.events.schema import Event
from reshelf.service import metrics
from reshelf.service.errors import make_overload_error
from reshelf.store.event_log import EventLog

MAX_QUEUED_EVENTS = 100_000


class GroupCommitWriter:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._executor = ThreadPoolExecutor(1, "writer")
        self._lock = threading.Lock()
        self._queue: list[tuple[Sequence[Event], Future[int]]] = []
        self._queued_event_count = 0

    def submit_events(self, events: Sequence[Event]) -> Future[int]:
        """Queue `events`, from any thread. The future resolves to the number of new events, once they are on disk."""
        future: Future[int] = Future()
        future.set_running_or_notify_cancel()  # A caller that stops waiting cannot cancel the write.
        with self._lock:
            if self._queued_event_count + len(events) > MAX_QUEUED_EVENTS:
                future.set_exception(make_overload_error())
                return future
            if not self._queue:
                self._executor.submit(self._commit_group)
            self._queue.append((events, future))
            self._queued_event_count += len(events)
        return future

    def close(self) -> None:
        """Write the queued events, then stop."""
        self._executor.shutdown()

    def _commit_group(self) -> None:
        with self._lock:
            group, self._queue, self._queued_event_count = self._queue, [], 0
        try:
            with metrics.COMMITS.time():
                merged = [event for events, _ in group for event in events]
                appended = set(map(id, self._log.append(merged, [len(events) for events, _ in group])))
        except Exception as error:
            for _, future in group:
                future.set_exception(error)
        else:
            for events, future in group:
                future.set_result(len(appended.intersection(map(id, events))))
