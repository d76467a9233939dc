"""How each event updates the online state. Replay and serving both call `apply_events`."""

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Record, Records, inline_kernel_helper, kernel, kernel_helper
from reshelf.core.prefetch import prefetch
from reshelf.core.ragged_array import get_row_bounds, insert_record
from reshelf.events.schema import CART, CLICK, IMPRESSION, PURCHASE, REFUND, SEARCH, UNCART, UNSEEN, VIEW
from reshelf.state.catalog import NEVER, PRICE_LEVEL, ItemArrays
from reshelf.state.counters import (
    CARTS,
    CLICKS,
    COUNTER_COUNT,
    DECAY_TIME_CONSTANTS,
    EXPECTED_EXAMINATIONS,
    IMPRESSIONS,
    INTERACTIONS,
    POSITION_DECAY,
    PURCHASES,
    REPURCHASERS,
    REPURCHASES,
    SESSIONS,
    Counters,
    DecayWeights,
    advance_clock,
    increment_counter,
)
from reshelf.state.identity import resolve_session
from reshelf.state.prices import apply_event_price, get_event_price
from reshelf.state.session_index import (
    COUNTED,
    INDEXED,
    MAX_QUERY_INTERACTIONS,
    MAX_SESSION_EXPOSURES,
    PREFETCH_DISTANCE,
    PRIVATE,
    TYPE_BITS,
    TYPE_MASK,
    SessionIndex,
    add_interaction,
    find_last_interaction,
    is_at_capacity,
    prefetch_postings,
)
from reshelf.state.visitor_limits import SESSION_LIMIT, check_impression, check_interaction

# An event with its ids as indices.
ENCODED_EVENT_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("type", "i4"),
        ("item", "i4"),
        ("user", "i4"),
        ("session", "i4"),  # In a timeline, as `assign_sessions` sets it. The state must read `session_id` instead.
        ("session_id", "i4"),
        ("anonymous_id", "i4"),
        ("query", "i4"),
        ("position", "i4"),
        ("price", "f4"),
        ("list_price", "f4"),
        ("is_guest", "?"),  # `user` only repeats the anonymous id, as file readers write it for guests
    ]
)

# The number of the visitor's newest sessions that are searched for an earlier purchase.
REPURCHASE_SESSION_COUNT = 50


@kernel
def apply_events(events: Records, item_arrays: ItemArrays, counters: Counters, session_index: SessionIndex) -> int:
    """Apply events until `session_index` is at capacity, and return the number applied."""
    session_buffer = np.empty(SESSION_LIMIT, np.int32)
    for index in range(len(events)):
        if is_at_capacity(session_index):
            return index
        _prefetch_item(item_arrays, counters, events[min(index + PREFETCH_DISTANCE, len(events) - 1)].item)
        prefetch_postings(session_index, events, index)
        event = events[index]
        if event.type == UNSEEN:
            continue
        sort_key = event.time << TYPE_BITS | event.type
        weights = advance_clock(counters, event.time)
        session = resolve_session(session_index, event, sort_key)
        if event.type != SEARCH and event.type != REFUND:
            apply_event_price(item_arrays, event)
        if event.type <= IMPRESSION:
            _apply_exposure(item_arrays, counters, session_index, session, event, sort_key, weights, session_buffer)
        else:
            _apply_interaction(item_arrays, counters, session_index, session, event, sort_key, weights, session_buffer)
    return len(events)


@kernel_helper
def _prefetch_item(item_arrays: ItemArrays, counters: Counters, item: int) -> None:
    prefetch(item_arrays.status, item)
    prefetch(item_arrays.attributes, item * item_arrays.attributes.shape[1])
    for counter in range(0, COUNTER_COUNT + 1, 2):  # Two counters fill a cache line.
        prefetch(counters.items, (item * COUNTER_COUNT + counter) * len(DECAY_TIME_CONSTANTS))


@inline_kernel_helper
def _apply_exposure(
    item_arrays: ItemArrays,
    counters: Counters,
    session_index: SessionIndex,
    session: int,
    event: Record,
    sort_key: int,
    weights: DecayWeights,
    session_buffer: Ints,
) -> None:
    is_counted = event.type == IMPRESSION and check_impression(session_index, session, event, session_buffer)
    session_index.exposures.spans[session].distinct += event.type == IMPRESSION
    exposure = insert_record(session_index.exposures, session, sort_key, MAX_SESSION_EXPOSURES)
    exposure.item, exposure.price = event.item, get_event_price(item_arrays, event)
    exposure.query, exposure.position = event.query, event.position
    if is_counted:
        increment_counter(counters, event.item, IMPRESSIONS, weights, 1.0)
        examination_weight = max(event.position, 1) ** -POSITION_DECAY
        increment_counter(counters, event.item, EXPECTED_EXAMINATIONS, weights, examination_weight)


