"""A search engine backed by an Elasticsearch or OpenSearch index."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec

from reshelf.api.config import SearchConfig
from reshelf.api.requests import Filters
from reshelf.errors import EngineError, InputError
from reshelf.events.categories import normalize_category_path
from reshelf.events.schema import Item, get_item_fields
from reshelf.search.engines.base import MAX_QUERY_TOKENS, Hits, SearchEngine, get_filter_values
from reshelf.search.engines.clients import HttpResponse
from reshelf.search.engines.query_dsl import build_index_path
from reshelf.search.engines.response import NO_ID, SearchResponse, build_id_only_options, decode_members
from reshelf.search.engines.transport import JSON_HEADERS, NDJSON_HEADERS, Connection

BATCH_SIZE = 2_000
BATCH_TIMEOUT_SECONDS = 120
FIELD_BOOSTS = {"title": 3, "brand": 3, "color": 3, "category": 3, "description": 1}
CATALOG_FIELDS = (*FIELD_BOOSTS, "price", "list_price", "in_stock", "group")
# An index that Reshelf created has this `_meta` in its mapping, and copies `_id` to `OWN_ID_FIELD`.
OWN_INDEX_META = {"reshelf": 1}
OWN_ID_FIELD = "item"
ID_TYPES = {"keyword", "long", "integer"}
MAX_CACHED_INDICES = 1_000
CAPABILITIES_TTL_SECONDS = 300
# To serve `_id` as field data, the engine loads every id onto its heap.
MAX_FIELDDATA_IDS = 1_000_000
LEADING_TOKENS = re.compile(rf"\W*(?:\w+\W*){{0,{MAX_QUERY_TOKENS}}}")


@dataclass
class IndexCapabilities:
    """The fast access paths that an index supports."""

    id_column: str | None  # a field that yields item ids without loading stored documents
    supports_mget: bool  # whether `_mget` finds an item by id: false with custom routing or behind an alias


class RemoteEngine(SearchEngine):
    def __init__(self, config: SearchConfig) -> None:
        self.connection = Connection(config)
        self._config = config
        self._path = build_index_path(config.indices[0])
        self._fields = {name: name for name in CATALOG_FIELDS} | config.fields
        self._capabilities: dict[str, IndexCapabilities] = {}
        self._cache_expiry = 0.0

    @property
    def cached_capabilities(self) -> dict[str, IndexCapabilities]:
        """Capabilities by index name. The cache expires, because an index can grow and an alias can be repointed."""
        if time.monotonic() > self._cache_expiry:
            self._capabilities, self._cache_expiry = {}, time.monotonic() + CAPABILITIES_TTL_SECONDS
        return self._capabilities

    def search(self, text: str, filters: Filters, count: int) -> Hits:
        query = {"bool": {"must": self._build_text_query(text), "filter": list(self._iter_filter_clauses(filters))}}
        body: dict[str, Any] = {"query": query, "size": count, "track_total_hits": True}
        field = self._config.id_field
        attempts = [(field, {"_source": False} | ({"fields": [field]} if field else {}))]
        if column := self.get_capabilities(self._config.indices[0]).id_column:
            attempts.insert(0, (column, build_id_only_options(column)))
        for id_field, options in attempts:
            response = self.connection.send("POST", f"{self._path}/_search", msgspec.json.encode(body | options))
            if (parsed := SearchResponse.from_body(response.body, id_field)) and NO_ID not in parsed.hits.items:
                return parsed.hits._replace(total=parsed.total)
        decode_response(response)
        raise EngineError(f"search.id_field: a document in the index has no valid {field or '_id'!r}")

    def get_capabilities(self, index: str) -> IndexCapabilities:
        if index not in (cache := self.cached_capabilities):
            path, field = build_index_path(index), self._config.id_field
            endpoint = f"_field_caps?fields={quote(field)},{quote(field)}.keyword" if field else "_mapping"
            response = self.connection.send("GET", f"{path}/{endpoint}")
            if response.status == 404 or response.status >= 500 or len(cache) >= MAX_CACHED_INDICES:
                return IndexCapabilities(None, False)
            column = _parse_id_column(response.body, field) if response.status == 200 else None
            # `_mget` ignores an alias's filter, so it is used only on a concrete index.
            supports_mget = not field and response.status == 200 and _is_concrete_index(response.body, index)
            if not column and not field and self._supports_id_fielddata(path):
                column = "_id"
            cache[index] = IndexCapabilities(column, supports_mget)
        return cache[index]

    def index_items(self, items: Sequence[Item], *, force: bool = False) -> None:
        """Replace each item's document, creating the index if needed. Only `force` writes to a foreign index."""
        if self.connection.send("HEAD", self._path).status == 404:
            self._request_json("PUT", self._path, self._build_mappings(), BATCH_TIMEOUT_SECONDS)
        elif not force and not _is_own_index(decode_response(self.connection.send("GET", f"{self._path}/_mapping"))):
            raise InputError(
                f"index {self._config.indices[0]!r} was not created by Reshelf, and indexing would replace its "
                "documents: use --read to fill the catalog from it, another --search-index, or --force to overwrite"
            )
        for start in range(0, len(items), BATCH_SIZE):
            lines = [line for item in items[start : start + BATCH_SIZE] for line in self._build_bulk_lines(item)]
            target = f"{self._path}/_bulk?filter_path=items.*.error,items.*._id"
            body = msgspec.json.Encoder().encode_lines(lines)
            response = self._request_json("POST", target, body, BATCH_TIMEOUT_SECONDS)
            for result in (result for entry in response["items"] for result in entry.values() if "error" in result):
                raise EngineError(f"the search engine rejected item {result['_id']}: {_get_error_reason(result)}")
        self._request_json("POST", f"{self._path}/_refresh", b"", BATCH_TIMEOUT_SECONDS)

    def iter_item_batches(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the index's documents as item fields, in batches of `BATCH_SIZE`."""
        id_field = self._config.id_field
        source_fields = [*self._fields.values(), *filter(None, [id_field])]
        search_body = {"size": BATCH_SIZE, "sort": ["_doc"], "_source": source_fields}
        page = self._request_json("POST", f"{self._path}/_search?scroll=5m", search_body, BATCH_TIMEOUT_SECONDS)
        while hits := page["hits"]["hits"]:
            if page["_shards"]["failed"]:
                raise EngineError("the search engine could not read all of the index's shards")
            yield [self._convert_hit_to_item(hit) for hit in hits]
            scroll_body = {"scroll": "5m", "scroll_id": page["_scroll_id"]}
            page = self._request_json("POST", "/_search/scroll", scroll_body, BATCH_TIMEOUT_SECONDS)
        self.connection.send("DELETE", "/_search/scroll", msgspec.json.encode({"scroll_id": page.get("_scroll_id")}))

    def close(self) -> None:
        self.connection.close()

    def _supports_id_fielddata(self, path: str) -> bool:
        """Return whether the index is small and the engine serves `_id` as field data. Elasticsearch 8+ does not."""

        def send_search(body: dict[str, Any]) -> bytes:
            return self.connection.send("POST", f"{path}/_search", msgspec.json.encode(body)).body

        count_response = SearchResponse.from_body(send_search({"size": 0, "track_total_hits": MAX_FIELDDATA_IDS}), None)
        if count_response is None or count_response.total >= MAX_FIELDDATA_IDS:
            return False
        probe_response = SearchResponse.from_body(send_search({"size": 1, **build_id_only_options("_id")}), "_id")
        return probe_response is not None and NO_ID not in probe_response.hits.items

    def _build_text_query(self, text: str) -> dict[str, Any]:
        if not text.strip():
            return {"match_all": {}}
        tokens = LEADING_TOKENS.match(text)[0]  # type: ignore[index]
        fields = [f"{field}^{FIELD_BOOSTS.get(name, 1)}" for name, field in self._fields.items() if _is_text(name)]
        return {"multi_match": {"query": tokens, "fields": fields, "type": "cross_fields", "lenient": True}}

    def _iter_filter_clauses(self, filters: Filters) -> Iterator[dict[str, Any]]:
        fields = self._fields
        for field, values in get_filter_values(filters).items():
            subcategories = [("prefix", f"{value}/") for value in values if field == "category"]
            yield _build_keyword_filter(fields[field], [*(("term", value) for value in values), *subcategories])
        for bound, price in {"gte": filters.min_price, "lte": filters.max_price}.items():
            if price is not None:
                yield {"range": {fields["price"]: {bound: price}}}

    def _build_mappings(self) -> dict[str, Any]:
        text = {"type": "text", "analyzer": self._config.language}
        keyword_text = text | {"fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
        field_types: dict[str, Any] = {"description": text, "in_stock": {"type": "boolean"}}
        field_types |= {"group": {"type": "keyword"}, "price": {"type": "double"}, "list_price": {"type": "double"}}
        properties = {field: field_types.get(name, keyword_text) for name, field in self._fields.items()}
        properties[self._config.id_field or OWN_ID_FIELD] = {"type": "keyword"}
        return {"mappings": {"_meta": OWN_INDEX_META, "date_detection": False, "properties": properties}}

    def _build_bulk_lines(self, item: Item) -> list[dict[str, Any]]:
        if item.deleted:
            return [{"delete": {"_id": item.item}}]
        values = get_item_fields(item) | ({"category": normalize_category_path(item.category)} if item.category else {})
        names = self._fields | {"item": self._config.id_field or OWN_ID_FIELD}
        document = {names.get(name, name): value for name, value in values.items() if name not in ("time", "deleted")}
        return [{"index": {"_id": item.item}}, document]

    def _convert_hit_to_item(self, hit: Mapping[str, Any]) -> dict[str, Any]:
        source, id_field = hit.get("_source"), self._config.id_field
        values = {name: _get_field_value(source, field) for name, field in self._fields.items()}
        item = {name: str(value) if _is_text(name) else value for name, value in values.items() if value is not None}
        return item | {"item": _get_field_value(source, id_field) if id_field else hit["_id"]}

    def _request_json(self, method: str, target: str, body: Any, timeout: float = 0) -> Any:
        """Return the decoded response, or raise `EngineError`. A `body` of bytes is sent as NDJSON."""
        body, headers = (body, NDJSON_HEADERS) if isinstance(body, bytes) else (msgspec.json.encode(body), JSON_HEADERS)
        return decode_response(self.connection.send(method, target, body, headers, timeout))


def decode_response(response: HttpResponse) -> Any:
    """Return the body as a JSON object. Raises `EngineError` for an error status or any other body."""
    decoded = None
    with suppress(msgspec.DecodeError):
        decoded = msgspec.json.decode(response.body)
    if response.status >= 300 or not isinstance(decoded, dict):
        raise EngineError(f"the search engine returned status {response.status}: {_get_error_reason(decoded)}")
    return decoded


def _is_text(name: str) -> bool:
    return name in FIELD_BOOSTS or name not in CATALOG_FIELDS


def _is_own_index(mappings: Mapping[str, Any]) -> bool:
    """Return whether Reshelf created every index in a `_mapping` response. An alias can cover several."""
    metadata = [index.get("mappings", {}).get("_meta", {}) for index in mappings.values()]
    return bool(metadata) and all(OWN_INDEX_META.items() <= entry.items() for entry in metadata)


def _is_concrete_index(mapping_response: bytes, index: str) -> bool:
    with suppress(msgspec.DecodeError):
        return decode_members(mapping_response).keys() <= {index}
    return False


def _parse_id_column(body: bytes, id_field: str | None) -> str | None:
    """Read `IndexCapabilities.id_column` from a `_field_caps` response, or from `_mapping` if `id_field` is None."""
    with suppress(msgspec.DecodeError, AttributeError, KeyError):
        decoded = msgspec.json.decode(body)
        if id_field is None:
            return OWN_ID_FIELD if _is_own_index(decoded) else None
        for field in (id_field, f"{id_field}.keyword"):
            types = decoded["fields"][field]
            if all(name in ID_TYPES and capabilities["aggregatable"] for name, capabilities in types.items()):
                return field
    return None


def _get_field_value(document: Any, path: str) -> Any:
    """Return the value at a dotted `path`, or the first value of a list. None if it is missing."""
    if isinstance(document, list):
        return _get_field_value(document[0], path) if document else None
    if not path:
        return document
    if not isinstance(document, dict):
        return None
    name, _, rest = (path, "", "") if path in document else path.partition(".")
    return _get_field_value(document.get(name), rest)


def _build_keyword_filter(field: str, conditions: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Match any (query type, value) of `conditions` on the `keyword` subfield, or on `field` if it has none."""

    def build_clauses(name: str) -> list[dict[str, Any]]:
        return [{query_type: {name: {"value": value, "case_insensitive": True}}} for query_type, value in conditions]

    without_subfield = {"bool": {"should": build_clauses(field), "must_not": {"exists": {"field": f"{field}.keyword"}}}}
    return {"bool": {"should": [*build_clauses(f"{field}.keyword"), without_subfield]}}


def _get_error_reason(decoded: Any) -> str:
    error = decoded.get("error") if isinstance(decoded, dict) else None
    reason = error.get("reason") if isinstance(error, dict) else error
    return " ".join(str(reason or "not an Elasticsearch or OpenSearch response").split())[:300]
