"""Intent: how well the item's attributes, title and price match those of the visitor's recent interactions."""

from typing import NamedTuple

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Record, Records, kernel, kernel_helper
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.catalog import (
    ATTRIBUTE_COUNT,
    BRAND,
    CATEGORY,
    COLOR,
    GROUP,
    LEVEL_1,
    LEVEL_2,
    LEVEL_3,
    LEVEL_4,
    MAX_CUSTOM_ATTRIBUTES,
    MAX_TITLE_TOKENS,
    PRICE_LEVEL,
    ItemArrays,
    compute_price_level,
)
from reshelf.state.request_context import RequestContext

# The attributes that have `*_ratio_*` and `same_*` columns, with their names there and in the descriptions.
RATIO_ATTRIBUTES = (BRAND, COLOR, CATEGORY, PRICE_LEVEL)
ATTRIBUTE_LABELS = {"brand": "brand", "color": "colour", "category": "category", "price_level": "price level"}
SESSION_SPAN_LABELS = {1: "the last session", 2: "the last two sessions", 3: "the last three sessions"}

COLUMNS = declare_columns(
    **{
        f"{name}_ratio_{span}": f"fraction of interactions with its {label} in {span_label}"
        for name, label in ATTRIBUTE_LABELS.items()
        for span, span_label in SESSION_SPAN_LABELS.items()
    },
    **{f"same_{name}": f"same {label} as the last item" for name, label in ATTRIBUTE_LABELS.items()},
    **{f"level_{n}_affinity": f"fraction of recent interactions in its category at level {n}" for n in (1, 2, 3, 4)},
    group_affinity="fraction of recent interactions with variants of the same product",
    attribute_affinity="frequency of its custom attributes in recent interactions",
    title_affinity="frequency of its title tokens in recent interactions",
    title_match="fraction of its title tokens in the last item's title",
    price_against_last="its price relative to the last item's",
    price_against_habit="its price relative to the mean of recent items",
)
AFFINITY_ATTRIBUTES = (LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4, GROUP)

# The columns of `AffinityProfile.fractions`: counts over one, two and three sessions, then a weight that decays by
# STEP_DECAY for each later interaction, then a flag for the last item's terms.
SESSION_SPAN_COUNT = 3
DECAYED, LAST_ITEM = SESSION_SPAN_COUNT, SESSION_SPAN_COUNT + 1
STEP_DECAY = 0.8
MAX_INTERACTIONS = 60
MAX_TERMS = 1 + MAX_INTERACTIONS * (ATTRIBUTE_COUNT + MAX_TITLE_TOKENS + MAX_CUSTOM_ATTRIBUTES)
# Its reserved rows: zeros, for every term that no recent item has, and the column totals.
ZERO_ROW, TOTALS_ROW = 0, 1


class AffinityProfile(NamedTuple):
    """The terms of the visitor's recent items, as fractions of the interactions. The kernel resets it to zeros."""

    row_by_term: Ints  # A lookup in a dense array needs no branch, unlike one in a hash table.
    terms: Ints  # by row
    fractions: Floats


# Shared by all requests, which is safe because the kernel holds the GIL.
_profile = AffinityProfile(
    np.zeros(0, np.int32), np.zeros(1 + MAX_TERMS, np.int32), np.zeros((1 + MAX_TERMS, LAST_ITEM + 1), np.float32)
)


class IntentFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "intent"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        global _profile
        item_arrays, profile = context.state.catalog.item_arrays, _profile
        if len(profile.row_by_term) < (term_count := len(item_arrays.document_frequency)):
            profile = _profile = profile._replace(row_by_term=np.zeros(term_count, np.int32))
        if len(context.visitor.interactions):
            _compute_features(item_arrays, profile, context.visitor.interactions[:MAX_INTERACTIONS], offers, out)


