"""The search proxy: forwards Elasticsearch requests to the engine, and reranks the hits for the visitor."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from reshelf.api.requests import Request
from reshelf.errors import ForbiddenError, InputError
from reshelf.search.engines.clients import ID_FIELDDATA_WARNING, HttpResponse
from reshelf.search.engines.query_dsl import EncodedRequest, SearchQuery, build_target, ensure_list
from reshelf.search.engines.remote import RemoteEngine
from reshelf.search.engines.response import NO_ID, SearchResponse, decode_members, decode_msearch_responses
from reshelf.search.pagination import ServedPage
from reshelf.search.proxy.alias_filters import AliasFilters, get_mget_indices
from reshelf.search.proxy.filter_bypass import COULD_BYPASS_FILTER, find_bypasses
from reshelf.search.proxy.index_allowlist import IndexAllowlist
from reshelf.search.proxy.page_builder import PageBuilder
from reshelf.search.proxy.window_fetch import SinglePhaseFetch, TwoPhaseFetch, WindowFetch
from reshelf.search.searcher import Searcher

MAX_MSEARCH_LENGTH = 100
# A larger body is checked in a thread, so that it does not block the event loop.
MAX_INLINE_BODY_BYTES = 20_000
# A two-phase fetch is faster only if it avoids loading at least this many stored documents.
MIN_SKIPPED_DOCUMENTS = 40
FIELDDATA_WARNING_PATTERN = re.compile(rf'299 \S+ "{ID_FIELDDATA_WARNING}[^"]*"( "[^"]*")?(, )?')


@dataclass
class ProxyRequest:
    """A request to the proxy. `visitor` is None without visitor headers. Handlers append served pages to `pages`."""

    method: str
    path: str
    parameters: dict[str, str]
    body: bytes
    headers: Mapping[str, str]
    visitor: Request | None = None
    pages: list[ServedPage] = field(default_factory=list)

    @property
    def target(self) -> str:
        return build_target(quote(self.path, safe="/,*"), self.parameters)


class Proxy:
    """Runs on an event loop. `run_in_thread(function, *arguments)` runs the work that would block it."""

    def __init__(self, searcher: Searcher, engine: RemoteEngine, run_in_thread: Callable[..., Awaitable[Any]]) -> None:
        self._searcher, self._engine, self._connection = searcher, engine, engine.connection
        self._run_in_thread = run_in_thread
        self._config = searcher.config
        self._allowlist = IndexAllowlist(self._config.indices)
        self._aliases = AliasFilters(self._connection)

    async def close(self) -> None:
        await self._connection.close_async()

    async def forward_request(self, request: ProxyRequest, index: str | None = None) -> HttpResponse:
        """Check a read request and forward it unchanged."""
        self._check_url(request, index)
        await self._parse_search_body(request.body, index, request.parameters)
        return await self._send_unchanged(request)

    async def handle_mget(self, request: ProxyRequest, index: str | None) -> HttpResponse:
        self._check_url(request, index)
        body = await self._parse_body(request.body)
        indices = [*get_mget_indices(body, index), *filter(None, [index])]
        for name in indices:
            self._allowlist.check_index(name)
        if aliases := await self._aliases.find_filtered(_split_indices(indices)):
            return await self._aliases.search_documents(body, index, request.parameters, aliases)
        return await self._send_unchanged(request)

    async def handle_scroll(self, request: ProxyRequest, index: None) -> HttpResponse:
        """Forward a scroll by id. Ids are unguessable, so the caller opened the scroll or has access to the engine."""
        self._check_url(request, index)
        body = await self._parse_body(request.body) or {}
        scroll_ids = [*ensure_list(body.get("scroll_id")), request.parameters.get("scroll_id")]
        if "_all" in ",".join(map(str, scroll_ids)).split(",") or not any(scroll_ids):
            raise ForbiddenError("scroll_id: expected the id of a scroll, got none or '_all'")
        return await self._send_unchanged(request)

    async def handle_search(self, request: ProxyRequest, index: str) -> HttpResponse:
        self._check_url(request, index)
        body = await self._parse_search_body(request.body, index, request.parameters)
        search = SearchQuery(index, body or {}, request.parameters)
        if body is None or request.visitor is None or (page := search.get_page_range()) is None:
            return await self._send_unchanged(request)
        if response := await self._search_in_two_phases(request, search, page):
            return response
        fetch, builder = self._plan_single_phase(search, page), self._create_builder(request, search, page)
        builder.schedule_preparation()
        response = await self._send(request.headers, fetch.build_request())
        if isinstance(window := fetch.parse_response(response), HttpResponse):
            return window
        if window and (page_body := await self._build_page_body(request, builder, fetch, window)):
            return response._replace(body=page_body)
        # The window request failed. The original request either fails with the caller's own error, or succeeds.
        return await self._send_unchanged(request)

    async def handle_msearch(self, request: ProxyRequest, index: str | None) -> HttpResponse:
        self._check_url(request, index)
        lines = request.body.removesuffix(b"\n").split(b"\n")
        if len(lines) % 2 or not all(map(bytes.strip, lines[1::2])) or len(lines) > 2 * MAX_MSEARCH_LENGTH:
            raise InputError(f"_msearch: expected at most {MAX_MSEARCH_LENGTH} pairs of a header line and a body line")
        # Some engines skip a blank first line, and would then swap the header and body lines that were checked.
        pairs = [(header.strip() or b"{}", body) for header, body in zip(lines[::2], lines[1::2], strict=True)]
        request.body = _encode_ndjson(pairs)
        queries = [await self._parse_msearch_entry(header, body, index) for header, body in pairs]
        builders = {
            row: self._create_builder(request, search, page)
            for row, search in enumerate(queries)
            if search and request.visitor and (page := search.get_page_range())
        }
        fetches = {
            row: self._plan_single_phase(builder.search, builder.requested_range) for row, builder in builders.items()
        }
        if not fetches:
            return await self._send_unchanged(request)

        window_pairs = pairs.copy()
        for row, fetch in fetches.items():
            window_pairs[row] = pairs[row][0], msgspec.json.encode(fetch.search.body)
        response, responses = await self._send_msearch(request, window_pairs)
        if responses is None:
            return await self._send_unchanged(request)
        for row, fetch in fetches.items():
            await asyncio.sleep(0)  # Yield to other requests between rankings.
            window = SearchResponse.from_body(responses[row], fetch.id_field)
            if window and (page_body := await self._build_page_body(request, builders[row], fetch, window)):
                responses[row] = Raw(page_body)
            elif retried := (await self._send_msearch(request, [pairs[row]]))[1]:
                responses[row] = retried[0]
            else:
                request.pages.clear()
                return await self._send_unchanged(request)
        return response._replace(body=msgspec.json.encode({**decode_members(response.body), "responses": responses}))

    async def _parse_msearch_entry(self, header: bytes, body: bytes, index: str | None) -> SearchQuery | None:
        """Check one header and body of an `_msearch`. None if the body is malformed."""
        options = await self._parse_body(header)
        if options is None:
            raise InputError("_msearch: a header line is not a JSON object")
        indices = [
            name for key in ("index", "indices") if key in options for name in ensure_list(options[key]) or [None]
        ]
        self._allowlist.check_index(indices or index)
        search = await self._parse_search_body(body, indices or index, {})
        return None if search is None else SearchQuery(",".join(indices or [index]), search, {})

    async def _search_in_two_phases(
        self, request: ProxyRequest, search: SearchQuery, page: range
    ) -> HttpResponse | None:
        """Fetch the window's ids, then the page's documents. None if that would be slower, or if it failed."""
        if (fetch := await self._plan_two_phases(request, search, page)) is None:
            return None
        builder = self._create_builder(request, search, page)
        builder.schedule_preparation()
        send = self._send_fielddata_search if fetch.id_field == "_id" else self._send
        response = await send(request.headers, fetch.build_request())
        if not isinstance(window := fetch.parse_response(response), SearchResponse):
            return window
        if len(window.hits.items) <= page.start and fetch.has_deferred_options():
            return None  # There is no second phase, so the engine would never validate the deferred options.
        page_body = await self._build_page_body(request, builder, fetch, window)
        return response._replace(body=page_body) if page_body else None

    async def _plan_two_phases(self, request: ProxyRequest, search: SearchQuery, page: range) -> TwoPhaseFetch | None:
        count = max(self._config.window, page.stop)
        is_faster = page.start < self._config.window and count - len(page) >= MIN_SKIPPED_DOCUMENTS
        if not is_faster or not TwoPhaseFetch.supports_query(search):
            return None
        capabilities = self._engine.cached_capabilities.get(search.index)
        capabilities = capabilities or await self._run_in_thread(self._engine.get_capabilities, search.index)
        if not capabilities.id_column:
            return None
        return TwoPhaseFetch(search, count, self._config.id_field, capabilities, partial(self._send, request.headers))

    def _plan_single_phase(self, search: SearchQuery, page: range) -> WindowFetch:
        fetch = SinglePhaseFetch(search, max(self._config.window, page.stop), self._config.id_field)
        if page.start >= self._config.window:
            fetch.search.body.update({"from": page.start, "size": len(page)})
        return fetch

    def _create_builder(self, request: ProxyRequest, search: SearchQuery, page: range) -> PageBuilder:
        assert request.visitor is not None
        return PageBuilder(self._searcher, request.visitor, search, page, self._run_in_thread)

    async def _build_page_body(
        self, request: ProxyRequest, builder: PageBuilder, fetch: WindowFetch, window: SearchResponse
    ) -> bytes | None:
        """Return the response body of the requested page, or None if `window_response` is unusable."""
        if NO_ID in window.hits.items[: self._config.window]:
            return None
        rows, page = await builder.build_page(window.hits)
        if (documents := await fetch.fetch_documents(window, rows)) is None:
            return None
        if page.shown_items:
            request.pages.append(page)
        return window.encode_with_documents(documents)

    def _check_url(self, request: ProxyRequest, index: str | None) -> None:
        self._allowlist.check_parameters(request.parameters)
        if index is not None:
            self._allowlist.check_index(index)

    async def _parse_body(self, body: bytes) -> dict[str, Any] | None:
        if len(body) <= MAX_INLINE_BODY_BYTES:
            return self._allowlist.parse_body(body)
        return await self._run_in_thread(self._allowlist.parse_body, body)

    async def _parse_search_body(self, body: bytes, index: Any, parameters: Mapping[str, str]) -> dict[str, Any] | None:
        """Like `_parse_body`, and reject a search that would read documents hidden by an alias's filter."""
        decoded = await self._parse_body(body)
        if not COULD_BYPASS_FILTER.search(body + " ".join(parameters).encode()):
            return decoded
        indices = _split_indices(index)
        inspect = partial(find_bypasses, decoded, parameters, indices)
        feature, references = inspect() if len(body) <= MAX_INLINE_BODY_BYTES else await self._run_in_thread(inspect)
        if feature and (aliases := await self._aliases.find_filtered(indices)):
            raise ForbiddenError(f"{feature} is not allowed on {min(aliases)!r}: it can bypass the alias's filter")
        await self._aliases.require_visible(references)
        return decoded

    async def _send_unchanged(self, request: ProxyRequest) -> HttpResponse:
        return await self._connection.send_async(request.method, request.target, request.body, request.headers)

    async def _send(self, headers: Mapping[str, str], request: EncodedRequest) -> HttpResponse:
        return await self._connection.send_async("POST", request.target, request.body, headers)

    async def _send_fielddata_search(self, headers: Mapping[str, str], request: EncodedRequest) -> HttpResponse:
        """Hide the engine's warning about `_id` field data, and omit `x-opaque-id`: it is logged once per value."""
        opaque = {name: value for name, value in headers.items() if name == "x-opaque-id"}
        response = await self._send({name: value for name, value in headers.items() if name not in opaque}, request)
        if other_warnings := FIELDDATA_WARNING_PATTERN.sub("", response.headers.pop("warning", "")).removesuffix(", "):
            response.headers["warning"] = other_warnings
        return response._replace(headers=response.headers | opaque)

    async def _send_msearch(
        self, request: ProxyRequest, pairs: Sequence[tuple[bytes, bytes]]
    ) -> tuple[HttpResponse, list[Any] | None]:
        response = await self._connection.send_async("POST", request.target, _encode_ndjson(pairs), request.headers)
        with suppress(msgspec.DecodeError):
            if len(responses := decode_msearch_responses(response.body)) == len(pairs):
                return response, responses
        return response, None


def _encode_ndjson(pairs: Sequence[tuple[bytes, bytes]]) -> bytes:
    return b"".join(line + b"\n" for pair in pairs for line in pair)


def _split_indices(indices: Any) -> list[str]:
    return [name for entry in ensure_list(indices) for name in str(entry).split(",")]
