"""The sessions of a timeline, assigned by the kernel that the online state uses."""

import numpy as np
import polars as pl

from reshelf.core.id_map import NONE
from reshelf.core.jit import Records, kernel
from reshelf.core.ragged_array import ensure_capacity, insert_record
from reshelf.events.sessionization import ANONYMOUS_VISITOR
from reshelf.state.id_maps import IdMaps
from reshelf.state.identity import resolve_session
from reshelf.state.session_index import TYPE_BITS, SessionIndex, is_at_capacity

SESSION_KEY_DTYPE = np.dtype(
    [
        ("first_event_index", "i8"),
        ("session_id", "i4"),  # as logged. NONE if the session has no id of its own
        ("visitor", "i4"),  # at the end of the timeline: its owner, else its anonymous id, else NONE
    ]
)


def assign_sessions(events: Records, frame: pl.DataFrame, id_maps: IdMaps) -> Records:
    """Set `session` in `events`, the encoded `frame`, and return a SESSION_KEY_DTYPE record for each session.

    The first session of a session id keeps that id. The others are added to `id_maps.sessions`.
    """
    session_index, keys, event_index = SessionIndex.create_empty(), np.zeros(0, SESSION_KEY_DTYPE), 0
    while event_index < len(events):
        session_index = session_index.reserve(len(id_maps.sessions), len(id_maps.users), 0, 0)
        keys = ensure_capacity(keys, len(session_index.sessions))
        event_index = _resolve_sessions(events, event_index, session_index, keys)
    if not len(events):
        return np.zeros(len(id_maps.sessions), SESSION_KEY_DTYPE)

    session_count = session_index.session_count[0]
    keys, sessions = keys[:session_count], session_index.sessions[:session_count]
    keys["visitor"] = np.where(sessions["user"] != NONE, sessions["user"], sessions["anonymous_id"])
    indices = np.where(sessions["previous"] == NONE, keys["session_id"], NONE)
    rows = np.flatnonzero(indices == NONE)[1:]
    indices[rows] = id_maps.sessions.encode_column(_generate_ids(frame, keys[rows]))
    events["session"] = indices[events["session"]]
    keys_by_session = np.zeros(len(id_maps.sessions), SESSION_KEY_DTYPE)
    keys_by_session[indices] = keys
    return keys_by_session


def _generate_ids(frame: pl.DataFrame, keys: Records) -> pl.Series:
    first_events = frame.select("time", "user", "session", "anonymous_id")[keys["first_event_index"]]
    user, session = pl.col("user").cast(pl.String), pl.col("session").cast(pl.String)
    visitor = pl.coalesce(user, ANONYMOUS_VISITOR, pl.lit(""))
    prefix = pl.when(pl.Series(keys["session_id"] != NONE)).then(session + "#").otherwise(visitor + "@")
    return first_events.select(prefix + pl.col("time").dt.epoch("us").cast(pl.String)).to_series()


@kernel
def _resolve_sessions(events: Records, start: int, session_index: SessionIndex, keys: Records) -> int:
    """Resolve events from `start` until `session_index` is at capacity, and return the event index reached."""
    for event_index in range(start, len(events)):
        if is_at_capacity(session_index):
            return event_index
        event = events[event_index]
        sort_key = event.time << TYPE_BITS | event.type
        session = event.session = resolve_session(session_index, event, sort_key)
        key, span = keys[session], session_index.interactions.spans[session]
        # `get_session_time_range` needs only the first event, stored as an exposure, and the last, as an interaction.
        if span.length == 0:
            insert_record(session_index.exposures, session, sort_key, 1)
            insert_record(session_index.interactions, session, sort_key, 1)
            key.first_event_index = event_index
            key.session_id = event.session_id if session_index.sessions[session].has_id else NONE
        session_index.interactions.pool[span.start].sort_key = sort_key
    return len(events)
