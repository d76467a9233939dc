"""Finds the parts of a search that the engine evaluates without an alias's filter."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from reshelf.search.engines.query_dsl import ensure_list

# A body without a match contains none of the keys below. A backslash may be part of an escaped key.
COULD_BYPASS_FILTER = re.compile(
    rb"suggest|profile|explain|runtime_|derived|min_doc_count|background_|child|parent|more_like|index|[\\\x00]"
)
# `suggest`, `profile` and `explain` return terms of the whole index. A runtime field can shadow a field of the filter.
UNFILTERED_OPTIONS = ("suggest", "suggest_field", "profile", "explain", "runtime_mappings", "derived")
TERMS_AGGREGATIONS = ("terms", "multi_terms", "significant_terms", "significant_text")
# By clause: a key that distinguishes it from a field or aggregation of the same name.
UNFILTERED_CLAUSES = {
    "has_child": "type",
    "has_parent": "parent_type",
    "children": "type",
    "parent": "type",
    "significant_terms": "background_filter",
    "significant_text": "background_filter",
}


class DocumentReference(NamedTuple):
    """A document that a query reads by id."""

    index_name: str
    id: str
    routing: str | None


def find_bypasses(
    body: Mapping[str, Any] | None, parameters: Mapping[str, str], searched_indices: list[str]
) -> tuple[str | None, set[DocumentReference]]:
    """Return an unfiltered feature of the search, if any, and the documents that it reads by id."""
    if body is None:  # The engine's parser is more lenient: it accepts comments, for example.
        return "a body that is not a JSON object", set()
    return _find_unfiltered_feature(body, parameters), set(_iter_document_references(body, searched_indices))


def _find_unfiltered_feature(body: Mapping[str, Any], parameters: Mapping[str, str]) -> str | None:
    """Return the name of a feature that can read any document of the searched index, or None."""
    for name in UNFILTERED_OPTIONS:
        if _is_enabled(body.get(name)) or _is_enabled(parameters.get(name)):
            return name
    for key, clause in _iter_clauses(body):
        if key in UNFILTERED_CLAUSES and UNFILTERED_CLAUSES[key] in clause:
            return f"{key}.{UNFILTERED_CLAUSES[key]}"
        if key in TERMS_AGGREGATIONS and _has_empty_buckets(clause):
            return f"{key}.min_doc_count below 1"
        if key in ("inner_hits", "top_hits") and _is_enabled(clause.get("explain")):
            return f"{key}.explain"
    return None


def _iter_document_references(body: Mapping[str, Any], searched_indices: list[str]) -> Iterator[DocumentReference]:
    """Yield the documents of terms lookups, indexed shapes, `percolate` and `more_like_this`."""
    for key, clause in _iter_clauses(body):
        index = clause.get("index", "shapes" if key == "indexed_shape" else None)
        if "id" in clause and isinstance(index, str | int):
            yield DocumentReference(str(index), str(clause["id"]), _get_routing(clause))
        if key == "more_like_this":
            entries = [*ensure_list(clause.get("like")), *ensure_list(clause.get("unlike"))]
            for entry in entries:
                if isinstance(entry, dict) and "_id" in entry:
                    for index in [entry["_index"]] if entry.get("_index") else searched_indices:
                        yield DocumentReference(str(index), str(entry["_id"]), _get_routing(entry))


def _get_routing(reference: Mapping[str, Any]) -> str | None:
    return None if reference.get("routing") is None else str(reference["routing"])


def _iter_clauses(node: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield every JSON object with the key that holds it."""
    if isinstance(node, dict):
        yield key, node
        for child_key, child in node.items():
            yield from _iter_clauses(child, child_key)
    elif isinstance(node, list):
        for child in node:
            yield from _iter_clauses(child, key)


def _is_enabled(option: Any) -> bool:
    return option not in (None, False, "false", {})


def _has_empty_buckets(aggregation: Mapping[str, Any]) -> bool:
    # The engine also accepts strings, and truncates fractions.
    with suppress(TypeError, ValueError, OverflowError):
        return not float(aggregation.get("min_doc_count", 1)) >= 1
    return True
