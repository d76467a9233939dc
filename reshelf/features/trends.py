"""Trends: the time-decayed popularity and conversion rates of the item, its brand, its colour and its category."""

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Records, kernel, kernel_helper
from reshelf.events.schema import DAY
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.catalog import BRAND, CATEGORY, COLOR, NEVER, ItemArrays
from reshelf.state.counters import (
    ALL_TIME,
    CARTS,
    CLICKS,
    EXPECTED_EXAMINATIONS,
    IMPRESSIONS,
    INTERACTIONS,
    MONTH,
    PURCHASES,
    REPURCHASES,
    SESSIONS,
    TODAY,
    WEEK,
    Counters,
    DecayWeights,
    compute_decay_weights,
)
from reshelf.state.request_context import RequestContext

COLUMNS = declare_columns(
    popularity_day="its fraction of the last day's interactions",
    popularity_week="its fraction of the last week's interactions",
    popularity_month="its fraction of the last month's interactions",
    popularity="its fraction of all interactions",
    brand_popularity_day="its brand's fraction of the last day's interactions",
    brand_popularity_week="its brand's fraction of the last week's interactions",
    brand_popularity_month="its brand's fraction of the last month's interactions",
    color_popularity_day="its colour's fraction of the last day's interactions",
    color_popularity_week="its colour's fraction of the last week's interactions",
    color_popularity_month="its colour's fraction of the last month's interactions",
    category_popularity_day="its category's fraction of the last day's interactions",
    category_popularity_week="its category's fraction of the last week's interactions",
    category_popularity_month="its category's fraction of the last month's interactions",
    momentum="its popularity this week relative to this month",
    sales_week="its fraction of the last week's purchases",
    sales_month="its fraction of the last month's purchases",
    actions_per_visit="its interactions per session, relative to the average item",
    cart_rate="its carts per session, relative to the average item",
    purchase_rate="its purchases per session, relative to the average item",
    repurchase_rate="its repurchases per purchase, relative to the average item",
    click_rate="its position-adjusted click rate, relative to the average item",
    click_share="its clicks per impression this week, relative to the average item",
    impressions_month="its fraction of the last month's impressions",
    days_known="days since its first event in the log, up to 7",
)
ATTRIBUTE_COLUMNS = (
    (BRAND, COLUMNS.brand_popularity_day),
    (COLOR, COLUMNS.color_popularity_day),
    (CATEGORY, COLUMNS.category_popularity_day),
)

# An unknown item reads the counters of this reserved index, which are all zero. Those at NONE are the totals.
ZERO_COUNT_ITEM = 1

# The pseudo-count that smooths each rate towards the shop's average.
PRIOR_COUNT = 3.0


class TrendFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "trends"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.state.catalog.item_arrays, context.state.counters, offers, out)


@kernel
def _compute_features(item_arrays: ItemArrays, counters: Counters, offers: Records, out: Floats) -> None:
    counts, latest = counters.items, counters.clock[0].latest
    weights = compute_decay_weights(counters, latest)
    for row in range(len(offers)):
        item = offers[row].item or ZERO_COUNT_ITEM
        for horizon in range(len(weights)):
            column = COLUMNS.popularity_day + horizon
            out[column, row] = _compute_fraction(counters, item, INTERACTIONS, horizon, weights)
        for attribute, column in ATTRIBUTE_COLUMNS:
            term = item_arrays.attributes[item, attribute]
            if term != NONE:
                for horizon in (TODAY, WEEK, MONTH):
                    total = counts[NONE, INTERACTIONS, horizon] + weights[horizon]
                    out[column + horizon, row] = max(counters.attributes[term, horizon], 0.0) / total
        out[COLUMNS.momentum, row] = out[COLUMNS.popularity_week, row] / out[COLUMNS.popularity_month, row]
        out[COLUMNS.actions_per_visit, row] = _compute_lift(counters, item, INTERACTIONS, SESSIONS, ALL_TIME, weights)
        out[COLUMNS.cart_rate, row] = _compute_lift(counters, item, CARTS, SESSIONS, MONTH, weights)
        out[COLUMNS.purchase_rate, row] = _compute_lift(counters, item, PURCHASES, SESSIONS, ALL_TIME, weights)
        out[COLUMNS.repurchase_rate, row] = _compute_lift(counters, item, REPURCHASES, PURCHASES, ALL_TIME, weights)
        out[COLUMNS.click_rate, row] = _compute_lift(counters, item, CLICKS, EXPECTED_EXAMINATIONS, MONTH, weights)
        out[COLUMNS.click_share, row] = _compute_lift(counters, item, CLICKS, IMPRESSIONS, WEEK, weights)
        if counts[NONE, PURCHASES, ALL_TIME]:
            out[COLUMNS.sales_week, row] = _compute_fraction(counters, item, PURCHASES, WEEK, weights)
            out[COLUMNS.sales_month, row] = _compute_fraction(counters, item, PURCHASES, MONTH, weights)
        if counts[NONE, IMPRESSIONS, ALL_TIME]:
            out[COLUMNS.impressions_month, row] = _compute_fraction(counters, item, IMPRESSIONS, MONTH, weights)
        if item_arrays.status[item].first_seen != NEVER:
            out[COLUMNS.days_known, row] = min((latest - item_arrays.status[item].first_seen) / DAY, 7.0)


@kernel_helper
def _compute_fraction(counters: Counters, item: int, counter: int, horizon: int, weights: DecayWeights) -> float:
    return counters.items[item, counter, horizon] / (counters.items[NONE, counter, horizon] + weights[horizon])


@kernel_helper
def _compute_lift(
    counters: Counters, item: int, numerator: int, denominator: int, horizon: int, weights: DecayWeights
) -> float:
    """Return the smoothed ratio of the counter `numerator` to its expected value, given the counter `denominator`.

    The factor `rate / rate` makes it NaN if the shop's total of `numerator` is 0.
    """
    counts, prior = counters.items, PRIOR_COUNT * weights[horizon]
    rate = counts[NONE, numerator, horizon] / counts[NONE, denominator, horizon]
    lift = (counts[item, numerator, horizon] + prior) / (rate * counts[item, denominator, horizon] + prior)
    return lift * (rate / rate)
