"""Erasure of visitors from the log, the snapshots and the rejected rows."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import msgspec
import polars as pl

from reshelf.errors import InputError, StoreError
from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.events.schema import Id, get_current_micros
from reshelf.events.validation import convert_fields
from reshelf.store.compaction import remove_events
from reshelf.store.event_log import EventLog
from reshelf.store.records import Removal
from reshelf.store.rejected_rows import REJECTED_DIRECTORY, remove_mentions
from reshelf.store.tombstones import IS_ANONYMOUS, TIME_MICROS, hash_events, hash_id

__all__ = ["REJECTED_DIRECTORY", "erase_visitors"]


class VisitorIds(msgspec.Struct):
    users: list[str]
    sessions: list[str]
    anonymous_ids: list[str]

    def build_predicate(self) -> pl.Expr:
        """Match the users' events, and the anonymous events of the sessions and anonymous ids."""
        has_matching_id = pl.col("session").is_in(self.sessions) | pl.col("anonymous_id").is_in(self.anonymous_ids)
        return pl.col("user").is_in(self.users) | (IS_ANONYMOUS & has_matching_id)


def erase_visitors(
    log: EventLog, users: Sequence[str], sessions: Sequence[str] = (), anonymous_ids: Sequence[str] = ()
) -> int:
    """Erase the visitors' events, including the anonymous events linked to them, and return their count.

    Safe to repeat after an interruption.
    """
    requested = VisitorIds(*map(_parse_ids, VISITOR_FIELDS, (users, sessions, anonymous_ids)))
    with log.lock_manifest():
        ids = _add_linked_ids(log, requested)
        with suppress(StoreError):  # The second call reports it, after the log has been erased.
            _remove_rejected_rows(log, ids)
        erased_count = _erase_events(log, ids)
        # Old events may have been appended while the segments were rewritten. The tombstones reject any further ones.
        if any(map(log.get_manifest().tombstones.is_erased, log.read_tail_events())):
            late_ids = _add_linked_ids(log, requested)
            ids.sessions = [*{*ids.sessions, *late_ids.sessions}]
            ids.anonymous_ids = [*{*ids.anonymous_ids, *late_ids.anonymous_ids}]
            erased_count += _erase_events(log, ids)
        log.journal.purge_deleted_rows()
        _remove_rejected_rows(log, ids)
    return erased_count


def _parse_ids(field: str, values: Sequence[str]) -> list[str]:
    if isinstance(values, str):
        raise InputError(f"{field}s: expected a list of ids, got a string")
    struct_type = msgspec.defstruct("VisitorId", [(field, Id)])
    return [getattr(convert_fields({field: value}, struct_type), field) for value in values]


def _add_linked_ids(log: EventLog, requested: VisitorIds) -> VisitorIds:
    """Add the users' sessions and anonymous ids, and the anonymous sessions of all the anonymous ids."""
    events = log.scan_events().select(*VISITOR_FIELDS)

    def find_ids(field: str, predicate: pl.Expr) -> set[str]:
        return set(events.filter(predicate).select(pl.col(field).drop_nulls().unique()).collect()[field])

    user_sessions = find_ids("session", pl.col("user").is_in(requested.users))
    is_user_event = VisitorIds(requested.users, [*user_sessions], []).build_predicate()
    anonymous_ids = [*{*requested.anonymous_ids, *find_ids("anonymous_id", is_user_event)}]
    device_sessions = find_ids("session", IS_ANONYMOUS & pl.col("anonymous_id").is_in(anonymous_ids))
    # A session in which another user has logged in belongs to that user.
    device_sessions -= find_ids("session", ~IS_ANONYMOUS & pl.col("session").is_in([*device_sessions]))
    return VisitorIds(requested.users, [*{*requested.sessions, *user_sessions, *device_sessions}], anonymous_ids)


def _erase_events(log: EventLog, ids: VisitorIds) -> int:
    until, predicate = get_current_micros(), ids.build_predicate()
    log.flush_tail()
    future_events = log.scan_events().filter(predicate, until < TIME_MICROS).collect()
    removal = Removal(
        until,
        users=[hash_id(log.shop_id, user) for user in ids.users],
        sessions=[hash_id(log.shop_id, session) for session in ids.sessions],
        anonymous_ids=[hash_id(log.shop_id, anonymous_id) for anonymous_id in ids.anonymous_ids],
        future_events=[*set(chain.from_iterable(hash_events(log.shop_id, future_events)))],
    )
    remove_events(log, log.get_manifest().get_records("segment"), predicate, "forget", removal)
    return removal.events


def _remove_rejected_rows(log: EventLog, ids: VisitorIds) -> None:
    remove_mentions(log, [*ids.users, *ids.sessions, *ids.anonymous_ids])
