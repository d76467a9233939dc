"""Search: how well the item matches the query, and this and other visitors' interactions after that query."""

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.jit import Floats, Records, kernel
from reshelf.events.schema import PURCHASE, REFUND, UNCART
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.features.tfidf import compute_profile_match, compute_text_match
from reshelf.state.request_context import RequestContext
from reshelf.state.session_index import TYPE_MASK

COLUMNS = declare_columns(
    text_match="fraction of the query's tokens that it has",
    pclick="its fraction of the visitor's interactions after this or a similar query",
    query_clicks="its fraction of all clicks after this query",
    query_purchases="its fraction of all purchases after this query",
    query_outcomes="number of clicks and purchases after this query",
    short_profile="its text similarity to the items of this session",
    long_profile="its text similarity to the items of earlier sessions",
)

# Added to the denominator of each fraction, so that 1 of 1 scores lower than 10 of 10.
SMOOTHING = 0.5


class QueryMatchFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "search"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        if context.query is None:
            return
        interactions = context.visitor.interactions
        query_interactions = context.state.session_index.interactions_by_query.get_row(context.visitor.query)
        _compute_features(interactions, context.get_query_terms().query_similarities, query_interactions, offers, out)
        out[COLUMNS.text_match] = compute_text_match(context, offers)
        if len(interactions):
            out[COLUMNS.short_profile], out[COLUMNS.long_profile], _ = compute_profile_match(context, offers, 0.5)


@kernel
def _compute_features(
    interactions: Records, similarities: Floats, query_interactions: Records, offers: Records, out: Floats
) -> None:
    # `item_counts` and `totals` use the column indices of `out`.
    item_counts = create_accumulator(len(interactions) + len(query_interactions), COLUMNS.query_purchases + 1)
    totals = np.zeros(len(COLUMNS))
    for index, interaction in enumerate(interactions):
        if interaction.type != UNCART and interaction.type != REFUND:
            item_counts.sums[get_or_insert(item_counts, interaction.item), COLUMNS.pclick] += similarities[index]
            totals[COLUMNS.pclick] += similarities[index]
    for stored in query_interactions:
        column = COLUMNS.query_purchases if stored.sort_key & TYPE_MASK == PURCHASE else COLUMNS.query_clicks
        item_counts.sums[get_or_insert(item_counts, stored.item), column] += 1
        totals[column] += 1

    for row in range(len(offers)):
        entry = find_entry(item_counts, offers[row].item)
        for column in (COLUMNS.pclick, COLUMNS.query_clicks, COLUMNS.query_purchases):
            out[column, row] = 0 if entry == ABSENT else item_counts.sums[entry, column] / (totals[column] + SMOOTHING)
        out[COLUMNS.query_outcomes, row] = len(query_interactions)
