"""Item and attribute counters with forward exponential decay.

An event at time t adds exp((t - epoch) / time_constant), once for each horizon. Stored values do not decay, so events
may arrive in any order, and two items' counters are comparable without the current time.
"""

from typing import NamedTuple

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Doubles, Ints, Records, kernel_helper
from reshelf.core.ragged_array import ensure_capacity
from reshelf.events.schema import DAY

# The horizons, and their time constants in microseconds.
TODAY, WEEK, MONTH, ALL_TIME = range(4)
DECAY_TIME_CONSTANTS = (1.0 * DAY, 7.0 * DAY, 30.0 * DAY, np.inf)

(
    INTERACTIONS,  # clicks, views, wishes, carts and purchases
    SESSIONS,  # the first interaction of each session
    CARTS,
    PURCHASES,
    REPURCHASES,  # purchases by a visitor who has purchased the item in another session
    IMPRESSIONS,
    EXPECTED_EXAMINATIONS,  # impressions, weighted by the examination probability of their position
    CLICKS,
    REPURCHASERS,  # each visitor's first repurchase of the item
) = range(9)
COUNTER_COUNT = 9

# The examination probability of a list position is proportional to position ** -POSITION_DECAY.
POSITION_DECAY = 0.7

# Counters only increase, so the top-k items of each of these (counter, horizon) pairs are exact after every event.
TOP_K_COUNTERS = ((SESSIONS, TODAY), (SESSIONS, MONTH), (PURCHASES, MONTH))
TOP_K_LENGTH = 200

# The epoch advances at this age, well before exp() overflows.
MAX_EPOCH_AGE = 300 * DAY

CLOCK_DTYPE = np.dtype([("epoch", "i8"), ("latest", "i8")])


class Counters(NamedTuple):
    items: Doubles  # shape (items, counters, horizons). At NONE: the sums over all items
    attributes: Doubles  # shape (terms, horizons): interactions with the items that have the attribute value
    top_items: Ints  # shape (len(TOP_K_COUNTERS), TOP_K_LENGTH): item indices, highest count first
    clock: Records  # one CLOCK_DTYPE record

    @classmethod
    def create_empty(cls) -> "Counters":
        horizon_count = len(DECAY_TIME_CONSTANTS)
        return cls(
            items=np.zeros((0, COUNTER_COUNT, horizon_count)),
            attributes=np.zeros((0, horizon_count)),
            top_items=np.zeros((len(TOP_K_COUNTERS), TOP_K_LENGTH), np.int32),
            clock=np.zeros(1, CLOCK_DTYPE),
        )

    def reserve(self, item_count: int, term_count: int) -> "Counters":
        if item_count <= len(self.items) and term_count <= len(self.attributes):
            return self
        return self._replace(
            items=ensure_capacity(self.items, item_count), attributes=ensure_capacity(self.attributes, term_count)
        )


DecayWeights = tuple[float, float, float, float]


@kernel_helper
def compute_decay_weights(counters: Counters, time: int) -> DecayWeights:
    """Return what one event at `time` adds, by horizon. A counter divided by it is the decayed count as of `time`."""
    age = time - counters.clock[0].epoch
    return (
        np.exp(age / DECAY_TIME_CONSTANTS[TODAY]),
        np.exp(age / DECAY_TIME_CONSTANTS[WEEK]),
        np.exp(age / DECAY_TIME_CONSTANTS[MONTH]),
        1.0,
    )


@kernel_helper
def advance_clock(counters: Counters, time: int) -> DecayWeights:
    """Update `clock` for an event at `time`, and return its decay weights. A new epoch rescales all counters."""
    clock = counters.clock[0]
    clock.latest = max(clock.latest, time)
    if time - clock.epoch > MAX_EPOCH_AGE:
        for horizon in range(ALL_TIME):
            decay = np.exp((clock.epoch - time) / DECAY_TIME_CONSTANTS[horizon])
            for item in range(len(counters.items)):
                for counter in range(COUNTER_COUNT):
                    counters.items[item, counter, horizon] *= decay
            for attribute in range(len(counters.attributes)):
                counters.attributes[attribute, horizon] *= decay
        clock.epoch = time
    return compute_decay_weights(counters, time)


@kernel_helper
def increment_counter(counters: Counters, item: int, counter: int, weights: DecayWeights, amount: float) -> None:
    for horizon in range(len(weights)):
        counters.items[item, counter, horizon] += amount * weights[horizon]
        counters.items[NONE, counter, horizon] += amount * weights[horizon]
    for list_index in range(len(TOP_K_COUNTERS)):
        if TOP_K_COUNTERS[list_index][0] == counter:
            _update_top_k(counters, list_index, item)


@kernel_helper
def _update_top_k(counters: Counters, list_index: int, item: int) -> None:
    """Move or insert `item` to its rank in `top_items[list_index]`, after its count has increased."""
    top_items, counts = counters.top_items, counters.items
    counter, horizon = TOP_K_COUNTERS[list_index]
    count, last_item = counts[item, counter, horizon], top_items[list_index, -1]
    if last_item != NONE and count <= counts[last_item, counter, horizon]:
        return
    rank = 0
    while rank < TOP_K_LENGTH - 1 and top_items[list_index, rank] != item and top_items[list_index, rank] != NONE:
        rank += 1
    while rank > 0 and counts[top_items[list_index, rank - 1], counter, horizon] < count:
        top_items[list_index, rank] = top_items[list_index, rank - 1]
        rank -= 1
    top_items[list_index, rank] = item
