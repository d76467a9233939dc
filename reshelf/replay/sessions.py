"""Iteration over a timeline's sessions as lists of Python objects, for labelling."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.replay.timeline import Timeline

# The number of events that are converted to objects at a time.
EVENT_BATCH_SIZE = 50_000
# Bounds the cost and the training weight of one very long session, such as a bot's.
MAX_SESSION_LENGTH = 2_000


class SessionEvent(NamedTuple):
    """One event of a session, with its ids as indices."""

    event_index: int  # into `Timeline.events`
    time: int
    type: int
    item: int
    user: int
    session: int
    query: int
    position: int
    list: str | None
    engine_rank: int | None
    pipeline: str | None


Session = list[SessionEvent]

# The fields of `SessionEvent` that come from `Timeline.events`, and those from `Timeline.lists`.
EVENT_FIELDS = ("time", "type", "item", "user", "session", "query", "position")
LIST_FIELDS = ("list", "engine_rank", "pipeline")


def iter_sessions(timeline: Timeline, event_types: tuple[int, ...], start_index: int = 0) -> Iterator[Session]:
    """Yield the sessions that have an event of `event_types` at or after `start_index`, newest first."""
    events = timeline.events
    sessions = pl.Series(events["session"][start_index:][np.isin(events["type"][start_index:], event_types)])
    selected_sessions = sessions.reverse().unique(maintain_order=True).to_numpy()
    if not len(selected_sessions):
        return
    rank_by_session = np.full(len(timeline.id_maps.sessions), -1, np.int32)
    rank_by_session[selected_sessions] = np.arange(len(selected_sessions))
    ranks = pl.DataFrame({"rank": rank_by_session[events["session"]]}).with_row_index().filter(pl.col("rank") >= 0)
    event_indices = ranks.sort("rank", maintain_order=True)["index"].to_numpy()

    session: Session = []
    for start in range(0, len(event_indices), EVENT_BATCH_SIZE):
        batch = event_indices[start : start + EVENT_BATCH_SIZE]
        event_columns = (events[name][batch].tolist() for name in EVENT_FIELDS)
        list_columns = (timeline.lists[name].gather(batch).to_list() for name in LIST_FIELDS)
        for event in map(SessionEvent, batch.tolist(), *event_columns, *list_columns):
            if session and event.session != session[0].session:
                yield session
                session = []
            if len(session) < MAX_SESSION_LENGTH:
                session.append(event)
    yield session
