"""List context: the item's position, score and price relative to the rest of the input list."""

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.jit import Floats, Records, kernel
from reshelf.events.schema import SECOND
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory

COLUMNS = declare_columns(
    engine_rank="its position in the input list",
    list_length="the list's length",
    engine_score="its search engine score relative to the list's highest",
    price_against_list="its price relative to the list's mean",
    price_against_above="its price relative to the mean of the items above it",
    places_from_last="positions below the list item that the visitor last interacted with",
    seconds_since_list_item="seconds since the visitor's last interaction with a list item",
    list_touched="number of list items that the visitor has interacted with",
    places_from_deepest="positions below the lowest item that the visitor has interacted with",
    untouched_rank="its position among the items that the visitor has not interacted with",
)


class ListFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "list"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        if context.objective == "list":
            _compute_features(context.visitor, offers, out)


@kernel
def _compute_features(visitor: VisitorHistory, offers: Records, out: Floats) -> None:
    entries, rows = create_accumulator(len(offers), 0), np.zeros(len(offers), np.int32)
    top_score = log_price_sum = priced_count = 0.0
    for row in range(len(offers)):
        offer = offers[row]
        rows[get_or_insert(entries, offer.item)] = row
        if offer.score > top_score:
            top_score = offer.score
        if offer.price > 0:
            out[COLUMNS.price_against_above, row] = offer.price / np.exp(log_price_sum / priced_count)
            log_price_sum += np.log(offer.price)
            priced_count += 1
    mean_price = np.exp(log_price_sum / priced_count)

    last_row = deepest_row = seconds = np.nan
    interacted_count = 0
    for recent_item in visitor.recent_items:
        entry = find_entry(entries, recent_item.item)
        if entry != ABSENT:
            if not interacted_count:
                last_row = deepest_row = rows[entry]
                seconds = max(visitor.time - recent_item.time, 0) / SECOND
            deepest_row = max(deepest_row, rows[entry])
            out[COLUMNS.untouched_rank, rows[entry]] = 0
            interacted_count += 1

    other_count = 0
    for row in range(len(offers)):
        if np.isnan(out[COLUMNS.untouched_rank, row]):
            other_count += 1
            out[COLUMNS.untouched_rank, row] = other_count
        out[COLUMNS.engine_rank, row] = row + 1
        out[COLUMNS.list_length, row] = len(offers)
        out[COLUMNS.price_against_list, row] = offers[row].price / mean_price
        out[COLUMNS.places_from_last, row] = row - last_row
        out[COLUMNS.places_from_deepest, row] = row - deepest_row
        out[COLUMNS.seconds_since_list_item, row] = seconds
        out[COLUMNS.list_touched, row] = interacted_count
        if top_score > 0:
            out[COLUMNS.engine_score, row] = offers[row].score / top_score
