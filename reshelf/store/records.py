"""The kinds of record in the log, and their bodies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import polars as pl

from reshelf.events.schema import Event, Item, to_frame
from reshelf.store.journal.base import JournalRow


class Segment(msgspec.Struct):
    """A Parquet file. One of kind `segment` holds events, and one of kind `bundle` holds records of other kinds."""

    name: str
    weight: int  # The replay cost, in events.
    first: int | None = None  # The offset of its first row. None for an import, whose rows all have the record's.
    oldest: int | None = None  # The time of its earliest event, in microseconds. None for a bundle.
    has_ids: bool = False


class Removal(msgspec.Struct):
    """A deletion of events from the log: an erasure (kind `forget`) or a retention expiry (kind `expire`)."""

    until: int  # It covers events up to this time, in microseconds.
    events: int = 0  # The number of deleted events.
    users: list[bytes] = []  # The three lists of ids hold `hash_id` digests.
    sessions: list[bytes] = []
    anonymous_ids: list[bytes] = []
    future_events: list[bytes] = []  # Digests of the erased events that are dated after `until`.


BODY_TYPES: dict[str, Any] = {
    "events": list[Event],
    "items": list[Item],
    "model": str,
    "segment": Segment,
    "bundle": Segment,
    "forget": Removal,
    "expire": Removal,
}
DECODERS = {kind: msgspec.msgpack.Decoder(body_type) for kind, body_type in BODY_TYPES.items()}
FILE_KINDS = ("segment", "bundle")
REMOVAL_KINDS = ("forget", "expire")


class Record(NamedTuple):
    offset: int
    kind: str
    recorded: int  # The time of the append, in microseconds.
    body: Any  # As in BODY_TYPES, except that `EventLog.read_since` yields a segment's body as a DataFrame.

    @classmethod
    def from_row(cls, row: JournalRow) -> "Record":
        return cls(row.offset, row.kind, row.recorded, DECODERS[row.kind].decode(row.body))

    def to_row(self) -> JournalRow:
        return JournalRow(self.offset, self.kind, self.recorded, msgspec.msgpack.encode(self.body))

    @property
    def first_offset(self) -> int:
        return (self.kind in FILE_KINDS and self.body.first) or self.offset


def build_tail_frame(records: Sequence[Record]) -> pl.DataFrame:
    """Return the events in the records of kind `events`, each with its `offset`."""
    batches = [record for record in records if record.kind == "events"]
    offsets = pl.Series([record.offset for record in batches for _ in record.body], dtype=pl.Int64)
    return to_frame([event for record in batches for event in record.body]).with_columns(offset=offsets)
