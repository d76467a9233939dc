"""The analyzed features, mapped from the dissertation's names to Reshelf's, and the comparisons made with them."""

from typing import NamedTuple

import polars as pl

CATEGORY_LEVELS, SESSION_SPANS, PERIODS = (1, 2, 3, 4), (1, 2, 3), ("day", "week", "month")

# By factor: the 95 item features in Table 15 of Ludewig's dissertation, each with its name in Reshelf.
DISSERTATION_FEATURES: dict[str, dict[str, str]] = {
    "reminders": {
        "viewed_before": "viewed_before",
        "viewed_before_count": "views",
        "rec_before": "shown_before",
        "rec_before_count": "times_shown",
        **{
            f"{original}_before_{unit}_{extreme}": f"{unit}_since_{occurrence}_{event}"
            for original, event in (("viewed", "view"), ("rec", "shown"))
            for unit in ("days", "sessions")
            for extreme, occurrence in (("min", "last"), ("max", "first"))
        },
    },
    "trends": {
        **{f"relpop_{period}": f"popularity_{period}" for period in PERIODS},
        **{f"{attribute}pop": f"{attribute}_popularity" for attribute in ("brand", "color")},
        **{
            f"{attribute}pop_{period}": f"{attribute}_popularity_{period}"
            for attribute in ("brand", "color")
            for period in PERIODS
        },
        **{f"catpop_{n}": f"level_{n}_popularity" for n in CATEGORY_LEVELS},
        **{f"catpop_{period}_{n}": f"level_{n}_popularity_{period}" for period in PERIODS for n in CATEGORY_LEVELS},
    },
    "discounts": {"discount": "discounted", "discount_level": "discount_level"},
    "intent": {
        "samebrand": "same_brand",
        "samecolor": "same_color",
        "sameprice": "same_price_level",
        **{f"samecat_{n}": f"same_level_{n}" for n in CATEGORY_LEVELS},
        **{
            f"{original}ratio_session{span}": f"{attribute}_ratio_{span}"
            for original, attribute in (("brand", "brand"), ("col", "color"), ("price", "price_level"))
            for span in SESSION_SPANS
        },
        **{f"catratio_session{span}_{n}": f"level_{n}_ratio_{span}" for span in SESSION_SPANS for n in CATEGORY_LEVELS},
        "similarity_viewed": "same_likeness",
        **{f"similarity_session{span}": f"likeness_ratio_{span}" for span in SESSION_SPANS},
        **{
            f"{original_set}_{original}": f"{reference_set}_{attribute}"
            for original_set, reference_set in (("prevreclicks", "clicked"), ("boughtbefore", "bought"))
            for original, attribute in (
                ("sim", "likeness"),
                ("color", "color"),
                ("brand", "brand"),
                *((f"cat_{n}", f"level_{n}") for n in CATEGORY_LEVELS),
            )
        },
    },
    "neighbours": {
        "neighbors_color": "neighbour_color",
        "neighbors_brand": "neighbour_brand",
        "neighbors_price": "neighbour_price_level",
        **{f"neighbors_category_{n}": f"neighbour_level_{n}" for n in CATEGORY_LEVELS},
        "neighbors_distance": "neighbour_likeness",
    },
}

FACTOR_BY_FEATURE = {name: factor for factor, names in DISSERTATION_FEATURES.items() for name in names.values()}
# The dissertation omits the position, because its lists had only three items.
FACTOR_BY_FEATURE["position"] = "position"

TRENDING_FRACTION = 0.25
TOP_POSITION_COUNT = 3


class Comparison(NamedTuple):
    """A treated group of rows against a control group. Rows for which `is_treated` is null belong to neither."""

    factor: str
    is_treated: pl.Expr
    treated_description: str
    control_description: str
    covariates: tuple[str, ...]  # the features by which the other comparisons adjust for this one


def _build_intent_comparison(attribute: str, display_name: str, *extra_covariates: str) -> Comparison:
    covariates = (f"same_{attribute}", f"{attribute}_ratio_1", f"{attribute}_ratio_3", *extra_covariates)
    description = f"items with the same {display_name} as the visitor's last item"
    return Comparison("intent", pl.col(f"same_{attribute}") > 0, description, "others", covariates)


COMPARISONS = {
    "viewed before": Comparison(
        "reminders",
        pl.col("viewed_before") > 0,
        "items that the visitor had viewed before",
        "items new to the visitor",
        ("viewed_before", "views", "items_since", "sessions_since_last_view", "days_since_purchase"),
    ),
    "trending": Comparison(
        "trends",
        pl.col("popularity_day") > pl.col("popularity_day").quantile(1 - TRENDING_FRACTION),
        "trending items (the top quartile by that day's popularity)",
        "the rest",
        ("popularity_day", "popularity_week", "popularity_month"),
    ),
    "on discount": Comparison(
        "discounts", pl.col("discounted") > 0, "discounted items", "items at full price", ("discount_level",)
    ),
    "same brand": _build_intent_comparison("brand", "brand"),
    "same category": _build_intent_comparison("category", "category"),
    "same colour": _build_intent_comparison("color", "colour"),
    "same price level": _build_intent_comparison("price_level", "price level", "price_against_habit"),
    "near the top": Comparison(
        "position",
        pl.col("position") <= TOP_POSITION_COUNT,
        "items in the first three positions",
        "those below",
        ("position",),
    ),
}

# Covariates of every comparison. An item in the cart is likely to be purchased whether or not it is shown again.
CONTROL_VARIABLES = ("in_cart", "price_against_list")

COVARIATES = {name for comparison in COMPARISONS.values() for name in comparison.covariates} | set(CONTROL_VARIABLES)
# The feature groups compute these. `position` comes from the impression.
COMPUTED_FEATURES = sorted((set(FACTOR_BY_FEATURE) | COVARIATES) - {"position"})
