"""One visitor's recent history, read from the online state for one request."""

from typing import NamedTuple

import numpy as np

from reshelf.core.accumulator import create_accumulator, get_or_insert
from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Longs, Record, Records, kernel, kernel_helper
from reshelf.core.ragged_array import get_row_bounds
from reshelf.events.schema import IMPRESSION, SESSION_TIMEOUT
from reshelf.state.identity import SESSION_ID_TIMEOUT, belongs_to_other_user, get_device_user
from reshelf.state.session_index import TYPE_BITS, TYPE_MASK, SessionIndex, get_session_time_range

# The fields of both dtypes are documented in `VisitorHistory`.
HISTORY_EVENT_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("type", "i4"),
        ("item", "i4"),
        ("price", "f4"),
        ("query", "i4"),
        ("position", "i4"),
        ("sessions_ago", "i4"),
    ]
)
RECENT_ITEM_DTYPE = np.dtype([("time", "i8"), ("item", "i4"), ("sessions_ago", "i4"), ("step", "i4"), ("count", "i4")])

MAX_HISTORY_INTERACTIONS = 200
MAX_HISTORY_EXPOSURES = 200
MAX_HISTORY_SESSIONS = 20

UNKNOWN_USER = -1  # a user or anonymous id that the request has and the state lacks
NO_SESSION = -1  # the request has no session id
MAX_SORT_KEY = 2**63 - 1


class VisitorHistory(NamedTuple):
    """A visitor's recent events, from up to MAX_HISTORY_SESSIONS stored sessions and the request's inline events.

    Every array is ordered newest first. `interactions` and `exposures` are structured arrays with these fields:

    - `time`: Microseconds since the Unix epoch.
    - `type`: The index of the event type in `reshelf.events.schema.EVENT_TYPES`, such as `VIEW`.
    - `item`: The item index, or NONE (0) for a search.
    - `price`: The event's price, else the item's known price at that time, else NaN.
    - `query`: An index into `state.id_maps.queries`, or NONE. A stored interaction without a query of its own has that
      of the impression or search that it is attributed to.
    - `position`: The position in the list, from 1. It is 0 if unknown, and in every stored interaction.
    - `sessions_ago`: 0 for the current session, 1 for the one before it, and so on.

    Attributes:
        interactions: The last MAX_HISTORY_INTERACTIONS clicks, views, wishes, carts, uncarts, purchases and refunds.
            A live request on an item's page adds a view of that item in front, unless the item is already there.
        exposures: The last MAX_HISTORY_EXPOSURES impressions and searches.
        recent_items: One record for each distinct item in `interactions`. `item`, `time` and `sessions_ago` are those
            of its last interaction, `step` is the index of that interaction, and `count` is its number of interactions.
        sessions: Indices into `state.session_index.sessions`. The first is the current session, or NONE if the state
            has no event of it.
        time: The time of the request, in microseconds since the Unix epoch. Use it instead of the system clock.
        query: The index of the request's query, or NONE if it has none or the state has not seen it.
    """

    interactions: Records
    exposures: Records
    recent_items: Records
    sessions: Ints
    time: int
    query: int


def build_visitor_history(
    interactions: Records, exposures: Records, sessions: Ints, time: int, query: int
) -> VisitorHistory:
    return VisitorHistory(interactions, exposures, _build_recent_items(interactions), sessions, time, query)


def load_history(
    session_index: SessionIndex, user: int, anonymous_id: int, session_id: int, time: int, inline_events: Records | None
) -> tuple[Records, Records, Ints]:
    """Return the stored history that precedes `inline_events`, which keep the current session from timing out."""
    if inline_events is not None and (current_count := np.count_nonzero(inline_events["sessions_ago"] == 0)):
        time = min(time, int(inline_events["time"][current_count - 1]))
    return read_stored_history(session_index, user, anonymous_id, session_id, time)


@kernel
def read_stored_history(
    session_index: SessionIndex, user: int, anonymous_id: int, session_id: int, time: int
) -> tuple[Records, Records, Ints]:
    """Return the interactions, exposures and sessions of the visitor with these id indices.

    If `session_id` is NO_SESSION, the visitor's last session is the current one unless it has timed out.
    """
    # The newest session that has `session_id`.
    id_session = session_index.session_by_id[session_id] if session_id > 0 else NONE
    if belongs_to_other_user(session_index, id_session, user, anonymous_id, MAX_SORT_KEY):
        id_session, session_id = NONE, NO_SESSION
    newest_sessions = np.zeros(MAX_HISTORY_SESSIONS, np.int32)
    _select_sessions(session_index, user, anonymous_id, id_session, newest_sessions, np.full(len(newest_sessions), -1))
    current = newest_sessions[0] if session_id == NO_SESSION else id_session
    timeout = SESSION_TIMEOUT if session_id == NO_SESSION else SESSION_ID_TIMEOUT
    if time - get_session_time_range(session_index, current)[1] > timeout:
        current = NONE

    sessions, session_count = np.zeros(MAX_HISTORY_SESSIONS, np.int32), 1
    sessions[0] = current
    for session in newest_sessions:
        if session != NONE and session != current and session_count < len(sessions):
            sessions[session_count] = session
            session_count += 1

    interactions = np.empty(MAX_HISTORY_INTERACTIONS, HISTORY_EVENT_DTYPE)
    exposures = np.empty(MAX_HISTORY_EXPOSURES, HISTORY_EVENT_DTYPE)
    interaction_count = exposure_count = sessions_ago = 0
    for index in range(session_count):
        session = sessions[index]
        sessions_ago += index > 0 and not _is_gap_closed(session_index, session, sessions[index - 1])
        start, end = get_row_bounds(session_index.interactions, session)
        for offset in range(end - 1, max(start, end - len(interactions) + interaction_count) - 1, -1):
            _copy_event(session_index.interactions.pool[offset], interactions[interaction_count], 0, sessions_ago)
            interaction_count += 1
        start, end = get_row_bounds(session_index.exposures, session)
        for offset in range(end - 1, max(start, end - len(exposures) + exposure_count) - 1, -1):
            exposure = session_index.exposures.pool[offset]
            _copy_event(exposure, exposures[exposure_count], exposure.position, sessions_ago)
            exposure_count += 1
    return interactions[:interaction_count], exposures[:exposure_count], sessions[:session_count]


