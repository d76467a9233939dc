"""Each item's price over time, and its usual price: the median over time, with exponential decay.

A row of `ItemArrays.price_history` holds `status.price_count` points, sorted by time. A point at time 0 is an
initial price, whose start is unknown.
"""

import numpy as np

from reshelf.core.jit import Doubles, Record, Records, kernel, kernel_helper
from reshelf.events.schema import DAY
from reshelf.state.catalog import MAX_PRICE_POINTS, NEVER, ItemArrays

DECAY_TIME_CONSTANT = 30.0 * DAY
# A price that was replaced sooner than this is taken as a corrected error, and has no weight in the usual price.
MIN_PRICE_DURATION = DAY // 4
# An initial price is assumed to have held for this long before the item's first event.
INITIAL_PRICE_DURATION = DAY
# That assumption is dropped if the next price differs by more than this factor.
MAX_INITIAL_PRICE_RATIO = 2.5


@kernel_helper
def insert_price(item_arrays: ItemArrays, item: int, time: int, price: float) -> None:
    """Record that `price` holds from `time`. Points may arrive in any order; an equal `time` overwrites."""
    status, history = item_arrays.status[item], item_arrays.price_history
    for index in range(status.price_count):
        if history[item, index].time == time:
            history[item, index].price = price
            return
    if status.price_count == MAX_PRICE_POINTS:
        _evict_point(status, history, item)
    index = int(status.price_count)
    while index > 0 and history[item, index - 1].time > time:
        _copy_point(history[item, index - 1], history[item, index])
        index -= 1
    history[item, index].time, history[item, index].price = time, price
    status.price_count += 1


@kernel_helper
def get_price_at(statuses: Records, history: Records, item: int, time: int) -> float:
    """Return the price that held at `time`, or NaN if none is known."""
    for index in range(statuses[item].price_count - 1, -1, -1):
        if history[item, index].time <= time:
            return history[item, index].price
    return np.nan


@kernel
def fill_missing_prices(statuses: Records, history: Records, events: Records) -> None:
    """Replace each NaN price in a visitor's history by the item's price at the time of the event."""
    for event in events:
        if np.isnan(event.price):
            event.price = get_price_at(statuses, history, event.item, event.time)


@kernel_helper
def get_usual_price(item_arrays: ItemArrays, item: int, weights: Doubles) -> float:
    """Return the usual price, or NaN. `weights` is a buffer of length `MAX_PRICE_POINTS`."""
    status, history = item_arrays.status[item], item_arrays.price_history
    point_count = int(status.price_count)
    if point_count <= 1:
        return status.price
    total_weight = 0.0
    for index in range(point_count):
        is_transient = _is_transient(status, history, item, index)
        weights[index] = 0.0 if is_transient else _get_weight(status, history, item, index)
        total_weight += weights[index]
    if total_weight == 0:
        return status.price
    median = np.inf
    for index in range(point_count):
        cumulative_weight = 0.0
        for other in range(point_count):
            if history[item, other].price <= history[item, index].price:
                cumulative_weight += weights[other]
        if cumulative_weight >= total_weight / 2:
            median = min(median, history[item, index].price)
    return median


@kernel_helper
def _get_interval(status: Record, history: Records, item: int, index: int) -> tuple[int, int]:
    """Return the start and end of the period in which the point's price is known to have held."""
    start = history[item, index].time
    end = history[item, index + 1].time if index + 1 < status.price_count else max(start, status.observed_until)
    if start == 0:
        start = end if status.first_seen == NEVER else min(status.first_seen, end)
    return start, end


@kernel_helper
def _get_weight(status: Record, history: Records, item: int, index: int) -> float:
    start, end = _get_interval(status, history, item, index)
    if history[item, index].time == 0:
        start -= INITIAL_PRICE_DURATION
    latest = max(history[item, status.price_count - 1].time, status.observed_until)
    return np.exp((end - latest) / DECAY_TIME_CONSTANT) - np.exp((start - latest) / DECAY_TIME_CONSTANT)


@kernel_helper
def _is_transient(status: Record, history: Records, item: int, index: int) -> bool:
    """Return whether the point is in a run of equal prices that was replaced within `MIN_PRICE_DURATION`."""
    price, first, last = history[item, index].price, index, index
    while first > 0 and history[item, first - 1].price == price:
        first -= 1
    while last + 1 < status.price_count and history[item, last + 1].price == price:
        last += 1
    if last + 1 == status.price_count:
        return False
    if history[item, last + 1].time - _get_interval(status, history, item, first)[0] >= MIN_PRICE_DURATION:
        return False
    next_price = history[item, last + 1].price
    return history[item, first].time != 0 or max(price, next_price) > MAX_INITIAL_PRICE_RATIO * min(price, next_price)


@kernel_helper
def _evict_point(status: Record, history: Records, item: int) -> None:
    """Remove a point that repeats its predecessor's price, or else the past point with the least weight."""
    evicted, min_weight = 0, np.inf
    for index in range(MAX_PRICE_POINTS):
        if index > 0 and history[item, index].price == history[item, index - 1].price:
            evicted = index
            break
        weight = _get_weight(status, history, item, index)
        if index + 1 < MAX_PRICE_POINTS and weight < min_weight:
            evicted, min_weight = index, weight
    for index in range(evicted, MAX_PRICE_POINTS - 1):
        _copy_point(history[item, index + 1], history[item, index])
    status.price_count -= 1


@kernel_helper
def _copy_point(source: Record, target: Record) -> None:
    target.time, target.price = source.time, source.price
