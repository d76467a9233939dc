"""The item order of recently served searches, so that any process can serve their further pages."""

import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec
import polars as pl

from reshelf.events.schema import SECOND, Event, get_current_micros, to_datetime, to_micros

# A search's list id is the prefix, a digest of the visitor and the search, a dash and a random suffix.
SEARCH_LIST_PREFIX = "search-"
LIST_TTL = 2 * 3_600 * SECOND
# At twice this count, the cache evicts all but this many of the newest lists.
RETAINED_LIST_COUNT = 25_000
EVENT_FIELDS = ("list", "time", "position", "item")


class ServedList(NamedTuple):
    list: str
    time: int
    encoded_items: bytes  # MessagePack, because the ids as objects would take ten times the memory

    @property
    def items(self) -> Sequence[str]:
        return msgspec.msgpack.decode(self.encoded_items)


def create_list_id(digest: str) -> str:
    return f"{SEARCH_LIST_PREFIX}{digest}-{secrets.token_hex(8)}"


class ServedListCache:
    """The newest served list for each digest."""

    def __init__(self) -> None:
        self.lists_by_digest: dict[str, tuple[str, int, bytes]] = {}

    def get_list(self, digest: str, time: int) -> ServedList | None:
        served = ServedList(*self.lists_by_digest[digest]) if digest in self.lists_by_digest else None
        return served if served and abs(time - served.time) <= LIST_TTL else None

    def add_list(self, list_id: str, time: int, items: Sequence[str]) -> None:
        digest = list_id.removeprefix(SEARCH_LIST_PREFIX).partition("-")[0]
        cached = self.get_list(digest, time)
        if cached and (cached.list == list_id or cached.time > time):
            return
        self.lists_by_digest.pop(digest, None)
        self.lists_by_digest[digest] = ServedList(list_id, time, msgspec.msgpack.encode(items))
        if len(self.lists_by_digest) >= 2 * RETAINED_LIST_COUNT:
            self.lists_by_digest = dict(list(self.lists_by_digest.items())[-RETAINED_LIST_COUNT:])

    def apply_events(self, events: Sequence[Event]) -> None:
        served_events = [event for event in events if event.engine_rank]
        self._add_lists(map(attrgetter(*EVENT_FIELDS), served_events))

    def apply_frame(self, events: pl.DataFrame) -> None:
        recent_events = events.filter(
            pl.col("time") >= to_datetime(get_current_micros() - LIST_TTL),
            pl.col("engine_rank").is_not_null(),
            pl.col("list").str.starts_with(SEARCH_LIST_PREFIX),
        )
        self._add_lists(recent_events.select(EVENT_FIELDS).sort("time", "list", "position").iter_rows())

    def _add_lists(self, rows: Iterable[tuple]) -> None:
        """Cache each list's items from position 1 on. Its later pages, logged without position 1, are ignored."""
        for (list_id, time), list_rows in groupby(rows, itemgetter(0, 1)):
            if not list_id or not list_id.startswith(SEARCH_LIST_PREFIX):
                continue
            if items := [item for rank, (_, _, position, item) in enumerate(list_rows, 1) if position == rank]:
                self.add_list(list_id, to_micros(time), items)
