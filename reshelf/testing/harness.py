"""A small in-memory state, on which a test can fit a source and read its scores."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from reshelf.api.requests import Request
from reshelf.candidates.base import CandidateSource, TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.registry import create_source
from reshelf.events.validation import parse_event
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

START = datetime(2024, 3, 1, tzinfo=UTC)

Fields = Mapping[str, Any]


def build_events(sessions: Iterable[Sequence[str]]) -> list[dict[str, Any]]:
    """Return view events: one session an hour, and two sessions for each user.

    The events of a session share one time, so they keep their order and the session has a single age.
    """
    return [
        {
            "type": "view",
            "item": item,
            "session": f"session-{index}",
            "user": f"user-{index // 2}",
            "time": START + timedelta(hours=index),
        }
        for index, session in enumerate(sessions)
        for item in session
    ]


def generate_planted_sessions(count: int = 400, chain_count: int = 8, chain_length: int = 5) -> list[list[str]]:
    """Return sessions of three consecutive items from one chain, such as `c0-1`, `c0-2`, `c0-3`."""
    rng = np.random.default_rng(0)
    walks = zip(rng.integers(chain_count, size=count), rng.integers(chain_length - 2, size=count), strict=True)
    return [[f"c{chain}-{step}" for step in range(start, start + 3)] for chain, start in walks]


class SourceTestHarness:
    """Holds `state`, built from `sessions` (lists of viewed item ids) and further `events`."""

    def __init__(self, sessions: Iterable[Sequence[str]] = (), events: Iterable[Fields] = ()) -> None:
        self.state = OnlineState()
        self.observe([*build_events(sessions), *events])

    def observe(self, events: Iterable[Fields]) -> None:
        self.state.apply_events(self.state.id_maps.encode_events([parse_event(event) for event in events]))

    def fit_source(self, name: str, **parameters: Any) -> CandidateSource:
        source = create_source(name, parameters)
        if isinstance(source, TrainableSource):
            source.fit(SessionDataset.from_state(self.state))
        return source

    def build_context(self, history: Iterable[str | Fields] = (), **request: Any) -> RequestContext:
        """Return the context of a request with `history` as inline events. A plain id stands for a view."""
        events = [{"type": "view", "item": entry} if isinstance(entry, str) else entry for entry in history]
        return RequestContext.from_request(self.state, Request(events=events, **request), "view")

    def get_scores(
        self, source: CandidateSource, history: Iterable[str | Fields] = (), **request: Any
    ) -> dict[str, float]:
        """Return the source's scores by item id, without zeros and NaNs."""
        context, item_ids = self.build_context(history, **request), list(self.state.id_maps.items.index_by_id)
        scores = source.score_items(context).get_scores(context.get_item_indices(item_ids))[0].tolist()
        return {item: score for item, score in zip(item_ids, scores, strict=True) if score and not np.isnan(score)}
