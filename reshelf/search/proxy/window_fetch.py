"""Strategies for fetching a window of hits, and then the documents of one page."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from reshelf.search.engines.clients import HttpResponse
from reshelf.search.engines.query_dsl import EncodedRequest, SearchQuery, ensure_list
from reshelf.search.engines.remote import IndexCapabilities
from reshelf.search.engines.response import (
    NO_ID,
    SearchResponse,
    build_id_only_options,
    convert_mget_to_hits,
    remove_hit_keys,
)

Send = Callable[[EncodedRequest], Awaitable[HttpResponse]]

# A two-phase fetch supports options that affect the documents, the whole result, or both.
# `suggest` is unsupported, because its results contain stored documents too.
URL_ONLY_OPTIONS = {"_source_includes", "_source_excludes"}
SOURCE_OPTIONS = {"_source", *URL_ONLY_OPTIONS}
FIELD_OPTIONS = {"highlight", "fields", "docvalue_fields", "script_fields", "version", "seq_no_primary_term"}
DOCUMENT_OPTIONS = SOURCE_OPTIONS | FIELD_OPTIONS
RESULT_OPTIONS = {"aggs", "aggregations", "track_total_hits", "min_score", "rest_total_hits_as_int"}
SHARED_OPTIONS = {"query", "from", "size", "sort", "timeout", "preference", "routing", "typed_keys", "runtime_mappings"}
TWO_PHASE_OPTIONS = DOCUMENT_OPTIONS | RESULT_OPTIONS | SHARED_OPTIONS | {"post_filter"}
# `_mget` cannot reproduce the hit fields of `SEARCH_ONLY_OPTIONS`, and accepts only `MGET_PARAMETERS` in its URL.
SEARCH_ONLY_OPTIONS = FIELD_OPTIONS | {"sort", "routing"}
MGET_PARAMETERS = SOURCE_OPTIONS | {"preference"}
# These queries cannot be nested, match other documents when nested, or need stored documents.
SINGLE_PHASE_QUERIES = re.compile(r"'(hybrid|knn|neural|semantic|inner_hits|percolate)':")
# The id field data may have caused this error, in which case a single-phase fetch can still succeed.
CIRCUIT_BREAKER_ERROR = b"circuit_breaking_exception"


class WindowFetch(ABC):
    """`search` requests the window. `id_field` holds the item id of each hit, and None means `_id`."""

    search: SearchQuery
    id_field: str | None

    def build_request(self) -> EncodedRequest:
        return self.search.encode()

    def parse_response(self, response: HttpResponse) -> SearchResponse | HttpResponse | None:
        """Return the parsed window, an error response to forward, or None to retry with another kind of request."""
        return SearchResponse.from_body(response.body, self.id_field) if response.status in (200, 400) else response

    @abstractmethod
    async def fetch_documents(self, window_response: SearchResponse, rows: Sequence[int]) -> list[Any] | None:
        """Return the hits at `rows` as the original request would have returned them, or None on failure."""


class SinglePhaseFetch(WindowFetch):
    """Fetches the documents of the whole window in one request. Supports any search."""

    def __init__(self, search: SearchQuery, count: int, id_field: str | None) -> None:
        self.id_field = id_field
        self.search = search.with_window(count)
        self._added_field = None
        self._added_keys: list[str] = []
        if id_field and not _is_field_requested(search, id_field):
            self._added_field = id_field
            self.search.body["fields"] = [*ensure_list(search.body.get("fields")), id_field]
        if (paths := search.parameters.get("filter_path")) and not paths.startswith("-"):
            required_keys = ("_score", "fields" if id_field else "_id")
            self._added_keys = [key for key in required_keys if not _matches_path(paths, f"hits.hits.{key}")]
            self.search.parameters["filter_path"] = ",".join([paths, *(f"hits.hits.{key}" for key in self._added_keys)])

    async def fetch_documents(self, window_response: SearchResponse, rows: Sequence[int]) -> list[Any] | None:
        window = window_response.documents
        if not self._added_keys and not self._added_field:
            return [window[row] for row in rows]
        documents = [remove_hit_keys(window[row], self._added_keys, self._added_field) for row in rows]
        return documents if any(documents) or not self._added_keys else None


class TwoPhaseFetch(WindowFetch):
    """Fetches the window's ids from doc values, with totals and aggregations, and then the page's documents."""

    def __init__(
        self, search: SearchQuery, count: int, id_field: str | None, capabilities: IndexCapabilities, send: Send
    ) -> None:
        assert capabilities.id_column is not None
        self.id_field = capabilities.id_column
        self.search = search.without_options(DOCUMENT_OPTIONS).with_window(count)
        self.search.body.update(build_id_only_options(capabilities.id_column))
        self._original, self._configured_id_field = search, id_field
        self._capabilities, self._send = capabilities, send

    @staticmethod
    def supports_query(search: SearchQuery) -> bool:
        if not {*search.body, *search.parameters} <= TWO_PHASE_OPTIONS or not URL_ONLY_OPTIONS.isdisjoint(search.body):
            return False
        return not SINGLE_PHASE_QUERIES.search(repr([search.body.get("query"), search.body.get("post_filter")]))

    def has_deferred_options(self) -> bool:
        return not DOCUMENT_OPTIONS.isdisjoint([*self._original.body, *self._original.parameters])

    def parse_response(self, response: HttpResponse) -> SearchResponse | HttpResponse | None:
        return None if CIRCUIT_BREAKER_ERROR in response.body else super().parse_response(response)

    async def fetch_documents(self, window_response: SearchResponse, rows: Sequence[int]) -> list[Any] | None:
        if not (items := [window_response.hits.items[row] for row in rows]):
            return []
        if len(set(items)) < len(items) or NO_ID in items:  # The ids do not identify the documents.
            return None
        if self._capabilities.supports_mget and self._is_source_only():
            if documents := await self._fetch_by_mget(items, [window_response.hits.scores[row] for row in rows]):
                return documents
            self._capabilities.supports_mget = False
        return await self._fetch_by_search(items)

    def _is_source_only(self) -> bool:
        body, parameters = self._original.body, self._original.parameters
        return SEARCH_ONLY_OPTIONS.isdisjoint([*body, *parameters]) and "'_name':" not in repr(body)

    async def _fetch_by_mget(self, items: list[str], scores: list[float | None]) -> list[Any] | None:
        """`_mget` costs the engine about 75% of the cheapest search."""
        original = self._original
        parameters = {name: value for name, value in original.parameters.items() if name in MGET_PARAMETERS}
        # In a search, URL source options override the body's. In `_mget`, the body's would take precedence.
        uses_body_source = "_source" in original.body and SOURCE_OPTIONS.isdisjoint(parameters)
        source = {"_source": original.body["_source"]} if uses_body_source else {}
        body = {"docs": [{"_id": item, **source} for item in items]}
        mget = SearchQuery(original.index, body, parameters | {"realtime": "false"})
        response = await self._send(mget.encode("_mget"))
        return convert_mget_to_hits(response.body, scores)

    def _plan_page_fetch(self, items: Sequence[str]) -> SinglePhaseFetch:
        """Return a fetch of the original search, restricted to `items`."""
        search = self._original.without_options(RESULT_OPTIONS)
        query = search.body.get("query", {"match_all": {}})
        search.body["query"] = {"bool": {"must": query, "filter": {"terms": {self.id_field: items}}}}
        if isinstance(highlight := search.body.get("highlight"), dict):  # Do not highlight the id filter's matches.
            search.body["highlight"] = {"highlight_query": query} | highlight
        return SinglePhaseFetch(search, len(items) + 1, self._configured_id_field)

    async def _fetch_by_search(self, items: list[str]) -> list[Any] | None:
        fetch = self._plan_page_fetch(items)
        response = SearchResponse.from_body((await self._send(fetch.build_request())).body, fetch.id_field)
        # Another document can have one of the ids, and the index can change between the two phases.
        if response is None or sorted(response.hits.items) != sorted(items):
            return None
        return await fetch.fetch_documents(response, list(map(response.hits.items.index, items)))


def _is_field_requested(search: SearchQuery, field: str) -> bool:
    entries = [entry for key in ("fields", "docvalue_fields") for entry in ensure_list(search.get_option(key))]
    return any(_matches_path(str(entry.get("field") if isinstance(entry, dict) else entry), field) for entry in entries)


def _matches_path(patterns: str, path: str) -> bool:
    """Return whether one of the comma-separated `patterns` matches the dotted `path` or a parent of it."""
    parts = path.split(".")
    prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    return any(fnmatchcase(prefix, pattern.strip()) for pattern in patterns.split(",") for prefix in prefixes)