@kernel_helper
def _select_sessions(
    session_index: SessionIndex, user: int, anonymous_id: int, id_session: int, sessions: Ints, start_keys: Longs
) -> None:
    """Fill `sessions` with the visitor's newest: the user's, the device's, and those with the id of `id_session`.

    Of a device's sessions that have an owner, a user gets only their own, and a guest those of its latest user.
    """
    record = session_index.sessions[id_session]
    user, anonymous_id = user or record.user, max(anonymous_id or record.anonymous_id, NONE)
    start, end = get_row_bounds(session_index.sessions_by_user, max(user, NONE))
    for index in range(end - 1, max(start, end - len(sessions)) - 1, -1):
        link = session_index.sessions_by_user.pool[index]
        _insert_session(sessions, start_keys, link.session, link.sort_key)

    device_user = user or get_device_user(session_index, anonymous_id, MAX_SORT_KEY)
    start, end = get_row_bounds(session_index.sessions_by_user, anonymous_id)
    for index in range(end - 1, start - 1, -1):
        link = session_index.sessions_by_user.pool[index]
        if link.sort_key <= start_keys[-1]:
            break
        if (session_index.sessions[link.session].user or device_user) == device_user:
            _insert_session(sessions, start_keys, link.session, link.sort_key)

    for _ in range(len(sessions)):
        if id_session == NONE or session_index.sessions[id_session].user != NONE:
            break
        start_time = get_session_time_range(session_index, id_session)[0]
        _insert_session(sessions, start_keys, id_session, start_time << TYPE_BITS)
        id_session = session_index.sessions[id_session].previous


@kernel_helper
def _insert_session(sessions: Ints, start_keys: Longs, session: int, start_key: int) -> None:
    """Insert `session` unless it is present, keeping `start_keys` in descending order. The last element is dropped."""
    for other in sessions:
        if other == session:
            return
    for index in range(len(sessions)):
        if start_key > start_keys[index] or (start_key == start_keys[index] and session > sessions[index]):
            session, sessions[index] = sessions[index], session
            start_key, start_keys[index] = start_keys[index], start_key


@kernel_helper
def _is_gap_closed(session_index: SessionIndex, earlier: int, later: int) -> bool:
    """Return whether a late event has closed the gap at which two sessions were split."""
    has_same_id = session_index.sessions[later].previous == earlier
    has_any_id = session_index.sessions[earlier].has_id or session_index.sessions[later].has_id
    if later == NONE or (has_any_id and not has_same_id):
        return False
    timeout = SESSION_ID_TIMEOUT if has_same_id else SESSION_TIMEOUT
    gap = get_session_time_range(session_index, later)[0] - get_session_time_range(session_index, earlier)[1]
    return gap <= timeout


@kernel_helper
def _copy_event(source: Record, target: Record, position: int, sessions_ago: int) -> None:
    target.time, target.type = source.sort_key >> TYPE_BITS, source.sort_key & TYPE_MASK
    target.item, target.price, target.query = source.item, source.price, source.query
    target.position, target.sessions_ago = position, sessions_ago


@kernel
def _build_recent_items(interactions: Records) -> Records:
    recent_items, entries = np.zeros(len(interactions), RECENT_ITEM_DTYPE), create_accumulator(len(interactions), 0)
    for step, interaction in enumerate(interactions):
        recent_item = recent_items[get_or_insert(entries, interaction.item)]
        if recent_item.count == 0:
            recent_item.time, recent_item.item = interaction.time, interaction.item
            recent_item.sessions_ago, recent_item.step = interaction.sessions_ago, step
        recent_item.count += 1
    return recent_items[: entries.size[0]]


def merge_inline_events(interactions: Records, exposures: Records, inline_events: Records) -> tuple[Records, Records]:
    """Return the stored `interactions` and `exposures` merged with `inline_events`, newest first and truncated."""
    is_exposure = inline_events["type"] <= IMPRESSION
    if is_exposure.any():
        exposures = _merge_events(inline_events[is_exposure], exposures)[:MAX_HISTORY_EXPOSURES]
        inline_events = inline_events[~is_exposure]
    return _merge_events(inline_events, interactions)[:MAX_HISTORY_INTERACTIONS], exposures


def _merge_events(inline_events: Records, stored_events: Records) -> Records:
    if not len(stored_events):
        return inline_events
    events = np.concatenate([inline_events, stored_events])
    return events[np.lexsort((-events["time"], events["sessions_ago"]))]
