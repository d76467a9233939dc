"""Implements `Shop.search`: fetches the engine's hits and reranks the first window of them for the visitor."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, islice
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from reshelf.api.config import SearchConfig
from reshelf.api.requests import MAX_SEARCH_DEPTH, Filters, Request, SearchRequest
from reshelf.api.responses import SearchRanking
from reshelf.core.jit import Records
from reshelf.errors import InputError, NotTrainedError
from reshelf.events.schema import Item, get_current_micros, to_micros
from reshelf.ranking.impression_logging import (
    FALLBACK_PIPELINE_LABEL,
    EventSink,
    RankingResult,
    build_input_order_ranking,
)
from reshelf.search.engines.base import Hits, SearchEngine
from reshelf.search.pagination import (
    NO_OFFER,
    PaginationState,
    PaginationStore,
    ServedPage,
    StateProvider,
    build_page_order,
    slice_result,
)
from reshelf.state.catalog import Catalog
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext
from reshelf.store.event_log import EventLog

R = TypeVar("R", bound=Request)
RankFunction = Callable[[Request, RequestContext, list[str], Records], RankingResult]
ExceptionTypes = tuple[type[Exception], ...]

DEFAULT_PLACEMENT = "search"
CALLER_ERRORS = (InputError, NotTrainedError)

_decode_item = msgspec.msgpack.Decoder(Item).decode


class PrefetchedContext(NamedTuple):
    context: RequestContext
    log_offset: int

    def refresh_context(self, state: OnlineState) -> RequestContext | None:
        """Return the context at the current time, or None if `state` has changed, as after a click or an erasure."""
        if state is not self.context.state or state.offset != self.log_offset:
            return None
        self.context.visitor = self.context.visitor._replace(time=get_current_micros())
        return self.context


class Searcher:
    """Runs searches on the configured engine. Search libraries are imported on first use."""

    def __init__(
        self,
        config: SearchConfig,
        log: EventLog,
        lock_state: StateProvider,
        rank: RankFunction,
        on_failure: Callable[[Exception], None] | None = None,
    ) -> None:
        self.config, self.pagination = config, PaginationStore(lock_state, log)
        self._lock_state, self._rank = lock_state, rank
        self._engine: SearchEngine | None = None
        self._engine_lock, self._indexed_change_count = threading.Lock(), 0
        self.on_failure = on_failure

    def get_engine(self) -> SearchEngine:
        """Return the engine. The embedded engine first indexes pending catalog changes."""
        with self._engine_lock:
            if self.config.url is None:
                return self._sync_embedded_engine()
            if self._engine is None:
                from reshelf.search.engines.remote import RemoteEngine

                self._engine = RemoteEngine(self.config)
            return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine, self._indexed_change_count = None, 0

    def get_catalog_items(self) -> list[Item]:
        """Return every catalog item, including deleted ones, in order of last update."""
        with self._lock_state() as state:
            entries = _get_changed_entries(state.catalog, 0)
        return list(map(_decode_item, entries))

    def prefetch_context(self, request: Request) -> PrefetchedContext | None:
        """Load the visitor's history and query terms ahead of `rank`. None on any error, which `rank` then handles."""
        with suppress(Exception), self._lock_state() as state:
            context = RequestContext.from_request(state, request, "list")
            context.get_query_terms()
            return PrefetchedContext(context, state.offset)
        return None

    def rank(
        self,
        request: Request,
        hits: Hits,
        prefetched: PrefetchedContext | None = None,
        propagated_errors: ExceptionTypes = CALLER_ERRORS,
    ) -> RankingResult:
        """Rerank `hits`. If `on_failure` is set, any error not in `propagated_errors` yields the engine's order."""
        try:
            with self._lock_state() as state:
                context = prefetched.refresh_context(state) if prefetched else None
                context = context or RequestContext.from_request(state, request, "list")
                return self._rank(request, context, *context.resolve_hits(hits.items, hits.scores))
        except Exception as error:
            if self.on_failure is None or isinstance(error, propagated_errors):
                raise
            self.on_failure(error)
            return build_unranked_result(FALLBACK_PIPELINE_LABEL, hits.items, get_current_micros())

    def apply_search_defaults(self, request: R) -> R:
        """Return a copy of `request` whose `placement` and `pipeline` default to those of searches."""
        placement, pipeline = request.placement or DEFAULT_PLACEMENT, request.pipeline or self.config.pipeline
        return msgspec.structs.replace(request, placement=placement, pipeline=pipeline)

    def search(self, request: SearchRequest, sink: EventSink) -> SearchRanking:
        """Return the requested page. If `request.shown` is set, pass the page's list events to `sink`."""
        request.check_loggable()
        request = self.apply_search_defaults(request)
        timestamp = get_current_micros() if request.time is None else to_micros(request.time)
        stop = request.offset + request.k
        search_key = [request.query, request.filters, request.rules, request.pipeline, request.placement]
        pagination = self.pagination.get_state(request, search_key, request.offset, timestamp)

        hits, result, order = self._fetch_ordered_hits(request, pagination, stop)
        page = enumerate(order[request.offset : stop], request.offset + 1)
        page_items = {position: item for position, item in page if item}
        if pagination.saved_order is None and request.has_visitor():
            self.pagination.save_order(request, pagination, timestamp, result.ranking.items)
        ranking = slice_result(result, list(page_items.values()), hits).ranking
        total = hits.total - len(hits.items) + sum(map(bool, order))
        response = SearchRanking(**msgspec.structs.asdict(ranking), total=total)
        if request.shown is not None:
            response.list = pagination.list_id
            shown_items = dict(list(page_items.items())[: request.shown])
            saved_order = result.ranking.items if pagination.saved_order is None else ()
            if events := ServedPage(request, result, hits, pagination.list_id, shown_items, saved_order).build_events():
                sink([*events])
        return response

    def _fetch_ordered_hits(
        self, request: SearchRequest, pagination: PaginationState, stop: int
    ) -> tuple[Hits, RankingResult, Sequence[str | None]]:
        """Fetch and order whole windows of hits, until the order reaches `stop` or no hit is left."""
        window = self.config.window
        count = window * max(math.ceil(stop / window), 1)
        while True:
            hits = self.get_engine().search(request.query, request.filters or Filters(), min(count, MAX_SEARCH_DEPTH))
            result = self.rank(request, hits.get_slice(0, window))
            order = self._build_order(pagination, result, hits, request)
            if len(order) >= stop or len(hits.items) < count or count == MAX_SEARCH_DEPTH:
                return hits, result, order
            count *= 4

    def _build_order(
        self, pagination: PaginationState, result: RankingResult, hits: Hits, request: SearchRequest
    ) -> Sequence[str | None]:
        """Return the page order without hidden items. None marks a saved item that is no longer available."""
        ranked_items = [*result.ranking.items, *self._iter_allowed_after_window(hits, request)]
        hit_items = set(hits.items)
        if (saved_order := pagination.saved_order) is not None:
            # Which variant of a product is allowed depends on the ranking, so a saved one stays unless out of stock.
            with self._lock_state() as state:
                is_hidden = state.catalog.item_arrays.status["is_hidden"][state.id_maps.items.find_indices(saved_order)]
            hit_items.difference_update(compress(saved_order, is_hidden))
        return build_page_order(ranked_items, hit_items, saved_order, hidden="remove")

    def _iter_allowed_after_window(self, hits: Hits, request: SearchRequest) -> Iterator[str]:
        """Yield the hits after the first window that the shop rules allow, in the engine's order."""
        window = self.config.window
        for start in range(window, len(hits.items), window):
            allowed = set(self.rank(request, hits.get_slice(start, start + window)).ranking.items)
            yield from (item for item in hits.items[start : start + window] if item in allowed)

    def _sync_embedded_engine(self) -> SearchEngine:
        from reshelf.search.engines.embedded import EmbeddedEngine

        self._engine = self._engine or EmbeddedEngine(self.config.language)
        with self._lock_state() as state:
            change_count = state.catalog.change_count
            entries = _get_changed_entries(state.catalog, self._indexed_change_count)
        if entries:  # Outside the shop's lock, so that ranking is not blocked.
            self._engine.index_items(list(map(_decode_item, entries)))
        self._indexed_change_count = change_count
        return self._engine


def build_unranked_result(pipeline: str, items: Sequence[str], timestamp: int) -> RankingResult:
    """Return a result with `items` in the engine's order."""
    ranking = build_input_order_ranking(items, pipeline)
    return RankingResult(ranking, timestamp, np.full(len(ranking.items), NO_OFFER))


def _get_changed_entries(catalog: Catalog, change_count: int) -> list[bytes]:
    """Return the encoded items updated since `catalog.change_count` was `change_count`, and possibly a few more."""
    return list(islice(reversed(catalog.entries.values()), max(catalog.change_count - change_count, 0)))[::-1]
