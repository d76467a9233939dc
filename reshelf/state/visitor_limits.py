"""Limits on what one visitor adds to the counters, the indexes and the training data of sources.

A visitor is a user, else an anonymous id, else a session id. Usage is computed from the visitor's stored sessions, so
it needs no table of its own. Where a bounded list has evicted records that a limit depends on, the event is not
counted. An event that is not counted still enters the visitor's own history.
"""

from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Record, inline_kernel_helper, kernel_helper
from reshelf.core.ragged_array import get_row_bounds
from reshelf.events.schema import CART, CLICK, DAY, EVENT_TYPES, IMPRESSION, PURCHASE, REFUND, UNCART, VIEW, WISH
from reshelf.state.session_index import (
    COUNTED,
    MAX_SESSION_EXPOSURES,
    MAX_SESSION_INTERACTIONS,
    MAX_SESSIONS,
    TYPE_BITS,
    TYPE_MASK,
    SessionIndex,
    get_session_time_range,
)

# A limit is a pair: per UTC day, and within LIMIT_WINDOW of the event.
LIMIT_WINDOW = 30 * DAY
_ITEM_LIMITS_BY_TYPE = {
    CLICK: (5, 20),
    VIEW: (15, 60),
    WISH: (2, 10),
    CART: (5, 15),
    UNCART: (5, 15),
    PURCHASE: (1, 10),
    REFUND: (1, 10),
}
ITEM_LIMITS = tuple(_ITEM_LIMITS_BY_TYPE.get(event_type, (0, 0)) for event_type in range(len(EVENT_TYPES)))
ITEM_SESSION_LIMIT = (3, 12)  # sessions that are indexed under one item
INTERACTION_LIMIT = (200, 2_000)  # over all items, which bounds the attribute counters
QUERY_LIMIT = 40  # interactions for one query within LIMIT_WINDOW
SESSION_LIMIT = 100  # sessions within LIMIT_WINDOW

# Both apply within a day of the event.
ITEM_IMPRESSION_LIMIT = 10
IMPRESSION_LIMIT = 1_500


@inline_kernel_helper
def check_interaction(
    session_index: SessionIndex, session: int, event: Record, query: int, session_buffer: Ints
) -> tuple[bool, bool, bool, bool]:
    """Check an interaction against the limits, before it is stored. `session_buffer` has SESSION_LIMIT elements.

    Returns whether it counts, whether it may count as a click, whether it may count for `query`, and whether the
    session is already indexed under its item.
    """
    day_start = event.time // DAY * DAY << TYPE_BITS
    day_end = day_start + (DAY << TYPE_BITS)
    session_count = _collect_sessions(session_index, session, event, LIMIT_WINDOW, session_buffer)
    is_complete, is_indexed = session_count > 0, False
    total = total_today = repeats = repeats_today = item_sessions = item_sessions_today = query_count = 0
    for other in session_buffer[:session_count]:
        start, end = get_row_bounds(session_index.interactions, other)
        is_complete &= end - start < MAX_SESSION_INTERACTIONS
        has_item = has_item_today = False
        for index in range(start, end):
            interaction = session_index.interactions.pool[index]
            if interaction.scope == COUNTED:
                is_today = day_start <= interaction.sort_key < day_end
                event_type = interaction.sort_key & TYPE_MASK
                total, total_today = total + 1, total_today + is_today
                query_count += interaction.query == query
                if interaction.item == event.item:
                    if event_type == event.type:
                        repeats, repeats_today = repeats + 1, repeats_today + is_today
                    if event_type != UNCART and event_type != REFUND:
                        has_item, has_item_today = True, has_item_today | is_today
        item_sessions, item_sessions_today = item_sessions + has_item, item_sessions_today + has_item_today
        is_indexed |= has_item and other == session
    is_counted = (
        is_complete
        and _is_below(total_today, total, INTERACTION_LIMIT)
        and _is_below(repeats_today, repeats, ITEM_LIMITS[event.type])
        and (is_indexed or _is_below(item_sessions_today, item_sessions, ITEM_SESSION_LIMIT))
    )
    return is_counted, _is_below(repeats_today, repeats, ITEM_LIMITS[CLICK]), query_count < QUERY_LIMIT, is_indexed


@inline_kernel_helper
def check_impression(session_index: SessionIndex, session: int, event: Record, session_buffer: Ints) -> bool:
    """Return whether an impression counts, before it is stored. `session_buffer` has SESSION_LIMIT elements.

    Ordinary sessions exceed MAX_SESSION_EXPOSURES too. They then count only items that are not among the retained
    impressions, so evictions add at most IMPRESSION_LIMIT / MAX_SESSION_EXPOSURES to an item.
    """
    session_count = _collect_sessions(session_index, session, event, DAY, session_buffer)
    total, limit = 0, ITEM_IMPRESSION_LIMIT
    for other in session_buffer[:session_count]:
        span = session_index.exposures.spans[other]
        total += span.distinct
        if span.length == MAX_SESSION_EXPOSURES:
            limit = 1
    if session_count == 0 or total >= IMPRESSION_LIMIT:
        return False
    repeats = 0
    for other in session_buffer[:session_count]:
        start, end = get_row_bounds(session_index.exposures, other)
        for exposure in session_index.exposures.pool[start:end]:
            if exposure.item == event.item:
                repeats += exposure.sort_key & TYPE_MASK == IMPRESSION
    return repeats < limit


@kernel_helper
def _is_below(count_today: int, count: int, limit: tuple[int, int]) -> bool:
    return count_today < limit[0] and count < limit[1]


@inline_kernel_helper
def _collect_sessions(
    session_index: SessionIndex, session: int, event: Record, window: int, session_buffer: Ints
) -> int:
    """Write the visitor's sessions that began within `window` of the event to `session_buffer`.

    Returns their count, or 0 if they do not fit, if some may have been evicted, or if `session` is not among them.
    """
    record, count, has_session = session_index.sessions[session], 0, False
    visitor = record.user or record.anonymous_id
    start, index = get_row_bounds(session_index.sessions_by_user, visitor)
    other = session_index.session_by_id[event.session_id]
    for _ in range(MAX_SESSIONS):
        if visitor == NONE:
            if other == NONE:
                return count * has_session
            first, last = get_session_time_range(session_index, other)
            start_time = first if first <= last else event.time
        else:
            if index == start:
                return count * has_session
            index -= 1
            link = session_index.sessions_by_user.pool[index]
            other, start_time = link.session, link.sort_key >> TYPE_BITS
        if start_time <= event.time - window:
            return count * has_session
        if start_time < event.time + window:
            if count == len(session_buffer):
                return 0
            session_buffer[count] = other
            count, has_session = count + 1, has_session | (other == session)
        other = session_index.sessions[other].previous
    return 0
