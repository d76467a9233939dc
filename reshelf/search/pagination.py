"""Stable pagination: the first page of a search saves the order of its window, and later pages are slices of it."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from reshelf.api.requests import Request
from reshelf.core.id_map import NONE
from reshelf.errors import UnreachableError
from reshelf.events.schema import Event, get_current_micros, to_datetime
from reshelf.ranking.impression_logging import RankingResult, build_list_events
from reshelf.rerank.explanations.builder import explain_original_order
from reshelf.search.engines.base import Hits
from reshelf.state.catalog import OFFER_DTYPE
from reshelf.state.online_state import OnlineState
from reshelf.state.served_lists import ServedList, ServedListCache, create_list_id
from reshelf.store.event_log import EventLog
from reshelf.store.tombstones import Tombstones

# Returns a context manager that locks the state and synchronizes it with the log.
StateProvider = Callable[[], AbstractContextManager[OnlineState]]

# How long a later page waits for the saved order. Another process logs a first page just after it has responded.
SAVED_ORDER_TIMEOUT_SECONDS = 0.1
POLL_INTERVAL_SECONDS = 0.01
NO_OFFER = np.array([(NONE, np.nan, np.nan, np.nan)], OFFER_DTYPE)


class PaginationState(NamedTuple):
    """One visitor's pagination through one search. `saved_order` is None until the first page has been served."""

    list_id: str
    saved_order: Sequence[str] | None


class PaginationStore:
    """Looks up saved orders, among the lists that this process served and those in the log."""

    def __init__(self, lock_state: StateProvider, log: EventLog) -> None:
        self._lock_state, self._log = lock_state, log
        self._local_lists, self._lock = ServedListCache(), threading.Lock()
        self._search_events: dict[str, Event] = {}  # by list id: the visitor and time of each local list
        self._tombstones, self._erasure_count = Tombstones(log.shop_id, ()), 0
        self._log_offset = 0  # when a page after the first was last requested

    def get_state(self, request: Request, search_key: Any, start: int, timestamp: int) -> PaginationState:
        """Return the state for the page at offset `start`. A first page always gets a new list id.

        `search_key` holds everything that determines which items match. `timestamp` is in microseconds.
        """
        if start > 0 and request.has_visitor():
            with self._lock_state() as state:
                has_log_changed, self._log_offset = state.offset != self._log_offset, state.offset
            if has_log_changed:
                self.evict_erased()
            deadline = time.monotonic() + (0 if request.shown is None else SAVED_ORDER_TIMEOUT_SECONDS)
            while (served := self._find_list(request, search_key, timestamp)) is None and time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL_SECONDS)
            if served:
                return PaginationState(served.list, served.items)
        return PaginationState(create_list_id(_hash_search(request, request.user, search_key)), None)

    def save_order(self, request: Request, pagination: PaginationState, timestamp: int, order: Sequence[str]) -> None:
        with self._lock:
            self._local_lists.add_list(pagination.list_id, timestamp, order)
            self._search_events[pagination.list_id] = _build_search_event(request, request.user, get_current_micros())
            lists = self._local_lists.lists_by_digest
            if len(self._search_events) > 2 * len(lists):  # Drop the events of replaced and evicted lists.
                self._search_events = {list_id: self._search_events[list_id] for list_id, *_ in lists.values()}

    def evict_erased(self) -> None:
        """Evict the saved orders of visitors who were erased by any process."""
        with suppress(UnreachableError):
            manifest = self._log.get_manifest(fail_fast=True)
            if (erasure_count := len(manifest.get_records("forget"))) == self._erasure_count:
                return
            with self._lock:
                events = self._search_events.copy()
            erased = {list_id for list_id, event in events.items() if manifest.tombstones.is_erased(event)}
            with self._lock:
                lists = self._local_lists.lists_by_digest
                kept_lists = {key: entry for key, entry in lists.items() if entry[0] not in erased}
                self._local_lists.lists_by_digest = kept_lists
                self._search_events = {key: event for key, event in self._search_events.items() if key not in erased}
                self._tombstones, self._erasure_count = manifest.tombstones, erasure_count

    def _find_list(self, request: Request, search_key: Any, timestamp: int) -> ServedList | None:
        lists = []
        with self._lock_state() as state, self._lock:
            # The visitor may have logged in since the first page.
            for user in {request.user, None} if request.session or request.anonymous_id else {request.user}:
                digest = _hash_search(request, user, search_key)
                lists.append(self._local_lists.get_list(digest, timestamp))
                # The state contains an erased visitor's lists until it is rebuilt.
                logged = state.served_lists.get_list(digest, timestamp)
                if logged and not self._tombstones.is_erased(_build_search_event(request, user, logged.time)):
                    lists.append(logged)
        return max(filter(None, lists), key=lambda served: served.time, default=None)


