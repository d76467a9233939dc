"""Builds the proxy's page for a visitor from the engine's hits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, cast

from reshelf.api.config import ORIGINAL
from reshelf.api.requests import Request
from reshelf.events.schema import get_current_micros
from reshelf.search.engines.base import Hits
from reshelf.search.engines.query_dsl import SearchQuery
from reshelf.search.engines.response import NO_ID
from reshelf.search.pagination import PaginationState, ServedPage, build_page_order
from reshelf.search.searcher import PrefetchedContext, Searcher, build_unranked_result

RunInThread = Callable[..., Awaitable[Any]]


class PreparedRequest(NamedTuple):
    """The work that needs no hits, and so overlaps with the engine's search."""

    request: Request
    prefetched: PrefetchedContext | None
    pagination: PaginationState | None  # None for a later page, whose lookup can block


class PageBuilder:
    """Builds the page of one search. `requested_range` holds the offsets of the page's hits."""

    def __init__(
        self,
        searcher: Searcher,
        visitor: Request,
        search: SearchQuery,
        requested_range: range,
        run_in_thread: RunInThread,
    ) -> None:
        self.search, self.requested_range = search, requested_range
        self._searcher, self._visitor, self._run_in_thread = searcher, visitor, run_in_thread
        self._prepared: PreparedRequest | None = None

    def schedule_preparation(self) -> None:
        """Call just before sending the search. The client gets one event loop iteration to write it first."""
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, self._prepare)

    async def build_page(self, hits: Hits) -> tuple[list[int], ServedPage]:
        """Return the rows of `hits` that form the page, and the page's data for the log."""
        searcher, window_size = self._searcher, self._searcher.config.window
        start, stop = self.requested_range.start, self.requested_range.stop
        request, prefetched, pagination = self._prepare()
        timestamp = get_current_micros()
        if pagination is None:  # `get_state` can wait for the log.
            search_key = self.search.get_pagination_key()
            pagination = await self._run_in_thread(searcher.pagination.get_state, request, search_key, start, timestamp)
        if start >= window_size:
            result = build_unranked_result(ORIGINAL, [], timestamp)
            shown_items = dict(enumerate(hits.items, start + 1))
            page = ServedPage(request, result, hits, pagination.list_id, shown_items, (), start)
            return list(range(len(hits.items))), page

        window = hits.get_slice(0, window_size)
        result = searcher.rank(request, window, prefetched, propagated_errors=())
        saved_order = None if pagination.saved_order is None else pagination.saved_order[:window_size]
        order = build_page_order(result.ranking.items, window.items, saved_order, hidden="move_last")
        new_order = cast(list[str], order) if saved_order is None else []  # Only a saved order can have gaps.
        if saved_order is None:  # The response need not wait for this, and no later page can run before it.
            loop = asyncio.get_running_loop()
            loop.call_soon(searcher.pagination.save_order, request, pagination, timestamp, new_order)

        first_rows = hits.get_first_rows()
        rows = [None if item is None else first_rows[item] for item in order[start:stop]]
        if stop > len(order):
            extra_rows = [row for row, item in enumerate(hits.items) if row >= window_size or first_rows[item] != row]
            rows += extra_rows[max(start - len(order), 0) : stop - len(order)]
        items = (NO_ID if row is None else hits.items[row] for row in rows)
        shown_items = {position: item for position, item in enumerate(items, start + 1) if item != NO_ID}
        page = ServedPage(request, result, hits, pagination.list_id, shown_items, new_order)
        return [row for row in rows if row is not None], page

    def _prepare(self) -> PreparedRequest:
        if self._prepared is None:
            searcher, start = self._searcher, self.requested_range.start
            request = searcher.apply_search_defaults(self._visitor)
            request.query = request.query or self.search.get_query_text()
            search_key = self.search.get_pagination_key()
            pagination = None if start else searcher.pagination.get_state(request, search_key, 0, get_current_micros())
            prefetched = searcher.prefetch_context(request) if start < searcher.config.window else None
            self._prepared = PreparedRequest(request, prefetched, pagination)
        return self._prepared
