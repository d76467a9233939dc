"""The attribute popularity that `trends` omits: each category level, and brand and colour over all time."""

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Records, kernel, kernel_helper
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.catalog import BRAND, CATEGORY_LEVEL_COUNT, COLOR, LEVEL_1, ItemArrays
from reshelf.state.counters import ALL_TIME, INTERACTIONS, Counters, DecayWeights, compute_decay_weights
from reshelf.state.request_context import RequestContext

# By column name suffix, in the order of the counters' horizons.
HORIZON_LABELS = {"_day": "the last day's", "_week": "the last week's", "_month": "the last month's", "": "all"}

COLUMNS = declare_columns(
    brand_popularity="its brand's fraction of all interactions",
    color_popularity="its colour's fraction of all interactions",
    **{
        f"level_{n}_popularity{suffix}": f"its level {n} category's fraction of {label} interactions"
        for n in range(1, CATEGORY_LEVEL_COUNT + 1)
        for suffix, label in HORIZON_LABELS.items()
    },
)


class AttributeTrendFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "trends"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.state.catalog.item_arrays, context.state.counters, offers, out)


@kernel
def _compute_features(item_arrays: ItemArrays, counters: Counters, offers: Records, out: Floats) -> None:
    decay_weights = compute_decay_weights(counters, counters.clock[0].latest)
    for row, offer in enumerate(offers):
        for attribute, column in ((BRAND, COLUMNS.brand_popularity), (COLOR, COLUMNS.color_popularity)):
            term = item_arrays.attributes[offer.item, attribute]
            if term != NONE:
                out[column, row] = _compute_fraction(counters, term, ALL_TIME, decay_weights)
        for level in range(CATEGORY_LEVEL_COUNT):
            term = item_arrays.attributes[offer.item, LEVEL_1 + level]
            if term != NONE:
                for horizon in range(len(decay_weights)):
                    column = COLUMNS.level_1_popularity_day + level * len(decay_weights) + horizon
                    out[column, row] = _compute_fraction(counters, term, horizon, decay_weights)


@kernel_helper
def _compute_fraction(counters: Counters, term: int, horizon: int, decay_weights: DecayWeights) -> float:
    total = counters.items[NONE, INTERACTIONS, horizon] + decay_weights[horizon]
    return max(counters.attributes[term, horizon], 0.0) / total