def _build_search_event(request: Request, user: str | None, timestamp: int) -> Event:
    return Event("search", to_datetime(timestamp), None, user, request.session, anonymous_id=request.anonymous_id)


def _hash_search(request: Request, user: str | None, search_key: Any) -> str:
    """`anonymous_id` is hashed only without a user and a session, so that logged list ids keep their digests."""
    visitor = (user, request.session) if user or request.session else (request.anonymous_id,)
    return hashlib.blake2b(msgspec.json.encode((*visitor, search_key), order="sorted"), digest_size=12).hexdigest()


def build_page_order(
    ranked_items: Sequence[str],
    hit_items: Collection[str],
    saved_order: Sequence[str] | None,
    *,
    hidden: Literal["remove", "move_last"],
) -> list[str | None]:
    """Return the order that pages are sliced from: `saved_order`, if any, then the items that it lacks.

    Args:
        ranked_items: The items that the shop rules allow, in their current ranking.
        hit_items: The engine's hits. Those that are not in `ranked_items` are hidden.
        saved_order: The first page's order. An item keeps its position while it is ranked or a hit. Otherwise its
            position holds None, so that no other item changes page.
        hidden: "remove" adds no hidden item. "move_last" adds them after the ranked items, and assigns vacated
            positions to new items, so that page sizes and totals remain the engine's.
    """
    current_order = dict.fromkeys([*ranked_items, *hit_items] if hidden == "move_last" else ranked_items)
    if saved_order is None:
        return list(current_order)
    present_items, saved_items = {*ranked_items, *hit_items}, set(saved_order)
    new_items = (item for item in current_order if item not in saved_items)
    replacements = new_items if hidden == "move_last" else iter(())
    return [*(item if item in present_items else next(replacements, None) for item in saved_order), *new_items]


def slice_result(result: RankingResult, items: list[str], hits: Hits, hit_offset: int = 0) -> RankingResult:
    """Return `result` restricted to `items`, in their order. An unranked item scores below every ranked one.

    `hit_offset` is the number of engine hits that precede `hits`.
    """
    ranking = result.ranking
    index_by_item = {item: index for index, item in enumerate(ranking.items)}
    indices = [index_by_item.get(item, -1) for item in items]
    rows = hits.get_first_rows()
    hit_rows = np.array([rows[item] for item in items], np.intp)
    offers = np.concatenate([result.offers, NO_OFFER]).take(indices)
    offers["score"] = np.array(hits.scores, np.float32)[hit_rows]
    scores = [*ranking.scores, min(ranking.scores, default=1.0) - 1]
    page = msgspec.structs.replace(ranking, items=items, scores=[scores[index] for index in indices])
    if ranking.explanations is not None:
        default_explanations = explain_original_order(hit_rows, page.scores)
        page.explanations = [
            ranking.explanations[index] if index >= 0 else default
            for index, default in zip(indices, default_explanations, strict=True)
        ]
    return result._replace(ranking=page, offers=offers, input_rows=hit_rows + hit_offset)


class ServedPage(NamedTuple):
    """A served page, with the data needed to log it."""

    request: Request
    result: RankingResult
    hits: Hits
    list_id: str
    shown_items: dict[int, str]  # by position, from 1
    saved_order: Sequence[str]  # empty unless this page saved the order
    hit_offset: int = 0

    def build_events(self) -> Sequence[Event]:
        items = dict(sorted((dict(enumerate(self.saved_order, 1)) | self.shown_items).items()))
        result = slice_result(self.result, [*items.values()], self.hits, self.hit_offset)
        events = build_list_events(self.request, result)
        for event, position in zip(events, items, strict=True):
            event.type = "impression" if position in self.shown_items else "unseen"
            event.list, event.position = self.list_id, position
        return events
