"""Restricts the proxy to the configured indices, in every part of a request that can name an index."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from reshelf.errors import ForbiddenError, InputError
from reshelf.search.engines.query_dsl import ensure_list

# These clauses contain a query that cannot be inspected, or refer to indices without naming them.
OPAQUE_CLAUSES = {"wrapper": "query", "collate": "query", "pit": "id", "search_pipeline": "request_processors"}
FORBIDDEN_PARAMETERS = ("source", "index")
# Each key names an index, rather than a document field, if it has one of these sibling keys.
REFERENCE_KEYS = {"_index": ("_id", "doc"), "index": ("id", "path"), "target_index": ("target_field",)}
COULD_NAME_INDEX = re.compile(rb"index|wrapper|collate|pit|pipeline|[\\\x00]")


class IndexAllowlist:
    def __init__(self, indices: Collection[str]) -> None:
        self._indices = frozenset(indices)

    def check_index(self, names: Any) -> None:
        """Check an index name, a comma-separated string or a list. A wildcard must be configured verbatim."""
        for name in (part for entry in ensure_list(names) or [""] for part in str(entry).split(",")):
            if name not in self._indices:
                raise ForbiddenError(f"index {name[:100]!r} is not allowed: it is not listed in search.index")

    def check_parameters(self, parameters: Mapping[str, str]) -> None:
        for name in FORBIDDEN_PARAMETERS:
            if name in parameters:
                raise ForbiddenError(f"the URL parameter {name!r} is not allowed")

    def parse_body(self, body: bytes) -> dict[str, Any] | None:
        """Check the body. None if it is malformed and cannot name an index: the engine reports that error."""
        try:
            decoded = msgspec.json.decode(body, type=dict) if body.strip() else {}
        except (msgspec.DecodeError, UnicodeError) as error:
            if COULD_NAME_INDEX.search(body):
                raise InputError(f"the body is not a JSON object: {error}") from None
            return None
        if COULD_NAME_INDEX.search(body):
            self._check_node(decoded)
        return decoded

    def _check_node(self, node: Any) -> None:
        if isinstance(node, list):
            for child in node:
                self._check_node(child)
        elif isinstance(node, dict):
            for key, value in node.items():
                if key in OPAQUE_CLAUSES and isinstance(value, dict) and OPAQUE_CLAUSES[key] in value:
                    raise ForbiddenError(f"{key!r} is not allowed, because it could read any index")
                if key == "indexed_shape" and isinstance(value, dict):
                    self.check_index(value.get("index", "shapes"))
                if any(sibling in node for sibling in REFERENCE_KEYS.get(key, ())) and not isinstance(value, dict):
                    self.check_index(value)
                self._check_node(value)
