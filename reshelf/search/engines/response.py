"""Partial decoding of a search response. Everything but the hits' ids and scores stays in the engine's bytes."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Self

import msgspec
from msgspec import Raw

from reshelf.events.schema import Id, Score
from reshelf.search.engines.base import Hits

Members = dict[str, Raw]

NO_ID = ""  # the item id of a hit that has no valid id

decode_members = msgspec.json.Decoder(Members).decode
_decode_elements = msgspec.json.Decoder(list[Raw]).decode


class _MgetResponse(msgspec.Struct):
    docs: list[Members]


class _MsearchResponse(msgspec.Struct):
    responses: list[Members]


_decode_mget = msgspec.json.Decoder(_MgetResponse).decode
_decode_msearch = msgspec.json.Decoder(_MsearchResponse).decode


def decode_msearch_responses(body: bytes) -> list[Members]:
    return _decode_msearch(body).responses


def build_id_only_options(column: str) -> dict[str, Any]:
    """Return the search options that read ids from `column` and load no stored document."""
    return {"stored_fields": "_none_", "docvalue_fields": [column]}


@cache
def _get_hits_decoder(id_field: str | None) -> msgspec.json.Decoder:
    """Return a decoder of each hit's `_score`, and its `_id` or the first value of `id_field`."""
    id_member: tuple[str, Any] = ("_id", Id)
    if id_field:
        first = msgspec.defstruct("First", [("id", Id | int)], array_like=True, gc=False)
        id_member = ("fields", msgspec.defstruct("Fields", [("first", first)], rename={"first": id_field}, gc=False))
    hit = msgspec.defstruct("Hit", [id_member, ("_score", Score | None, None)], gc=False)
    return msgspec.json.Decoder(list[hit])  # type: ignore[valid-type]


def _decode_hits(encoded: bytes | Raw, id_field: str | None) -> Hits:
    hits = _get_hits_decoder(id_field).decode(encoded)
    items = [str(hit.fields.first.id) for hit in hits] if id_field else [hit._id for hit in hits]
    return Hits(items, [hit._score for hit in hits], len(items))


def _decode_hits_leniently(encoded: Raw, id_field: str | None) -> Hits:
    """Like `_decode_hits`, with `NO_ID` for each invalid hit."""
    documents = _decode_elements(encoded)
    hits = Hits([NO_ID] * len(documents), [None] * len(documents), len(documents))
    for row, document in enumerate(documents):
        with suppress(msgspec.ValidationError):
            decoded = _decode_hits(b"[%b]" % document, id_field)
            hits.items[row], hits.scores[row] = decoded.items[0], decoded.scores[0]
    return hits


class SearchResponse:
    """The response to one search. `documents` are its hits, still encoded."""

    def __init__(self, members: Members, hits_members: Members, hits: Hits) -> None:
        self._members, self._hits_members, self.hits = members, hits_members, hits

    @classmethod
    def from_body(cls, body: bytes | Members, id_field: str | None) -> Self | None:
        """Return None for an error response or a format other than JSON."""
        with suppress(msgspec.DecodeError, UnicodeError, KeyError):
            members = decode_members(body) if isinstance(body, bytes) else body
            # If field data is disallowed, only the shards with a hit fail, and the status can still be 200.
            if id_field == "_id" and bytes(decode_members(members["_shards"])["failed"]) != b"0":
                return None
            hits_members = decode_members(members["hits"])
            try:
                return cls(members, hits_members, _decode_hits(hits_members["hits"], id_field))
            except msgspec.ValidationError:
                return cls(members, hits_members, _decode_hits_leniently(hits_members["hits"], id_field))
        return None

    @property
    def total(self) -> int:
        return int(bytes(decode_members(self._hits_members["total"])["value"]))

    @property
    def documents(self) -> list[Raw]:
        return _decode_elements(self._hits_members["hits"])

    def encode_with_documents(self, documents: Iterable[Any]) -> bytes:
        return msgspec.json.encode({**self._members, "hits": {**self._hits_members, "hits": list(documents)}})


def convert_mget_to_hits(body: bytes, scores: Sequence[float | None]) -> list[dict[str, Any]] | None:
    """Convert an `_mget` response to search hits. None unless every document was found."""
    with suppress(msgspec.DecodeError, UnicodeError, KeyError, ValueError):
        hits = []
        for document, score in zip(_decode_mget(body).docs, scores, strict=True):
            # With custom routing, another document can have the same id.
            if bytes(document.pop("found")) != b"true" or "_routing" in document:
                return None
            for key in ("_version", "_seq_no", "_primary_term"):
                document.pop(key, None)
            hits.append({"_index": document["_index"], "_id": document["_id"], "_score": score, **document})
        return hits
    return None


def remove_hit_keys(document: Raw, keys: Collection[str], field: str | None) -> dict[str, Any]:
    """Return the hit without the `keys`, and the `field` of `fields`, that only Reshelf requested."""
    hit: dict[str, Any] = {key: value for key, value in decode_members(document).items() if key not in keys}
    if field and "fields" in hit:
        hit["fields"] = {name: values for name, values in decode_members(hit["fields"]).items() if name != field}
        if not hit["fields"]:
            del hit["fields"]
    return hit
