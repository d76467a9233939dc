"""Items that the visitor has added to the cart or purchased, and whether the shop's visitors repurchase them."""

from typing import NamedTuple

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.id_map import NONE
from reshelf.core.jit import Doubles, Flags, Ints, Records, kernel, kernel_helper
from reshelf.core.ragged_array import get_row_bounds
from reshelf.events.schema import CART, PURCHASE, REFUND, UNCART
from reshelf.state.catalog import CATEGORY
from reshelf.state.counters import ALL_TIME, MONTH, PURCHASES, REPURCHASERS, REPURCHASES, TOP_K_COUNTERS
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext
from reshelf.state.session_index import TYPE_MASK, SessionIndex
from reshelf.state.visitor_history import MAX_HISTORY_INTERACTIONS, MAX_HISTORY_SESSIONS

# An item is replenishable if at least this fraction of its purchases are repurchases.
MIN_REPURCHASE_RATE = 0.1
# Repurchases count only from this many visitors on, so that one account cannot make an item replenishable for all.
MIN_REPURCHASER_COUNT = 2
# The weight of the shop's rate in a category's estimate, and of the category's in an item's, in purchases.
PRIOR_PURCHASE_COUNT = 3
# The shop's rate is a mean over its best sellers and this many items with rate 0, so that a few consumables do not
# make every rarely sold item replenishable.
PRIOR_ITEM_COUNT = 20
CATEGORY_SAMPLE_SIZE = 64
# Bounds the search for purchases that are older than `VisitorHistory.interactions`.
MAX_SCANNED_INTERACTIONS = 5_000
BEST_SELLER_LIST_INDEX = TOP_K_COUNTERS.index((PURCHASES, MONTH))

UNKNOWN, NO, YES = range(3)


class Ownership(NamedTuple):
    """Masks over a list of items."""

    is_carted: Flags  # added to the cart in the current session and not removed
    is_purchased: Flags  # purchased, not refunded and not replenishable

    @classmethod
    def from_history(cls, context: RequestContext, items: Ints) -> "Ownership":
        visitor, session_index = context.visitor, context.state.session_index
        is_carted, is_purchased = _scan_history(visitor.interactions, visitor.sessions, session_index, items)
        if len(rows := is_purchased.nonzero()[0]):
            is_purchased[rows] = ~is_replenishable(context.state, items[rows])
        return cls(is_carted, is_purchased)

    @property
    def is_owned(self) -> Flags:
        return self.is_carted | self.is_purchased


def has_repurchases(state: OnlineState, items: Ints) -> Flags:
    """Return whether each item's own repurchases, less one, reach MIN_REPURCHASE_RATE of its purchases."""
    counts = state.counters.items
    return counts[items, REPURCHASES, ALL_TIME] >= 1 + MIN_REPURCHASE_RATE * counts[items, PURCHASES, ALL_TIME]


def is_replenishable(state: OnlineState, items: Ints) -> Flags:
    """Return whether visitors repurchase each item. With few purchases, its category and then the shop decide."""
    counts = state.counters.items
    result = has_repurchases(state, items) & (counts[items, REPURCHASERS, ALL_TIME] >= MIN_REPURCHASER_COUNT)
    if result.all() or not counts[NONE, REPURCHASES, ALL_TIME]:
        return result
    shop_rate = _estimate_shop_rate(counts, state.counters.top_items[BEST_SELLER_LIST_INDEX])
    for row in (~result).nonzero()[0].tolist():
        item = items[row : row + 1]
        category = state.catalog.item_arrays.attributes[item[0], CATEGORY]
        category_items = state.items_by_category.get(category, []) if category != NONE else []
        stride = len(category_items) // CATEGORY_SAMPLE_SIZE + 1
        sample = np.array(category_items[::stride], np.int32) if category_items else item
        result[row] = _estimate_rate(counts, item, _estimate_rate(counts, sample, shop_rate)) >= MIN_REPURCHASE_RATE
    return result


