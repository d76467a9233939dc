"""Extracts the page range, sort order and query text from a search in Elasticsearch's query DSL."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlencode

import msgspec

from reshelf.events.schema import MAX_QUERY_LENGTH

DEFAULT_SIZE = 10
SCORE_SORTS = ("_score", "_score:desc", {"_score": "desc"}, {"_score": {"order": "desc"}})
CURSOR_OPTIONS = ("scroll", "search_after", "slice")
# The options that determine which documents match, and in what order.
MATCH_OPTIONS = ("query", "post_filter", "min_score", "collapse", "rescore", "knn", "retriever", "q", "df", "routing")

# `TEXT_QUERIES` have their text under one of `TEXT_KEYS`, and `FIELD_QUERIES` under a field name.
TEXT_QUERIES = {"multi_match", "combined_fields", "query_string", "simple_query_string", "semantic", "sparse_vector"}
FIELD_QUERIES = {"match", "match_phrase", "match_phrase_prefix", "match_bool_prefix", "fuzzy", "prefix", "neural"}
TEXT_KEYS = ("query", "value", "query_text", "model_text")
# Text in these clauses comes from the shop, not from the visitor's query.
NON_QUERY_CLAUSES = {"filter", "must_not", "negative", "functions", "script", "inner_hits"}


class EncodedRequest(NamedTuple):
    """A POST request to the engine. `target` is a URL-encoded path with its query string."""

    target: str
    body: bytes


@dataclass
class SearchQuery:
    """A `_search` request. URL `parameters` override keys of `body`, as in the engine."""

    index: str
    body: dict[str, Any]
    parameters: dict[str, str]

    def get_option(self, name: str, default: Any = None) -> Any:
        return self.parameters.get(name, self.body.get(name, default))

    def get_page_range(self) -> range | None:
        """Return the offsets of the requested hits, or None if the search must not be reranked."""
        start, size = str(self.get_option("from", 0)), str(self.get_option("size", DEFAULT_SIZE))
        if not all(number.isascii() and number.isdigit() and len(number) < 7 for number in (start, size)):
            return None
        if (
            any(self.get_option(name) is not None for name in CURSOR_OPTIONS)
            or self._has_custom_sort()
            or self._has_knn_without_k()
        ):
            return None
        return range(int(start), int(start) + int(size)) or None

    def get_query_text(self) -> str | None:
        clauses = [self.body.get(key) for key in ("query", "retriever", "knn")]
        text = self.parameters.get("q") or next(_iter_query_texts(clauses), None)
        return text[:MAX_QUERY_LENGTH] if text else None

    def get_pagination_key(self) -> list[Any]:
        """Return a value that is equal for every page of one search."""
        return [self.index, *map(self.get_option, MATCH_OPTIONS)]

    def with_window(self, count: int) -> Self:
        """Return a copy that requests the first `count` hits."""
        parameters = {name: value for name, value in self.parameters.items() if name not in ("from", "size")}
        return type(self)(self.index, self.body | {"from": 0, "size": count}, parameters)

    def without_options(self, names: Collection[str]) -> Self:
        body = {name: value for name, value in self.body.items() if name not in names}
        parameters = {name: value for name, value in self.parameters.items() if name not in names}
        return type(self)(self.index, body, parameters)

    def encode(self, action: str = "_search") -> EncodedRequest:
        target = build_target(f"{build_index_path(self.index)}/{action}", self.parameters)
        return EncodedRequest(target, msgspec.json.encode(self.body))

    def _has_custom_sort(self) -> bool:
        sorts = (source["sort"] for source in (self.body, self.parameters) if source.get("sort"))
        return any(key not in SCORE_SORTS for sort in sorts for key in ensure_list(sort))

    def _has_knn_without_k(self) -> bool:
        """A kNN search without `k` finds `size` neighbors, so requesting a window would change its total."""
        return any(isinstance(knn, dict) and "k" not in knn for knn in ensure_list(self.body.get("knn")))


@lru_cache
def build_index_path(index: str) -> str:
    """Return the URL path of an index, or of a comma-separated list of them."""
    return "/" + quote(index, safe=",")


def build_target(path: str, parameters: Mapping[str, str]) -> str:
    return f"{path}?{urlencode(parameters)}" if parameters else path


def ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _iter_query_texts(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _iter_query_texts(child)
    elif isinstance(node, dict):
        # Required clauses take precedence over `should` clauses, which only raise the score.
        for key, value in sorted(node.items(), key=lambda entry: entry[0] == "should"):
            if key in TEXT_QUERIES or key == "text_embedding":
                yield from _iter_clause_texts(value)
            elif key in FIELD_QUERIES and isinstance(value, dict):
                for clause in value.values():
                    yield from _iter_clause_texts(clause)
            elif key not in NON_QUERY_CLAUSES:
                yield from _iter_query_texts(value)


def _iter_clause_texts(query: Any) -> Iterator[str]:
    texts = map(query.get, TEXT_KEYS) if isinstance(query, dict) else [query]
    return (text for text in texts if isinstance(text, str) and text.strip())
