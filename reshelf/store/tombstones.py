"""Tombstones: salted digests of erased visitors' ids, by which the log rejects their old events."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import polars as pl

from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.events.schema import Event, to_micros
from reshelf.store.records import Removal

ANONYMOUS_ID_FIELDS = ("session", "anonymous_id")
# Matches anonymous events. Before a login, some trackers repeat the anonymous id as `user`.
IS_ANONYMOUS = pl.col("user").is_null() | pl.col("user").eq_missing(pl.col("anonymous_id"))
TIME_MICROS = pl.col("time").dt.epoch("us")


def hash_id(shop_id: str, value: str) -> bytes:
    return hashlib.blake2b(f"{shop_id}{value}".encode(), digest_size=16).digest()


def hash_events(shop_id: str, events: pl.DataFrame) -> list[list[bytes]]:
    """Return each event's digests for `Removal.future_events`."""
    rows = events.select(*VISITOR_FIELDS, "type", "item", TIME_MICROS).iter_rows(named=True)
    return [_hash_event(shop_id, row) for row in rows]


def tokenize_rows(rows: pl.Expr) -> pl.Expr:
    """Split each rejected row into its quoted values and its words, any of which can be an id."""
    text = rows.fill_null("").str.replace_all(r"\\[tnr]", " ")
    return pl.concat_list(text.str.split('"'), text.str.extract_all(r'[^\s",;|:=\\{}\[\]]+'))


class Tombstones:
    """Match an erased user's events, and the anonymous events of an erased session or anonymous id, up to the erasure.

    Erased events that were dated after the erasure match one by one, so that they do not block new events.
    """

    def __init__(self, shop_id: str, removals: Iterable[Removal]) -> None:
        self._shop_id = shop_id
        self._erasure_times: dict[str, dict[bytes, int]] = {field: {} for field in VISITOR_FIELDS}
        self._future_events: set[bytes] = set()
        self._last_erasure_time = -1
        for removal in sorted(removals, key=lambda removal: removal.until):
            digests = removal.users, removal.sessions, removal.anonymous_ids
            for field, keys in zip(VISITOR_FIELDS, digests, strict=True):
                self._erasure_times[field].update(dict.fromkeys(keys, removal.until))
            self._future_events.update(removal.future_events)
            self._last_erasure_time = removal.until

    def __bool__(self) -> bool:
        return self._last_erasure_time >= 0

    def is_erased(self, event: Event) -> bool:
        time = to_micros(event.time)  # type: ignore[arg-type]
        if time > self._last_erasure_time and not self._future_events:
            return False
        fields: dict[str, Any] = {name: getattr(event, name) for name in (*VISITOR_FIELDS, "type", "item")}
        fields["time"] = time
        times = [self._get_erasure_time(field, fields[field]) for field in _get_id_fields(fields)]
        until = max(times, default=-1)
        return time <= until or (until >= 0 and not self._future_events.isdisjoint(_hash_event(self._shop_id, fields)))

    def filter_events(self, events: pl.DataFrame) -> pl.DataFrame:
        """Drop erased events. The sessions and anonymous ids on an erased user's rows are added to the tombstones."""
        if not self:
            return events
        events = events.with_columns(until=self._build_erasure_time_column("user", events["user"]))
        erased = events.filter(pl.col("until") >= TIME_MICROS)
        for field in ANONYMOUS_ID_FIELDS:
            for id_, until in erased.select(field, "until").drop_nulls().unique().rows():
                latest = max(until, self._get_erasure_time(field, id_))
                self._erasure_times[field][hash_id(self._shop_id, id_)] = latest
        anonymous = events.select(*VISITOR_FIELDS).filter(IS_ANONYMOUS)
        by_id = (self._build_erasure_time_column(field, anonymous[field]) for field in ANONYMOUS_ID_FIELDS)
        events = events.with_columns(until=pl.max_horizontal("until", *map(pl.when(IS_ANONYMOUS).then, by_id)))
        events = events.filter(pl.col("until") < TIME_MICROS)
        if self._future_events:
            rows = (events["until"] >= 0).arg_true()
            hashed = zip(rows, hash_events(self._shop_id, events[rows]), strict=True)
            erased_rows = [row for row, keys in hashed if not self._future_events.isdisjoint(keys)]
            events = events.filter(~pl.int_range(pl.len()).is_in(erased_rows))
        return events.drop("until")

    def filter_rejected_rows(self, rejected: pl.DataFrame) -> pl.DataFrame:
        """Drop the rejected rows in which a token is an erased id."""
        if not self:
            return rejected
        row_tokens = tokenize_rows(pl.col("row"))
        tokens = rejected.select(row_tokens.explode().drop_nulls().unique()).to_series().to_list()
        erased_ids = [
            token for token in tokens if any(self._get_erasure_time(field, token) >= 0 for field in VISITOR_FIELDS)
        ]
        if not erased_ids:
            return rejected
        return rejected.filter(~row_tokens.list.eval(pl.element().is_in(erased_ids)).list.any())

    def _get_erasure_time(self, field: str, id_: str) -> int:
        """Return the time of the id's latest erasure in microseconds, or -1 if it was never erased."""
        return self._erasure_times[field].get(hash_id(self._shop_id, id_), -1)

    def _build_erasure_time_column(self, field: str, ids: pl.Series) -> pl.Expr:
        times = ((id_, self._get_erasure_time(field, id_)) for id_ in ids.drop_nulls().unique().to_list())
        erased = {id_: until for id_, until in times if until >= 0}
        return pl.col(field).replace_strict(erased, default=-1, return_dtype=pl.Int64) if erased else pl.lit(-1)


def _get_id_fields(event: Mapping[str, Any]) -> list[str]:
    """Return the fields by which the event can be erased."""
    is_anonymous = event["user"] in (None, event["anonymous_id"])
    return [field for field in (VISITOR_FIELDS if is_anonymous else ["user"]) if event[field] is not None]


def _hash_event(shop_id: str, event: Mapping[str, Any]) -> list[bytes]:
    """One digest for each id, because an export adds a `session` to events that lack one."""
    keys = ([field, event[field], event["time"], event["type"], event["item"]] for field in _get_id_fields(event))
    return [hash_id(shop_id, msgspec.json.encode(key, enc_hook=str.__str__).decode()) for key in keys]
