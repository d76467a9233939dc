"""Enforces the filters of index aliases, which the engine applies to a search's hits but not to reads by id."""

import asyncio
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec

from reshelf.errors import ForbiddenError, InputError
from reshelf.events.validation import convert_fields
from reshelf.search.engines.clients import HttpResponse
from reshelf.search.engines.query_dsl import SearchQuery, build_index_path, ensure_list
from reshelf.search.engines.remote import decode_response
from reshelf.search.engines.transport import JSON_HEADERS, Connection
from reshelf.search.proxy.filter_bypass import DocumentReference

MAX_FILTERED_DOCUMENTS = 10_000  # the engine's default `max_result_window`
MAX_FILTERED_SEARCHES = 100
MGET_SEARCH_PARAMETERS = {"_source", "_source_includes", "_source_excludes", "stored_fields", "preference", "routing"}
MGET_IGNORED_PARAMETERS = {"realtime", "refresh", "pretty", "human", "error_trace"}


class FilteredAlias(NamedTuple):
    concrete_index: str
    routing: str | None = None


class _MgetDocument(msgspec.Struct, forbid_unknown_fields=True):
    id: str | int = msgspec.field(name="_id")
    index: str | None = msgspec.field(name="_index", default=None)
    source: Any = msgspec.field(name="_source", default=None)
    stored_fields: Any = None
    routing: str | int | None = None


class _MgetBody(msgspec.Struct, forbid_unknown_fields=True):
    docs: list[_MgetDocument] = []
    ids: list[str | int] = []


class AliasFilters:
    """Nothing is cached, so a filter applies as soon as it is added to an alias."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def find_filtered(self, indices: Collection[str]) -> dict[str, FilteredAlias]:
        """Return those of `indices` that have a filter, or for which the credentials cannot rule one out."""
        names = list(dict.fromkeys(indices))
        aliases = await asyncio.gather(*map(self._fetch_alias, names))
        return {name: alias for name, alias in zip(names, aliases, strict=True) if alias}

    async def require_visible(self, references: Collection[DocumentReference]) -> None:
        """Raise `ForbiddenError` for a document that its alias does not contain, whether it is hidden or missing."""
        aliases = await self.find_filtered([reference.index_name for reference in references])
        filtered = [reference for reference in references if reference.index_name in aliases]
        _require_at_most(len(filtered), MAX_FILTERED_SEARCHES, "document references")
        for index, document_id, routing in filtered:
            # Shards can hold different documents with one id. This is the shard from which the engine gets it.
            shard = {"routing": routing or aliases[index].routing or document_id}
            if not await self._fetch_hits(SearchQuery(index, {"_source": False}, shard), [document_id]):
                raise ForbiddenError(f"document {document_id[:100]!r} is not in the filtered alias {index!r}")

    async def search_documents(
        self, body: Any, index: str | None, parameters: Mapping[str, str], aliases: Mapping[str, FilteredAlias]
    ) -> HttpResponse:
        """Serve an `_mget` with searches, so that a hidden document is reported like a missing one."""
        if unsupported := parameters.keys() - MGET_SEARCH_PARAMETERS - MGET_IGNORED_PARAMETERS:
            raise InputError(f"_mget: the URL parameter {min(unsupported)[:40]!r} is unsupported on a filtered alias")
        request = convert_fields(body, _MgetBody)
        documents = [*request.docs, *map(_MgetDocument, request.ids)]
        _require_at_most(len(documents), MAX_FILTERED_DOCUMENTS, "_mget documents")
        groups: dict[str, tuple[SearchQuery, list[int]]] = {}
        for position, document in enumerate(documents):
            search = _build_search(document, index, parameters)
            groups.setdefault(repr(search), (search, []))[1].append(position)
        _require_at_most(len(groups), MAX_FILTERED_SEARCHES, "combinations of _index, routing and fields in _mget")

        results: list[Any] = [None] * len(documents)
        for search, positions in groups.values():
            ids = [str(documents[position].id) for position in positions]
            hits = await self._fetch_hits(search, ids)
            concrete_index = aliases[search.index].concrete_index if search.index in aliases else search.index
            for position, document_id in zip(positions, ids, strict=True):
                missing = {"_index": concrete_index, "_id": document_id, "found": False}
                results[position] = hits[document_id] | {"found": True} if document_id in hits else missing
        headers = {"content-type": "application/json"} | self._connection.product_headers
        return HttpResponse(200, headers, msgspec.json.encode({"docs": results}))

    async def _fetch_alias(self, name: str) -> FilteredAlias | None:
        response = await self._connection.send_async("GET", f"{build_index_path(name)}/_alias", b"", JSON_HEADERS)
        if response.status == 403 or ":" in name or name.startswith("<"):
            # No metadata privilege, a remote cluster, or date math. Only a concrete index names itself in its hits.
            hits = await self._search(SearchQuery(name, {"size": 1, "_source": False}, {}))
            return None if hits and hits[0]["_index"] == name else FilteredAlias(hits[0]["_index"] if hits else name)
        if response.status == 404:
            return None
        for concrete_index, metadata in decode_response(response).items():
            for alias_name, alias in metadata.get("aliases", {}).items():
                if "filter" in alias and fnmatchcase(alias_name, name):
                    return FilteredAlias(concrete_index, alias.get("index_routing"))
        return None

    async def _fetch_hits(self, search: SearchQuery, ids: list[str]) -> dict[str, dict[str, Any]]:
        """Return the hits by id, without `_score`."""
        body = search.body | {"query": {"ids": {"values": ids}}, "size": len(ids)}
        hits = await self._search(SearchQuery(search.index, body, search.parameters))
        return {hit["_id"]: {key: value for key, value in hit.items() if key != "_score"} for hit in hits}

    async def _search(self, search: SearchQuery) -> list[dict[str, Any]]:
        search.parameters["allow_partial_search_results"] = "false"
        target, body = search.encode()
        return decode_response(await self._connection.send_async("POST", target, body, JSON_HEADERS))["hits"]["hits"]


def get_mget_indices(body: Mapping[str, Any] | None, index: str | None) -> list[Any]:
    """Return the index of each entry of `docs`, which is None if neither the entry nor the URL names one."""
    entries = ensure_list((body or {}).get("docs"))
    return [entry.get("_index", index) if isinstance(entry, dict) else index for entry in entries]


def _build_search(document: _MgetDocument, index: str | None, parameters: Mapping[str, str]) -> SearchQuery:
    """A document's options override the URL's, as in `_mget`."""
    if (index := document.index or index) is None:
        raise InputError("_mget: expected an index in the URL or an _index for each document")
    options = {"_source": document.source, "stored_fields": document.stored_fields}
    body = {name: value for name, value in options.items() if value is not None}
    inherited = MGET_SEARCH_PARAMETERS & parameters.keys()
    search_parameters = {name: parameters[name] for name in sorted(inherited) if not name.startswith(tuple(body))}
    if document.routing is not None:
        search_parameters["routing"] = str(document.routing)
    return SearchQuery(index, body | {"version": True, "seq_no_primary_term": True}, search_parameters)


def _require_at_most(count: int, limit: int, subject: str) -> None:
    if count > limit:
        raise InputError(f"expected at most {limit:,} {subject} on a filtered alias, got {count:,}")