@kernel
def _compute_features(
    item_arrays: ItemArrays, profile: AffinityProfile, interactions: Records, offers: Records, out: Floats
) -> None:
    row_count, log_price_sum, price_weight_sum = TOTALS_ROW + 1, 0.0, 0.0
    for step, interaction in enumerate(interactions):
        sessions_ago = interaction.sessions_ago - interactions[0].sessions_ago
        row_count = _add_interaction(profile, row_count, item_arrays, interaction, step, sessions_ago)
        if interaction.price > 0:
            log_price_sum += STEP_DECAY**step * np.log(interaction.price)
            price_weight_sum += STEP_DECAY**step
    mean_recent_price, fractions = np.exp(log_price_sum / price_weight_sum), profile.fractions
    for entry in range(TOTALS_ROW + 1, row_count):
        for column in range(LAST_ITEM):
            fractions[entry, column] /= fractions[TOTALS_ROW, column]

    for row in range(len(offers)):
        offer = offers[row]
        for index, attribute in enumerate(RATIO_ATTRIBUTES):
            if attribute == PRICE_LEVEL:
                term = compute_price_level(item_arrays, offer.item, offer.price)
            else:
                term = item_arrays.attributes[offer.item, attribute]
            if term != NONE:
                entry = profile.row_by_term[term]
                for span in range(SESSION_SPAN_COUNT):
                    out[COLUMNS.brand_ratio_1 + SESSION_SPAN_COUNT * index + span, row] = fractions[entry, span]
                out[COLUMNS.same_brand + index, row] = fractions[entry, LAST_ITEM]
        for index, attribute in enumerate(AFFINITY_ATTRIBUTES):
            term = item_arrays.attributes[offer.item, attribute]
            if term != NONE:
                out[COLUMNS.level_1_affinity + index, row] = fractions[profile.row_by_term[term], DECAYED]
        attribute_overlap = _compute_overlap(profile, item_arrays, item_arrays.custom_attributes, offer.item)
        title_overlap = _compute_overlap(profile, item_arrays, item_arrays.title_tokens, offer.item)
        out[COLUMNS.attribute_affinity, row] = attribute_overlap[0]
        out[COLUMNS.title_affinity, row], out[COLUMNS.title_match, row] = title_overlap
        if offer.price > 0 and interactions[0].price > 0:
            out[COLUMNS.price_against_last, row] = offer.price / interactions[0].price
        out[COLUMNS.price_against_habit, row] = offer.price / mean_recent_price

    for entry in range(row_count):
        profile.row_by_term[profile.terms[entry]] = ZERO_ROW
        for column in range(LAST_ITEM + 1):
            fractions[entry, column] = 0


@kernel_helper
def _add_interaction(
    profile: AffinityProfile, row_count: int, item_arrays: ItemArrays, interaction: Record, step: int, sessions_ago: int
) -> int:
    """Add the terms of the interaction's item to `profile`, and return the new `row_count`."""
    weight = np.float32(STEP_DECAY**step)
    _increment_row(profile.fractions, TOTALS_ROW, step, sessions_ago, weight)
    price_level = compute_price_level(item_arrays, interaction.item, interaction.price)
    row_count = _add_term(profile, row_count, price_level, step, sessions_ago, weight)
    for terms, width in (
        (item_arrays.attributes, PRICE_LEVEL),
        (item_arrays.title_tokens, MAX_TITLE_TOKENS),
        (item_arrays.custom_attributes, MAX_CUSTOM_ATTRIBUTES),
    ):
        for slot in range(width):
            row_count = _add_term(profile, row_count, terms[interaction.item, slot], step, sessions_ago, weight)
    return row_count


@kernel_helper
def _add_term(
    profile: AffinityProfile, row_count: int, term: int, step: int, sessions_ago: int, weight: np.float32
) -> int:
    if term == NONE:
        return row_count
    if profile.row_by_term[term] == ZERO_ROW:
        profile.row_by_term[term], profile.terms[row_count] = row_count, term
        row_count += 1
    _increment_row(profile.fractions, profile.row_by_term[term], step, sessions_ago, weight)
    return row_count


@kernel_helper
def _increment_row(fractions: Floats, entry: int, step: int, sessions_ago: int, weight: np.float32) -> None:
    for span in range(SESSION_SPAN_COUNT):
        fractions[entry, span] += np.float32(span >= sessions_ago)
    fractions[entry, DECAYED] += weight
    fractions[entry, LAST_ITEM] += np.float32(step == 0)


@kernel_helper
def _compute_overlap(
    profile: AffinityProfile, item_arrays: ItemArrays, term_table: Ints, item: int
) -> tuple[np.float32, np.float32]:
    """Return the mean DECAYED and LAST_ITEM fractions of the terms in `term_table[item]`. Rare terms weigh more."""
    recent = last = total = np.float32(0)
    for slot in range(term_table.shape[1]):
        term = term_table[item, slot]
        if term == NONE:
            break
        weight = np.float32(1) / np.sqrt(np.float32(item_arrays.document_frequency[term] + 5))
        recent += weight * profile.fractions[profile.row_by_term[term], DECAYED]
        last += weight * profile.fractions[profile.row_by_term[term], LAST_ITEM]
        total += weight
    return recent / total, last / total
