"""The subset of a timeline that is sent to one task."""

from collections.abc import Iterable, Sequence

import numpy as np

from reshelf.core.jit import Longs, Records
from reshelf.replay.catalog_history import CatalogChange
from reshelf.replay.timeline import LabeledRequest, Timeline


class SparseEventArray:
    """A subset of `Timeline.events` that keeps the full timeline's indexing. `event_indices` is sorted."""

    def __init__(self, event_indices: Longs, events: Records) -> None:
        self.event_indices, self.events = event_indices, events

    def __getitem__(self, key: slice | Sequence[int]) -> Records:
        requested = np.arange(key.start, key.stop) if isinstance(key, slice) else key
        rows = self.event_indices.searchsorted(requested)
        if not np.array_equal(self.event_indices[rows], requested):
            missing = np.setdiff1d(requested, self.event_indices)
            raise IndexError(f"event index {missing[0]} is not in the timeline slice")
        return self.events[rows]


class TimelineSlice:
    """The part of the `Timeline` interface that a `Replayer` uses, for the event indices from `start` to `end`.

    It also holds the list events and inline events of `requests`, which can lie outside that range.
    """

    def __init__(
        self,
        timeline: Timeline,
        start: int,
        end: int,
        catalog_updates: list[tuple[int, list[CatalogChange]]],
        requests: Iterable[LabeledRequest],
    ) -> None:
        list_indices: list[int] = []
        inline_indices: list[int] = []
        self._request_ids: dict[tuple[int, int], tuple[int, int]] = {}
        for request in requests:
            list_indices += request.list_event_indices
            inline_indices += request.inline_event_indices
            self._request_ids[request.event_index, request.session] = timeline.get_request_ids(request)
        event_indices = np.union1d(np.arange(start, end), np.array(list_indices + inline_indices, np.int64))
        self.start, self.end, self._catalog_updates = start, end, catalog_updates
        self.events = SparseEventArray(event_indices, timeline.events[event_indices])
        scores = zip(list_indices, timeline.get_engine_scores(list_indices), strict=True) if list_indices else ()
        self._engine_scores = {index: score for index, score in scores if score is not None}

    def get_catalog_update_batches(self) -> list[tuple[int, list[CatalogChange]]]:
        return self._catalog_updates

    def get_request_ids(self, request: LabeledRequest) -> tuple[int, int]:
        return self._request_ids[request.event_index, request.session]

    def get_engine_scores(self, event_indices: Sequence[int]) -> list[float | None]:
        return [self._engine_scores.get(index) for index in event_indices]
