"""Reminders: the visitor's earlier interactions with the item."""

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.jit import Floats, Record, Records, kernel, kernel_helper
from reshelf.events.schema import CART, CLICK, DAY, IMPRESSION, PURCHASE, REFUND, SECOND, UNCART, VIEW, WISH
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory

COLUMNS = declare_columns(
    viewed_before="the visitor has viewed it before",
    views="number of earlier views",
    days_since_first_view="days since the first view",
    days_since_last_view="days since the last view",
    sessions_since_first_view="sessions since the first view",
    sessions_since_last_view="sessions since the last view",
    items_since="other items interacted with since this one",
    seconds_since="seconds since the last interaction with it",
    sessions_since="sessions since the last interaction with it",
    last_action="type of the last interaction with it",
    actions_in_visit="interactions with it in this session",
    attention="its fraction of the visitor's recent interactions",
    returns="number of times that the visitor returned to it",
    dwell="dwell time on it, in seconds",
    clicks="clicks on it in lists",
    wished="it is on the wish list",
    in_cart="it is in the cart",
    sessions_since_cart="sessions since it was added to the cart",
    days_since_purchase="days since the visitor purchased it",
    times_shown="number of times that it was shown to the visitor",
    seconds_since_shown="seconds since it was last shown",
)
ZERO_DEFAULT_COLUMNS = (
    COLUMNS.viewed_before,
    COLUMNS.views,
    COLUMNS.actions_in_visit,
    COLUMNS.attention,
    COLUMNS.returns,
    COLUMNS.clicks,
    COLUMNS.wished,
    COLUMNS.in_cart,
    COLUMNS.times_shown,
)

ATTENTION_DECAY = 0.8
MAX_DWELL_SECONDS = 600.0


class ReminderFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "reminders"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.visitor, offers, out)


@kernel
def _compute_features(visitor: VisitorHistory, offers: Records, out: Floats) -> None:
    entries, rows = create_accumulator(len(offers), 0), np.zeros(len(offers), np.int32)
    for row in range(len(offers)):
        rows[get_or_insert(entries, offers[row].item)] = row
        for column in ZERO_DEFAULT_COLUMNS:
            out[column, row] = 0

    for index, recent_item in enumerate(visitor.recent_items):
        entry = find_entry(entries, recent_item.item)
        if entry != ABSENT:
            out[COLUMNS.items_since, rows[entry]] = index

    # Oldest first, so that the newest interaction's values overwrite the others.
    interactions = visitor.interactions
    for step in range(len(interactions) - 1, -1, -1):
        interaction = interactions[step]
        entry = find_entry(entries, interaction.item)
        if entry == ABSENT:
            continue
        row = rows[entry]
        _record_interaction(interaction, max(visitor.time - interaction.time, 0), out, row)
        out[COLUMNS.attention, row] += (1 - ATTENTION_DECAY) * ATTENTION_DECAY**step
        out[COLUMNS.returns, row] += step + 1 == len(interactions) or interactions[step + 1].item != interaction.item
        if step > 0 and interactions[step - 1].sessions_ago == interaction.sessions_ago:
            dwell_seconds = 0.0 if np.isnan(out[COLUMNS.dwell, row]) else out[COLUMNS.dwell, row]
            gap_seconds = (interactions[step - 1].time - interaction.time) / SECOND
            out[COLUMNS.dwell, row] = dwell_seconds + min(gap_seconds, MAX_DWELL_SECONDS)

    for step in range(len(visitor.exposures) - 1, -1, -1):
        exposure = visitor.exposures[step]
        entry = find_entry(entries, exposure.item)
        if exposure.type == IMPRESSION and entry != ABSENT:
            out[COLUMNS.times_shown, rows[entry]] += 1
            out[COLUMNS.seconds_since_shown, rows[entry]] = max(visitor.time - exposure.time, 0) / SECOND


@kernel_helper
def _record_interaction(interaction: Record, age: int, out: Floats, row: int) -> None:
    out[COLUMNS.seconds_since, row] = age / SECOND
    out[COLUMNS.sessions_since, row] = interaction.sessions_ago
    out[COLUMNS.last_action, row] = interaction.type
    out[COLUMNS.actions_in_visit, row] += interaction.sessions_ago == 0
    if interaction.type == VIEW:
        if out[COLUMNS.views, row] == 0:
            out[COLUMNS.days_since_first_view, row] = age / DAY
            out[COLUMNS.sessions_since_first_view, row] = interaction.sessions_ago
        out[COLUMNS.days_since_last_view, row] = age / DAY
        out[COLUMNS.sessions_since_last_view, row] = interaction.sessions_ago
        out[COLUMNS.viewed_before, row] = 1
        out[COLUMNS.views, row] += 1
    elif interaction.type == CLICK:
        out[COLUMNS.clicks, row] += 1
    elif interaction.type == WISH:
        out[COLUMNS.wished, row] = 1
    elif interaction.type == CART:
        out[COLUMNS.in_cart, row] = 1
        out[COLUMNS.sessions_since_cart, row] = interaction.sessions_ago
    elif interaction.type == PURCHASE:
        out[COLUMNS.in_cart, row] = 0
        out[COLUMNS.days_since_purchase, row] = age / DAY
    elif interaction.type == UNCART:
        out[COLUMNS.in_cart, row] = 0
    elif interaction.type == REFUND:
        out[COLUMNS.days_since_purchase, row] = np.nan
