"""Requests, business rules and their limits. The `Attributes` sections also describe the OpenAPI fields."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from reshelf.errors import InputError
from reshelf.events.placeholders import PLACEHOLDERS_BY_FIELD, VISITOR_FIELDS
from reshelf.events.schema import Amount, Id, Position, Query, Score

MAX_LIST_LENGTH = 10_000
MAX_RECOMMENDATIONS = 1_000
MAX_INLINE_EVENTS = 10_000
MAX_EXPLAINED_ITEMS = 1_000
MAX_SEARCH_PAGE = 1_000
MAX_SEARCH_DEPTH = 10_000
MAX_CART = 100
MAX_PINS = 100
MAX_MATCHES = 20
MAX_MATCH_VALUES = 200

# What a ranking optimizes: the order of an input list, the next purchase or the next view.
Objective = Literal["list", "purchase", "view"]


class Offer(msgspec.Struct, gc=False):
    """An item of an input list, with its prices at the time of the request.

    Attributes:
        item: The item id.
        price: The price shown to the visitor. Defaults to the item's current price.
        list_price: The price before a discount. Defaults to the item's current list price.
        score: The search engine's relevance score.
    """

    item: Id
    price: Amount | None = None
    list_price: Amount | None = None
    score: Score | None = None


Values = Id | Annotated[list[Id], Meta(max_length=MAX_MATCH_VALUES)]
Cap = Annotated[int, Meta(ge=1, le=MAX_LIST_LENGTH)]


class Filters(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Conditions on an item. A list matches any of its values, and letter case is ignored.

    Attributes:
        category: A category path. It includes its subcategories.
        brand: A brand.
        color: A color.
        min_price: The inclusive lower bound of the current price.
        max_price: The inclusive upper bound of the current price.
    """

    category: Values | None = None
    brand: Values | None = None
    color: Values | None = None
    min_price: Amount | None = None
    max_price: Amount | None = None


class Match(Filters, kw_only=True):
    """Selects the items that meet every condition that is set.

    Attributes:
        item: An item id, which is case-sensitive.
    """

    item: Values | None = None


class Boost(Match, kw_only=True):
    """Moves the matching items up or down.

    Attributes:
        factor: Divides an item's position: with 2, the tenth becomes the fifth. A value below 1 demotes.
    """

    factor: Annotated[float, Meta(ge=0.001, le=1_000)] = 2.0


Selection = Match | Annotated[list[Id | Match], Meta(max_length=MAX_LIST_LENGTH)]


class Rules(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Business rules, which apply after the model. A selection is a match, or a list of item ids and matches.

    Attributes:
        only: Removes all items outside this selection.
        exclude: Removes this selection.
        pin: Item ids to put first, or positions by item id.
        boost: Moves this selection up. A plain id has the factor 2.
        bury: Moves this selection to the end.
        max_reminders: The maximum fraction of a page that the visitor has already interacted with.
        max_per_brand: The maximum number of items of one brand on a page.
        max_per_category: The maximum number of items of one full category path on a page.
        page: The page size for the `max_` rules. Defaults to `k`, or to 10 for an input list.
        one_variant: Keeps only the best item of each `group`.
        skip_bought_days: Suppresses the items that the visitor purchased within this many days, and their variants.
        out_of_stock: The treatment of out-of-stock and deleted items in an input list. Defaults to `hide`.
    """

    only: Selection | None = None
    exclude: Selection | None = None
    pin: (
        Annotated[list[Id], Meta(max_length=MAX_PINS)] | Annotated[dict[Id, Position], Meta(max_length=MAX_PINS)] | None
    ) = None
    boost: Boost | Annotated[list[Id | Boost], Meta(max_length=MAX_LIST_LENGTH)] | None = None
    bury: Selection | None = None
    max_reminders: Annotated[float, Meta(ge=0, le=1)] | None = None
    max_per_brand: Cap | None = None
    max_per_category: Cap | None = None
    page: Cap | None = None
    one_variant: bool | None = None
    skip_bought_days: Annotated[float, Meta(ge=0, le=36_500)] | None = None
    out_of_stock: Literal["hide", "bury", "keep"] | None = None

    def __post_init__(self) -> None:
        for name in ("only", "exclude", "boost", "bury"):
            entries = getattr(self, name)
            if isinstance(entries, list) and sum(isinstance(entry, Match) for entry in entries) > MAX_MATCHES:
                raise ValueError(f"{name}: expected at most {MAX_MATCHES} matches, not counting plain ids")


class Request(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The fields that all ranking requests share.

    Attributes:
        user: The id of the logged-in user.
        session: The session id.
        anonymous_id: The id of the browser or device. Its history and A/B arm pass to `user` at login.
        events: Inline events of the session. They count for this request, and are not stored.
        query: The search text.
        time: The time of the request. Defaults to now.
        pipeline: The name of the pipeline. Defaults to the visitor's A/B arm, or to `default`.
        shown: Logs the list, with this many leading items as impressions. It needs one of the visitor ids.
        placement: The list's location on the site. It is logged, and selects that placement's business rules.
        explain: Adds `explanations` to the response.
        rules: Business rules for this request, in addition to those of `reshelf.toml`.
    """

    user: Id | None = None
    session: Id | None = None
    anonymous_id: Id | None = None
    events: Annotated[list[Any], Meta(max_length=MAX_INLINE_EVENTS)] | None = None
    query: Query | None = None
    time: datetime | None = None
    pipeline: Id | None = None
    shown: Annotated[int, Meta(ge=0)] | None = None
    placement: Id | None = None
    explain: bool = False
    rules: Rules | None = None

    def __post_init__(self) -> None:
        has_placeholder = False
        for field in VISITOR_FIELDS:
            if (visitor_id := getattr(self, field)) is not None and visitor_id.strip() in PLACEHOLDERS_BY_FIELD[field]:
                setattr(self, field, None)
                has_placeholder = True
        # With only placeholder ids, the request is served as anonymous and its list is not logged.
        if has_placeholder and not self.has_visitor():
            self.shown = None

    def check_loggable(self) -> None:
        if self.shown is not None and not self.has_visitor():
            raise InputError("shown: logging a list needs a user, a session or an anonymous_id")

    def has_visitor(self) -> bool:
        return self.user is not None or self.session is not None or self.anonymous_id is not None


class RankRequest(Request, kw_only=True):
    """A request to reorder an input list.

    Attributes:
        items: Item ids, or offers with prices and scores, in the input order.
    """

    items: Annotated[list[Id | Offer], Meta(max_length=MAX_LIST_LENGTH)]


class RecommendRequest(Request, kw_only=True):
    """A request for recommendations.

    Attributes:
        k: The number of items.
        goal: The interaction to predict.
        item: The item whose page is being viewed. It is not recommended.
        cart: Item ids to find complements for. They are not recommended.
    """

    k: Annotated[int, Meta(ge=0, le=MAX_RECOMMENDATIONS)] = 10
    goal: Literal["purchase", "view"] = "purchase"
    item: Id | None = None
    cart: Annotated[list[Id], Meta(max_length=MAX_CART)] | None = None


class SearchRequest(Request, kw_only=True):
    """A request for one page of search results.

    Attributes:
        k: The page size.
        offset: The number of results before the page.
        filters: Conditions that every result meets.
    """

    query: Query
    k: Annotated[int, Meta(ge=0, le=MAX_SEARCH_PAGE)] = 10
    offset: Annotated[int, Meta(ge=0, le=MAX_SEARCH_DEPTH - MAX_SEARCH_PAGE)] = 0
    filters: Filters | None = None
