"""The maps from external ids to indices, and the encoding of events with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.core.id_map import IdMap
from reshelf.core.jit import Records
from reshelf.core.packed_id_map import ANONYMOUS_PREFIX, PackedIdMap
from reshelf.events.schema import TYPE_CODES, Event, get_current_micros, to_micros
from reshelf.state.updates import ENCODED_EVENT_DTYPE

# Item indices below this belong to no item. A request assigns them temporarily to the unknown items that it names.
RESERVED_ITEM_COUNT = 256


def normalize_query(text: str | None) -> str | None:
    """Return `text` case-folded and with single spaces, or None if it is blank."""
    return " ".join(text.casefold().split()) or None if text else None


class IdMaps(NamedTuple):
    items: IdMap
    users: PackedIdMap  # and anonymous ids, under ANONYMOUS_PREFIX
    sessions: PackedIdMap
    queries: IdMap

    @classmethod
    def create_empty(cls) -> "IdMaps":
        return cls(IdMap(RESERVED_ITEM_COUNT), PackedIdMap(), PackedIdMap(), IdMap())

    @property
    def sizes(self) -> tuple[int, ...]:
        return len(self.items), len(self.users), len(self.sessions), len(self.queries)

    def encode_events(self, events: Sequence[Event]) -> Records:
        """Return ENCODED_EVENT_DTYPE records, after adding the events' new ids to the maps."""
        rows = [
            (
                to_micros(event.time),  # type: ignore[arg-type]
                TYPE_CODES[event.type],
                self.items.get_or_insert(event.item),
                self.users.get_or_insert(event.user),
                session := self.sessions.get_or_insert(event.session),
                session,
                self.users.get_or_insert(event.anonymous_id, ANONYMOUS_PREFIX),
                self.queries.get_or_insert(normalize_query(event.query)),
                event.position or 0,
                event.price,
                event.list_price,
                event.user is not None and event.user == event.anonymous_id,
            )
            for event in events
        ]
        encoded = np.array(rows, ENCODED_EVENT_DTYPE)
        return _clamp_times(encoded) if rows and max(row[0] for row in rows) > get_current_micros() else encoded

    def encode_frame(self, events: pl.DataFrame) -> Records:
        """Like `encode_events`, for a frame."""
        encoded = np.empty(len(events), ENCODED_EVENT_DTYPE)
        encoded["time"], encoded["type"] = events["time"].dt.epoch("us"), events["type"].to_physical()
        encoded["item"] = self.items.encode_column(events["item"])
        encoded["user"] = self.users.encode_column(events["user"])
        encoded["session"] = encoded["session_id"] = self.sessions.encode_column(events["session"])
        encoded["anonymous_id"] = self.users.encode_column(events["anonymous_id"], ANONYMOUS_PREFIX)
        encoded["is_guest"] = False
        if events["anonymous_id"].count():
            is_guest = events["user"].cast(pl.String) == events["anonymous_id"].cast(pl.String)
            encoded["is_guest"] = is_guest.fill_null(False)
        raw_queries = IdMap()
        raw_indices = raw_queries.encode_column(events["query"])
        query_indices = np.array([self.queries.get_or_insert(normalize_query(text)) for text in raw_queries.ids])
        encoded["query"] = query_indices[raw_indices]
        encoded["position"] = events["position"].fill_null(0)
        encoded["price"], encoded["list_price"] = events["price"].to_numpy(), events["list_price"].to_numpy()
        return _clamp_times(encoded)


def _clamp_times(events: Records) -> Records:
    """Clamp future times to the present, in place and keeping their order, so that they advance no clock."""
    times, now = events["time"], get_current_micros()
    is_future = times > now
    times[is_future] = now + np.unique(times[is_future], return_inverse=True)[1]
    return events
