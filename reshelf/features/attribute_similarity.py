"""Attribute similarity between the item and the visitor's recent, clicked and purchased items, and its neighbours."""

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Records, kernel, kernel_helper
from reshelf.events.schema import CLICK, PURCHASE
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.catalog import BRAND, COLOR, LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4, ItemArrays, compute_price_level
from reshelf.state.request_context import RequestContext

MAX_INTERACTIONS = 60
RECENT_PURCHASE_COUNT = 3
NEIGHBOR_RADIUS = 2  # positions on either side, so that in a list of three all items are neighbours

LEVEL_LABELS = {f"level_{n}": f"category at level {n}" for n in (1, 2, 3, 4)}
ATTRIBUTE_LABELS = {
    "brand": "brand",
    "color": "colour",
    **LEVEL_LABELS,
    "price_level": "price level",
    "likeness": "attributes, on average",
}
CATALOG_ATTRIBUTES = (BRAND, COLOR, LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4)
# The keys of ATTRIBUTE_LABELS after CATALOG_ATTRIBUTES, as indices. The price level depends on the offer's price.
PRICE, MEAN = len(CATALOG_ATTRIBUTES), len(CATALOG_ATTRIBUTES) + 1

# The item sets that an item is compared with: templates for the column names and descriptions, and the attributes that
# get a column. `intent` has the other combinations.
REFERENCE_SETS = (
    ("same_{}", "the last item has its {}", [*LEVEL_LABELS, "likeness"]),
    ("{}_ratio_1", "fraction of interactions in the last session with its {}", [*LEVEL_LABELS, "likeness"]),
    ("{}_ratio_2", "fraction of interactions in the last two sessions with its {}", [*LEVEL_LABELS, "likeness"]),
    ("{}_ratio_3", "fraction of interactions in the last three sessions with its {}", [*LEVEL_LABELS, "likeness"]),
    ("clicked_{}", "fraction of this session's clicks with its {}", ["brand", "color", *LEVEL_LABELS, "likeness"]),
    ("bought_{}", "fraction of the last three purchases with its {}", ["brand", "color", *LEVEL_LABELS, "likeness"]),
    ("neighbour_{}", "fraction of its neighbours in the list with its {}", list(ATTRIBUTE_LABELS)),
)
# Indices into REFERENCE_SETS. LAST_SESSIONS is the first of three.
LAST_ITEM, LAST_SESSIONS, CLICKED, PURCHASED, NEIGHBORS = 0, 1, 4, 5, 6

COLUMNS = declare_columns(
    **{
        name.format(attribute): description.format(ATTRIBUTE_LABELS[attribute])
        for name, description, attributes in REFERENCE_SETS
        for attribute in attributes
    }
)
# By reference set and attribute: the column index, or -1.
COLUMN_INDICES = np.array(
    [[getattr(COLUMNS, name.format(attribute), -1) for attribute in ATTRIBUTE_LABELS] for name, _, _ in REFERENCE_SETS]
)


class AttributeSimilarityFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "intent"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        item_arrays, is_list = context.state.catalog.item_arrays, context.objective == "list"
        _compute_features(item_arrays, context.visitor.interactions, offers, is_list, out)


@kernel
def _compute_features(
    item_arrays: ItemArrays, interactions: Records, offers: Records, is_list: bool, out: Floats
) -> None:
    offer_attributes = np.zeros((len(offers), MEAN), np.int32)
    history_attributes = np.zeros((len(interactions), MEAN), np.int32)
    # For each reference set before NEIGHBORS: the first `sizes[set_index]` elements are indices into `interactions`.
    set_members = np.zeros((NEIGHBORS, len(interactions)), np.int32)
    sizes = np.zeros(NEIGHBORS, np.int32)
    for step, interaction in enumerate(interactions):
        _read_attributes(item_arrays, interaction.item, interaction.price, history_attributes[step])
        for set_index in range(NEIGHBORS):
            if set_index == LAST_ITEM:
                is_member = step == 0
            elif set_index == CLICKED:
                is_member = interaction.type == CLICK and interaction.sessions_ago == 0
            elif set_index == PURCHASED:
                is_member = interaction.type == PURCHASE and sizes[PURCHASED] < RECENT_PURCHASE_COUNT
            else:
                session_distance = interaction.sessions_ago - interactions[0].sessions_ago
                is_member = step < MAX_INTERACTIONS and session_distance <= set_index - LAST_SESSIONS
            set_members[set_index, sizes[set_index]] = step
            sizes[set_index] += is_member
    for row, offer in enumerate(offers):
        _read_attributes(item_arrays, offer.item, offer.price, offer_attributes[row])

    neighbors = np.zeros(2 * NEIGHBOR_RADIUS, np.int32)
    for row in range(len(offers)):
        for set_index in range(NEIGHBORS):
            members = set_members[set_index][: sizes[set_index]]
            _write_similarities(offer_attributes[row], history_attributes, members, set_index, out, row)
        neighbor_count = 0
        for other in range(max(row - NEIGHBOR_RADIUS, 0), min(row + NEIGHBOR_RADIUS + 1, len(offers))):
            if is_list and other != row:
                neighbors[neighbor_count] = other
                neighbor_count += 1
        _write_similarities(offer_attributes[row], offer_attributes, neighbors[:neighbor_count], NEIGHBORS, out, row)


@kernel_helper
def _read_attributes(item_arrays: ItemArrays, item: int, price: float, attributes: Ints) -> None:
    for index in range(PRICE):
        attributes[index] = item_arrays.attributes[item, CATALOG_ATTRIBUTES[index]]
    attributes[PRICE] = compute_price_level(item_arrays, item, price)


@kernel_helper
def _write_similarities(
    attributes: Ints, other_attributes: Ints, members: Ints, set_index: int, out: Floats, row: int
) -> None:
    """Write the fraction of the rows `members` that equal each known value in `attributes`, and the mean fraction."""
    total = known_count = 0.0
    for attribute in range(MEAN):
        if attributes[attribute] != NONE:
            match_count = 0.0
            for member in members:
                match_count += other_attributes[member, attribute] == attributes[attribute]
            fraction = match_count / len(members)
            total, known_count = total + fraction, known_count + 1
            if COLUMN_INDICES[set_index, attribute] >= 0:
                out[COLUMN_INDICES[set_index, attribute], row] = fraction
    out[COLUMN_INDICES[set_index, MEAN], row] = total / known_count
