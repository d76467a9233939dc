"""A request resolved against the online state: indices for its ids, and the visitor's history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reshelf.api.requests import Objective, Offer, Request
from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Records
from reshelf.core.packed_id_map import ANONYMOUS_PREFIX
from reshelf.errors import InputError
from reshelf.events.schema import SESSION_TIMEOUT, TYPE_CODES, UNSEEN, VIEW, Event, Item, get_current_micros, to_micros
from reshelf.events.validation import parse_each, parse_event
from reshelf.state.catalog import build_offers
from reshelf.state.id_maps import RESERVED_ITEM_COUNT, normalize_query
from reshelf.state.identity import SESSION_ID_TIMEOUT
from reshelf.state.online_state import OnlineState
from reshelf.state.query_terms import QueryTerms
from reshelf.state.visitor_history import (
    HISTORY_EVENT_DTYPE,
    NO_SESSION,
    UNKNOWN_USER,
    VisitorHistory,
    build_visitor_history,
    load_history,
    merge_inline_events,
)


@dataclass(slots=True)
class RequestContext:
    """What candidate sources, feature groups and rerankers know about one request.

    Serving builds it from a live request. Training and evaluation build it from a logged one, with the state as it was
    at that time. Treat it as read-only, and do not keep it after the call: the state changes between requests.

    Items are identified by int32 indices. Index 0 (NONE) is an unknown item. Indices differ between states, so a
    stored model must refer to items by id.

    Attributes:
        state: The shop's catalog, counters and sessions.
        visitor: The visitor's recent events, including those passed inline as `events`, and the request's time.
        objective: "list" to rerank an input list; "purchase" or "view" to predict that event.
        query: The search query, case-folded and with single spaces, or None.
        context_item: The index of the item whose page is being viewed, or NONE.
        temporary_item_indices: Indices by id for the items that are unknown to the state, but are the context item or
            occur in inline events. They are below RESERVED_ITEM_COUNT, and valid for this request only.
    """

    state: OnlineState
    visitor: VisitorHistory
    objective: Objective
    query: str | None = None
    context_item: int = NONE
    temporary_item_indices: dict[str, int] = field(default_factory=dict)
    _query_terms: QueryTerms | None = field(default=None, init=False)

    @classmethod
    def from_request(
        cls, state: OnlineState, request: Request, objective: Objective, context_item_id: str | None = None
    ) -> "RequestContext":
        """Resolve a live request, without changing `state`.

        Args:
            state: The online state. It must not change while the context is in use.
            request: The visitor's ids, the query, the time (now if None) and the inline events.
            objective: What the ranking predicts.
            context_item_id: The item whose page is being viewed, or None.

        Raises:
            InputError: An element of `request.events` is invalid.
        """
        id_maps = state.id_maps
        time = get_current_micros() if request.time is None else to_micros(request.time)
        user = NONE if request.user is None else id_maps.users.find_index(request.user) or UNKNOWN_USER
        anonymous_id = NONE
        if request.anonymous_id is not None:
            anonymous_id = id_maps.users.find_index(request.anonymous_id, ANONYMOUS_PREFIX) or UNKNOWN_USER
        session_id = NO_SESSION if request.session is None else id_maps.sessions.find_index(request.session)
        query = normalize_query(request.query)
        temporary_indices: dict[str, int] = {}
        context_item = NONE if context_item_id is None else _resolve_item(state, context_item_id, temporary_indices)
        inline_events = (
            _encode_inline_events(state, request.events, time, temporary_indices) if request.events else None
        )
        visitor = load_visitor_history(
            state, user, anonymous_id, session_id, time, id_maps.queries.find_index(query), inline_events, context_item
        )
        return cls(state, visitor, objective, query, context_item, temporary_indices)

    def get_query_terms(self) -> QueryTerms:
        """Return the tokenized `query`, computed on first use. Without a query it has no tokens."""
        if self._query_terms is None:
            self._query_terms = QueryTerms.from_query(self.query or "", self.state, self.visitor.interactions)
        return self._query_terms

    def get_item_indices(self, item_ids: Sequence[str]) -> Ints:
        """Return the int32 index of each item id, temporary indices included. An unknown id gets NONE."""
        item_indices = self.state.id_maps.items.find_indices(item_ids)
        if self.temporary_item_indices:
            for row in np.flatnonzero(item_indices == NONE).tolist():
                item_indices[row] = self.temporary_item_indices.get(item_ids[row], NONE)
        return item_indices

    def get_item_ids(self, item_indices: Ints) -> list[str]:
        """Return the id of each item index, temporary indices included. An unknown item (NONE) gets ""."""
        ids, temporary_ids = self.state.id_maps.items.ids, ["", *self.temporary_item_indices]
        return [ids[index] if index >= RESERVED_ITEM_COUNT else temporary_ids[index] for index in item_indices.tolist()]

    def get_catalog_items(self, item_indices: Ints) -> list[Item | None]:
        """Return each item's catalog entry as of this request, or None if the catalog lacks it."""
        return list(map(self.state.catalog.get_item, item_indices.tolist()))

    def resolve_offers(self, input_list: Sequence[str | Offer]) -> tuple[list[str], Records]:
        """Resolve an input list. Of a repeated item, the first occurrence is kept.

        Returns:
            The distinct item ids, and a record for each with the fields `item` (its index), `price`, `list_price` and
            `score`. A price that no `Offer` states is the latest known one. Unknown values are NaN.
        """
        if Offer not in set(map(type, input_list)):
            item_ids: list[str] = list(dict.fromkeys(input_list))  # type: ignore[arg-type]
            return item_ids, build_offers(self.state.catalog.item_arrays, self.get_item_indices(item_ids))
        input_offers: list[Any] = [Offer(entry) if type(entry) is str else entry for entry in input_list]
        item_ids = list(dict.fromkeys([offer.item for offer in input_offers]))
        if len(item_ids) < len(input_offers):
            first_offers = {offer.item: offer for offer in reversed(input_offers)}
            input_offers = [first_offers[item_id] for item_id in item_ids]
        offers = build_offers(self.state.catalog.item_arrays, self.get_item_indices(item_ids))
        override_offer_field(offers, "price", [offer.price for offer in input_offers])
        override_offer_field(offers, "list_price", [offer.list_price for offer in input_offers])
        override_offer_field(offers, "score", [offer.score for offer in input_offers])
        return item_ids, offers

    def resolve_hits(self, items: list[str], scores: list[float | None]) -> tuple[list[str], Records]:
        """Like `resolve_offers`, for search hits. Creating an `Offer` for each would add 10% to the ranking time."""
        if len(set(items)) < len(items):
            return self.resolve_offers([Offer(item, score=score) for item, score in zip(items, scores, strict=True)])
        offers = build_offers(self.state.catalog.item_arrays, self.get_item_indices(items))
        offers["score"] = scores
        return items, offers


