"""Discounts: from the list price, from the item's usual price, and from the highest price that the visitor saw."""

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.jit import Floats, Records, kernel
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.catalog import MAX_PRICE_POINTS, ItemArrays
from reshelf.state.price_history import get_usual_price
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory

COLUMNS = declare_columns(
    discounted="it is discounted",
    discount_level="its discount, from none (0) to high (3)",
    stated_discount="its discount from the list price",
    price_drop="its price's drop from the usual one",
    drop_since_seen="its price's drop since the visitor saw it",
    price="its price",
)

# The minimum discounts of the low, medium and high levels.
DISCOUNT_THRESHOLDS = (0.05, 0.2, 0.4)


class DiscountFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "discounts"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.state.catalog.item_arrays, context.visitor, offers, out)


@kernel
def _compute_features(item_arrays: ItemArrays, visitor: VisitorHistory, offers: Records, out: Floats) -> None:
    max_seen_prices = create_accumulator(len(visitor.interactions) + len(visitor.exposures), 1)
    for events in (visitor.interactions, visitor.exposures):
        for event in events:
            if event.price > 0:
                entry = get_or_insert(max_seen_prices, event.item)
                max_seen_prices.sums[entry, 0] = max(max_seen_prices.sums[entry, 0], event.price)

    weights = np.empty(MAX_PRICE_POINTS)
    for row in range(len(offers)):
        offer = offers[row]
        if np.isnan(offer.price):
            continue
        out[COLUMNS.price, row] = offer.price
        usual_price = get_usual_price(item_arrays, offer.item, weights)
        if usual_price > 0:
            out[COLUMNS.price_drop, row] = np.rint((1 - offer.price / usual_price) * 1e4) / 1e4
        if offer.list_price > 0:
            out[COLUMNS.stated_discount, row] = max(1 - offer.price / offer.list_price, 0.0)
        entry = find_entry(max_seen_prices, offer.item)
        if entry != ABSENT:
            out[COLUMNS.drop_since_seen, row] = 1 - offer.price / max_seen_prices.sums[entry, 0]

        discount = out[COLUMNS.stated_discount if offer.list_price > 0 else COLUMNS.price_drop, row]
        if not np.isnan(discount):
            out[COLUMNS.discount_level, row] = 0
            for threshold in DISCOUNT_THRESHOLDS:
                out[COLUMNS.discount_level, row] += discount >= threshold - 1e-6
            out[COLUMNS.discounted, row] = out[COLUMNS.discount_level, row] > 0