@kernel
def _estimate_rate(counts: Doubles, items: Ints, prior_rate: float) -> float:
    """Return the items' pooled repurchase rate, smoothed towards `prior_rate`. One repurchase counts as noise."""
    purchase_count = repurchase_count = 0.0
    for item in items:
        purchase_count += counts[item, PURCHASES, ALL_TIME]
        repurchase_count += _get_repurchase_count(counts, item)
    return (max(repurchase_count - 1, 0) + PRIOR_PURCHASE_COUNT * prior_rate) / (purchase_count + PRIOR_PURCHASE_COUNT)


@kernel
def _estimate_shop_rate(counts: Doubles, best_sellers: Ints) -> float:
    rate_sum, item_count = 0.0, PRIOR_ITEM_COUNT
    for item in best_sellers:
        if item != NONE:
            rate_sum += _get_repurchase_count(counts, item) / max(counts[item, PURCHASES, ALL_TIME], 1)
            item_count += 1
    return rate_sum / item_count


@kernel_helper
def _get_repurchase_count(counts: Doubles, item: int) -> float:
    has_enough_visitors = counts[item, REPURCHASERS, ALL_TIME] >= MIN_REPURCHASER_COUNT
    return counts[item, REPURCHASES, ALL_TIME] if has_enough_visitors else 0.0


@kernel
def _scan_history(
    interactions: Records, sessions: Ints, session_index: SessionIndex, items: Ints
) -> tuple[Flags, Flags]:
    """Return the masks of carted and of purchased `items`. The newest event on an item decides."""
    entries = create_accumulator(len(items), 0)
    for item in items:
        get_or_insert(entries, item)
    statuses = np.zeros((len(items), 2), np.int8)
    for interaction in interactions:
        if interaction.type >= CART and interaction.item != NONE:
            entry = find_entry(entries, interaction.item)
            _update_status(statuses, entry, interaction.type, interaction.sessions_ago == 0)

    if len(interactions) >= MAX_HISTORY_INTERACTIONS or len(sessions) >= MAX_HISTORY_SESSIONS:
        # `interactions` is truncated, so the user's stored sessions are read, newest first. `end_link` denotes
        # the current session, which is complete in `interactions` below MAX_HISTORY_INTERACTIONS.
        user = anonymous_id = NONE
        for session in sessions:
            user = user or session_index.sessions[session].user
            anonymous_id = anonymous_id or session_index.sessions[session].anonymous_id
        first_link, end_link = get_row_bounds(session_index.sessions_by_user, user or anonymous_id)
        scanned_count = 0
        for link in range(end_link - (len(interactions) < MAX_HISTORY_INTERACTIONS), first_link - 1, -1):
            session = sessions[0] if link == end_link else session_index.sessions_by_user.pool[link].session
            if session_index.sessions[session].user not in (NONE, user):  # Another user of a shared device.
                continue
            start, end = get_row_bounds(session_index.interactions, session)
            for index in range(end - 1, start - 1, -1):
                stored = session_index.interactions.pool[index]
                event_type = stored.sort_key & TYPE_MASK
                if event_type >= CART:
                    _update_status(statuses, find_entry(entries, stored.item), event_type, link == end_link)
            scanned_count += end - start
            if scanned_count >= MAX_SCANNED_INTERACTIONS:
                break

    is_carted, is_purchased = np.zeros(len(items), np.bool_), np.zeros(len(items), np.bool_)
    for row, item in enumerate(items):
        entry = find_entry(entries, item)
        is_carted[row], is_purchased[row] = statuses[entry, 0] == YES, statuses[entry, 1] == YES
    return is_carted, is_purchased


@kernel_helper
def _update_status(statuses: Records, entry: int, event_type: int, is_current_session: bool) -> None:
    """Set the entry's cart status (column 0) or purchase status (column 1), unless a newer event has set it."""
    if entry == ABSENT:
        return
    if is_current_session and statuses[entry, 0] == UNKNOWN and event_type in (CART, UNCART):
        statuses[entry, 0] = YES if event_type == CART else NO
    if statuses[entry, 1] == UNKNOWN and event_type in (PURCHASE, REFUND):
        statuses[entry, 1] = YES if event_type == PURCHASE else NO
