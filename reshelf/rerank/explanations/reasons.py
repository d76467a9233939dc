"""The visitor-facing reasons, and the condition under which each applies to an item."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags, Floats, Records
from reshelf.features.discounts import DISCOUNT_THRESHOLDS
from reshelf.state.id_maps import RESERVED_ITEM_COUNT

# An item is popular above this multiple of the mean item's popularity.
MIN_POPULARITY_RATIO = 2.0
TOP_POSITION_COUNT = 3


class Reason(NamedTuple):
    factor: str
    text: str
    is_applicable: Flags  # by row
    values: Floats | None = None  # by row, if `text` is a format string


def find_applicable_reasons(candidates: CandidateSet, rows: Records) -> dict[int, dict[str, str]]:
    """Return by row and factor the text of the most specific reason that applies."""
    reasons: dict[int, dict[str, str]] = {row: {} for row in rows.tolist()}
    for factor, text, is_applicable, values in _iter_reasons(candidates):
        for row in rows[is_applicable[rows]].tolist():
            reasons[row].setdefault(factor, text if values is None else text.format(values[row]))
    return reasons


def _iter_reasons(candidates: CandidateSet) -> Iterator[Reason]:
    """Yield each factor's reasons, the most specific first."""
    context, get_feature, is_known = candidates.context, candidates.get_feature, candidates.items != NONE
    recent_items = context.visitor.recent_items["item"]
    for text, is_applicable in {
        "In your cart": get_feature("in_cart") > 0,
        "On your wish list": get_feature("wished") > 0,
        "You bought this before": get_feature("days_since_purchase") >= 0,
        "You viewed this in this visit": get_feature("sessions_since_last_view") == 0,
        "You viewed this on an earlier visit": get_feature("viewed_before") > 0,
        "You showed interest in this": np.isin(candidates.items, recent_items),
    }.items():
        yield Reason("reminders", text, is_applicable & is_known)

    for text, name in {
        "{:.0%} off": "stated_discount",
        "{:.0%} cheaper than when you saw it": "drop_since_seen",
        "{:.0%} below its usual price": "price_drop",
    }.items():
        is_applicable = (get_feature(name) >= DISCOUNT_THRESHOLDS[0]) & (is_known | (name == "stated_discount"))
        yield Reason("discounts", text, is_applicable, get_feature(name))

    item_count = len(context.state.id_maps.items) - RESERVED_ITEM_COUNT
    for text, name in {
        "Selling well lately": "sales_week",
        "Popular lately": "popularity_week",
        "Popular in the shop": "popularity_month",
    }.items():
        yield Reason("trends", text, get_feature(name) * item_count > MIN_POPULARITY_RATIO)

    for text, name in {
        "In a category you looked at": "category_ratio_3",
        "From a brand you looked at": "brand_ratio_3",
        "In a colour you looked at": "color_ratio_3",
    }.items():
        yield Reason("intent", text, get_feature(name) > 0)

    if len(recent_items):
        subject = "this item" if context.context_item and len(recent_items) == 1 else "items you looked at"
        for source in candidates.sources:
            if candidates.schema.get_factor(source) == "related":
                yield Reason("related", f"Related to {subject}", candidates.get_feature_group(source)[0] > 0)
    if context.query is not None:
        yield Reason("search", "You chose this after a search like this one", get_feature("pclick") > 0)
        yield Reason("search", "Chosen by others after this search", get_feature("query_clicks") > 0)
        yield Reason("search", "Has all the words you searched for", get_feature("text_match") > 0.999)
    if context.objective == "list":
        yield Reason("list", "Near the top of the original order", np.arange(len(candidates)) < TOP_POSITION_COUNT)
