"""Strings that trackers, templates and databases write where an id is missing."""

import polars as pl

# `NULL_MARKERS` always mean a missing value. `NULL_WORDS` could also be an item id or a query.
NULL_MARKERS = ["", "NULL", "\\N", "#N/A", "(not set)"]
NULL_WORDS = ["NA", "N/A", "n/a", "null", "None", "NaN", "nan", "NaT", "<NA>", "undefined"]

VISITOR_FIELDS = ("user", "session", "anonymous_id")
# A placeholder in one of these fields would merge unrelated events. `item` is not one: "None" may be a real SKU.
GROUPING_FIELDS = (*VISITOR_FIELDS, "order", "list", "id")
MISSING_VISITOR_REASON = "expected at least one, got none (a placeholder such as 'undefined' counts as missing)"

# "0" and "NA" are real ids in some logs, so they are not listed.
_MISSING_IDS = frozenset(
    {
        *(variant for word in ("none", "null", "undefined") for variant in (word, word.title(), word.upper())),
        *("", "nil", "<nil>", "(null)", "NaN", "nan", "<NA>", "N/A", "n/a", "#N/A", "\\N", "(not set)"),
        *("[object Object]", "(none)", "<null>", "NIL", "NaT"),
        "00000000-0000-0000-0000-000000000000",
        "{00000000-0000-0000-0000-000000000000}",
        "0" * 24,
        "0" * 32,
    }
)
# The user ids that shop platforms and web frameworks report for an anonymous visitor.
_ANONYMOUS_USER_IDS = frozenset(
    {
        *(variant for word in ("guest", "anonymous", "unknown") for variant in (word, word.title(), word.upper())),
        *("AnonymousUser", "anonymousUser", "false", "False", "-1"),
    }
)
PLACEHOLDERS_BY_FIELD = dict.fromkeys(GROUPING_FIELDS, _MISSING_IDS) | {"user": _MISSING_IDS | _ANONYMOUS_USER_IDS}


def is_placeholder(ids: pl.Expr, field: str) -> pl.Expr:
    return ids.is_in(sorted(PLACEHOLDERS_BY_FIELD[field])).fill_null(False)


def nullify_placeholders(ids: pl.Series, field: str) -> pl.Series:
    mask = pl.select(is_placeholder(pl.lit(ids), field)).to_series()
    return ids.set(mask, None) if mask.any() else ids