@inline_kernel_helper
def _apply_interaction(
    item_arrays: ItemArrays,
    counters: Counters,
    session_index: SessionIndex,
    session: int,
    event: Record,
    sort_key: int,
    weights: DecayWeights,
    session_buffer: Ints,
) -> None:
    item = event.item
    last_interaction_key = find_last_interaction(session_index, session, item, -1)
    impression_key, query = _find_source_exposure(session_index, session, item, sort_key)
    query = event.query if event.query != NONE else query
    is_counted, is_click_allowed, is_query_allowed, is_indexed = check_interaction(
        session_index, session, event, query, session_buffer
    )
    is_reversal = event.type == UNCART or event.type == REFUND
    is_first_interaction = is_counted and not is_indexed and not is_reversal
    interaction = add_interaction(session_index, session, item, sort_key, is_first_interaction)
    interaction.price, interaction.query = get_event_price(item_arrays, event), query
    interaction.scope = COUNTED if is_counted else INDEXED if is_indexed else PRIVATE
    if is_reversal or not is_counted:
        return

    if event.type == PURCHASE:
        _count_repurchase(counters, session_index, session, item, weights)
    increment_counter(counters, item, INTERACTIONS, weights, 1.0)
    for attribute in range(PRICE_LEVEL):
        for horizon in range(len(weights)):
            counters.attributes[item_arrays.attributes[item, attribute], horizon] += weights[horizon]
    if is_first_interaction:
        increment_counter(counters, item, SESSIONS, weights, 1.0)
    if event.type == CART or event.type == PURCHASE:
        increment_counter(counters, item, CARTS if event.type == CART else PURCHASES, weights, 1.0)
    # Many shops send no click events, so the first view after an impression also counts as a click.
    is_implicit_click = event.type == VIEW and impression_key > last_interaction_key and is_click_allowed
    is_click = event.type == CLICK or is_implicit_click
    if is_click:
        increment_counter(counters, item, CLICKS, weights, 1.0)
    if query != NONE and is_query_allowed and (is_click or is_first_interaction or event.type == PURCHASE):
        record = insert_record(session_index.interactions_by_query, query, sort_key, MAX_QUERY_INTERACTIONS)
        record.item, record.price, record.query = item, interaction.price, query


@inline_kernel_helper
def _find_source_exposure(session_index: SessionIndex, session: int, item: int, sort_key: int) -> tuple[int, int]:
    """Return the sort key (or NEVER) and the query of the session's last impression of `item` up to `sort_key`.

    Without such an impression, the query is that of the last exposure if it is a search, as when results are not
    logged, and otherwise NONE.

    This attributes online, for the counters, from the retained exposures, which have no list ids. In contrast,
    `replay.attribution` builds labels from a complete session: it prefers the list that an interaction names, omits
    Reshelf's own recommendation lists, and never falls back to a search event.
    """
    start, end = get_row_bounds(session_index.exposures, session)
    query, is_latest = NONE, True
    for index in range(end - 1, start - 1, -1):
        exposure = session_index.exposures.pool[index]
        if exposure.sort_key > sort_key:
            continue
        if exposure.sort_key & TYPE_MASK == IMPRESSION and exposure.item == item:
            return exposure.sort_key, exposure.query
        if is_latest and exposure.sort_key & TYPE_MASK == SEARCH:
            query = exposure.query
        is_latest = False
    return NEVER, query


@kernel_helper
def _count_repurchase(
    counters: Counters, session_index: SessionIndex, session: int, item: int, weights: DecayWeights
) -> None:
    """Count a purchase as a repurchase if another of the visitor's sessions has a purchase of `item`."""
    record, purchase_count = session_index.sessions[session], 0
    start, end = get_row_bounds(session_index.sessions_by_user, record.user or record.anonymous_id)
    for link in range(end - 1, max(start, end - REPURCHASE_SESSION_COUNT) - 1, -1):
        other = session_index.sessions_by_user.pool[link].session
        if other != session and find_last_interaction(session_index, other, item, PURCHASE) != NEVER:
            purchase_count += 1
            if purchase_count > 1:
                break
    if purchase_count:
        increment_counter(counters, item, REPURCHASES, weights, 1.0)
    if purchase_count == 1:
        increment_counter(counters, item, REPURCHASERS, weights, 1.0)
