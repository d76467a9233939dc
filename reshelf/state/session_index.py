"""Each session's interactions, exposures and owner, with inverted indexes by visitor, item and query."""

from typing import NamedTuple

import numpy as np

from reshelf.core.jit import Ints, Longs, Record, Records, inline_kernel_helper, kernel_helper
from reshelf.core.prefetch import prefetch
from reshelf.core.ragged_array import RaggedArray, ensure_capacity, get_row_bounds, insert_record, is_full
from reshelf.state.catalog import NEVER

# A `sort_key` is an event's time followed by four bits for its type, so that one comparison gives the replay order.
TYPE_BITS = 4
TYPE_MASK = 2**TYPE_BITS - 1

# An interaction's `scope`, set from `visitor_limits`. PRIVATE: in the visitor's own history only. INDEXED: also scored
# by session k-NN, because the session is indexed under the item. COUNTED: also in the counters and in the training
# data of sources.
PRIVATE, INDEXED, COUNTED = range(3)

INTERACTION_DTYPE = np.dtype([("sort_key", "i8"), ("item", "i4"), ("price", "f4"), ("query", "i4"), ("scope", "u1")])
EXPOSURE_DTYPE = np.dtype([("sort_key", "i8"), ("item", "i4"), ("position", "i4"), ("price", "f4"), ("query", "i4")])
LINK_DTYPE = np.dtype([("sort_key", "i8"), ("session", "i4")])
# `previous` is the preceding session with the same session id.
SESSION_DTYPE = np.dtype([("user", "i4"), ("anonymous_id", "i4"), ("previous", "i4"), ("has_id", "?")], align=True)

# Row limits, against bots: only the newest records are retained. The log has them all.
MAX_SESSION_INTERACTIONS = 500
MAX_SESSION_EXPOSURES = 300
MAX_SESSIONS = 500  # A login can insert twice this many links, which must fit in `MIN_FREE_RECORDS`.
MAX_POSTINGS = 1_000
MAX_QUERY_INTERACTIONS = 300

# Cache misses on an item's rows would be half of the replay time, so the rows are prefetched this many events early.
PREFETCH_DISTANCE = 6


class SessionIndex(NamedTuple):
    sessions: Records  # SESSION_DTYPE
    session_count: Longs  # one element: the number of sessions, including the empty one at NONE
    session_by_id: Ints  # by the index of a session id: its newest session
    interactions: RaggedArray  # by session: clicks, views, wishes, carts, purchases and their reversals
    exposures: RaggedArray  # by session: impressions and searches. `distinct` counts all impressions, evicted or not
    sessions_by_user: RaggedArray  # by user or anonymous id
    sessions_by_item: RaggedArray  # postings
    interactions_by_query: RaggedArray  # the interactions that are attributed to the query

    @classmethod
    def create_empty(cls) -> "SessionIndex":
        dtypes = (INTERACTION_DTYPE, EXPOSURE_DTYPE, LINK_DTYPE, LINK_DTYPE, INTERACTION_DTYPE)
        ragged_arrays = map(RaggedArray.from_dtype, dtypes)
        return cls(np.zeros(0, SESSION_DTYPE), np.ones(1, np.int64), np.zeros(0, np.int32), *ragged_arrays)

    def reserve(self, session_id_count: int, user_count: int, item_count: int, query_count: int) -> "SessionIndex":
        """Return an index with rows for that many ids, and capacity for at least one more event."""
        sessions = ensure_capacity(self.sessions, max(self.session_count[0] + 1, session_id_count))
        return self._replace(
            sessions=sessions,
            session_by_id=ensure_capacity(self.session_by_id, session_id_count),
            interactions=self.interactions.reserve(len(sessions)),
            exposures=self.exposures.reserve(len(sessions)),
            sessions_by_user=self.sessions_by_user.reserve(user_count),
            sessions_by_item=self.sessions_by_item.reserve(item_count),
            interactions_by_query=self.interactions_by_query.reserve(query_count),
        )


@kernel_helper
def is_at_capacity(session_index: SessionIndex) -> bool:
    return (
        is_full(session_index.interactions)
        or is_full(session_index.exposures)
        or session_index.session_count[0] == len(session_index.sessions)
        or is_full(session_index.sessions_by_user)
        or is_full(session_index.sessions_by_item)
        or is_full(session_index.interactions_by_query)
    )


@inline_kernel_helper
def get_session_time_range(session_index: SessionIndex, session: int) -> tuple[int, int]:
    """Return the times of the session's first and last event. Without events, the first exceeds the last."""
    interactions, exposures = session_index.interactions, session_index.exposures
    first, last = 2**62, 0
    start, end = get_row_bounds(interactions, session)
    if start < end:
        first, last = interactions.pool[start].sort_key, interactions.pool[end - 1].sort_key
    start, end = get_row_bounds(exposures, session)
    if start < end:
        first, last = min(first, exposures.pool[start].sort_key), max(last, exposures.pool[end - 1].sort_key)
    return first >> TYPE_BITS, last >> TYPE_BITS


@inline_kernel_helper
def find_last_interaction(session_index: SessionIndex, session: int, item: int, event_type: int) -> int:
    """Return the sort key of the session's last interaction with `item`, or NEVER. `event_type` -1 matches any type."""
    start, end = get_row_bounds(session_index.interactions, session)
    for index in range(end - 1, start - 1, -1):
        interaction = session_index.interactions.pool[index]
        if interaction.item == item and (event_type < 0 or interaction.sort_key & TYPE_MASK == event_type):
            return interaction.sort_key
    return NEVER


@inline_kernel_helper
def add_interaction(
    session_index: SessionIndex, session: int, item: int, sort_key: int, is_first_interaction: bool
) -> Record:
    """Insert an interaction, and return its record for the caller to set `price`, `query` and `scope`."""
    if is_first_interaction:
        session_index.interactions.spans[session].distinct += 1
        insert_record(session_index.sessions_by_item, item, sort_key, MAX_POSTINGS).session = session
    interaction = insert_record(session_index.interactions, session, sort_key, MAX_SESSION_INTERACTIONS)
    interaction.item = item
    return interaction


@kernel_helper
def prefetch_postings(session_index: SessionIndex, events: Records, event_index: int) -> None:
    """Prefetch for the events after `event_index`, in two stages: an item's span, and then the end of its postings."""
    if event_index + PREFETCH_DISTANCE < len(events):
        prefetch(session_index.sessions_by_item.spans, events[event_index + PREFETCH_DISTANCE].item)
        span = session_index.sessions_by_item.spans[events[event_index + PREFETCH_DISTANCE // 2].item]
        prefetch(session_index.sessions_by_item.pool, span.start + span.length - 1)