def load_visitor_history(
    state: OnlineState,
    user: int,
    anonymous_id: int,
    session_id: int,
    time: int,
    query: int,
    inline_events: Records | None,
    viewed_item: int = NONE,
) -> VisitorHistory:
    """Return the visitor's stored history merged with `inline_events`. Serving and replay both call this.

    Ids and `query` are indices. `inline_events` are HISTORY_EVENT_DTYPE records, newest first. A view of `viewed_item`
    is added at `time`, unless the current session's last interaction is with that item.
    """
    interactions, exposures, sessions = load_history(
        state.session_index, user, anonymous_id, session_id, time, inline_events
    )
    state.fill_prices(interactions, exposures)
    if inline_events is not None:
        interactions, exposures = merge_inline_events(interactions, exposures, inline_events)
    if viewed_item != NONE and not _is_last_item_of_session(viewed_item, interactions):
        price = state.catalog.item_arrays.status["price"][viewed_item]
        view = np.array([(time, VIEW, viewed_item, price, NONE, 0, 0)], HISTORY_EVENT_DTYPE)
        interactions = np.concatenate([view, interactions])
    return build_visitor_history(interactions, exposures, sessions, time, query)


def _is_last_item_of_session(item: int, interactions: Records) -> bool:
    return len(interactions) > 0 and interactions[0]["item"] == item and interactions[0]["sessions_ago"] == 0


def override_offer_field(offers: Records, field_name: str, values: list[float | None]) -> None:
    """Overwrite `offers[field_name]` wherever `values` is neither None nor NaN."""
    if values.count(None) < len(values):
        overrides = np.array(values, np.float32)
        np.copyto(offers[field_name], overrides, where=~np.isnan(overrides))


def _resolve_item(state: OnlineState, item_id: str | None, temporary_indices: dict[str, int]) -> int:
    """Return the item's index. An unknown item gets a temporary index, or NONE if all of them are taken."""
    index = state.id_maps.items.find_index(item_id)
    if index or item_id is None:
        return index
    if len(temporary_indices) + 1 < RESERVED_ITEM_COUNT:
        return temporary_indices.setdefault(item_id, len(temporary_indices) + 1)
    return temporary_indices.get(item_id, NONE)


def _encode_inline_events(
    state: OnlineState, rows: Sequence[object], time: int, temporary_indices: dict[str, int]
) -> Records:
    """Return inline events as history records, newest first. The newest is current, unless its session id timed out."""
    events, rejected = parse_each(rows, lambda row: parse_event(row, inline=True))
    if rejected:
        raise InputError(f"events[{rejected[0].index}]: {rejected[0].reason}")

    def get_sort_key(event: Event) -> tuple[int, int]:
        return (time, len(TYPE_CODES)) if event.time is None else (to_micros(event.time), TYPE_CODES[event.type])

    records: list[tuple] = []
    next_event, sessions_ago, prices = None, 0, state.catalog.item_arrays.status["price"]
    for event in sorted(events, key=get_sort_key)[::-1]:
        event_time, event_type = get_sort_key(event)[0], TYPE_CODES[event.type]
        if event_type == UNSEEN:
            continue
        if next_event is None:
            sessions_ago += event.session is not None and time - event_time > SESSION_ID_TIMEOUT
        elif event.session and next_event.session:
            sessions_ago += event.session != next_event.session or records[-1][0] - event_time > SESSION_ID_TIMEOUT
        else:
            sessions_ago += records[-1][0] - event_time > SESSION_TIMEOUT
        item = _resolve_item(state, event.item, temporary_indices)
        query = state.id_maps.queries.find_index(normalize_query(event.query))
        price = prices[item] if event.price is None else event.price
        records.append((event_time, event_type, item, price, query, event.position or 0, sessions_ago))
        next_event = event
    return np.array(records, HISTORY_EVENT_DTYPE)
