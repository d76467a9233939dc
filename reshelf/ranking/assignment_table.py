"""The experiment arms that the log implies for users, devices (anonymous ids) and sessions.

An arm is *logged* if a served list has it, and *provisional* if it follows from a hash. A logged arm takes precedence.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.events.schema import Event
from reshelf.store.event_log import EventLog
from reshelf.store.records import Removal
from reshelf.store.tombstones import IS_ANONYMOUS, hash_id

MAX_SERVED_SESSIONS = 100_000

Exposure = tuple[str | None, str | None, str | None, str | None]  # user, session, anonymous id, arm


class VisitorKeys(NamedTuple):
    """The hashed ids, as in a `Removal`. `user` is None for an anonymous visitor."""

    user: bytes | None
    session: bytes | None
    device: bytes | None


class SessionArm(NamedTuple):
    arm: str
    user: bytes | None
    device: bytes | None

    def is_valid_for(self, keys: VisitorKeys) -> bool:
        """Two users share a session only on one device. Elsewhere, session ids may be unique only for each user."""
        is_same_device = keys.device is not None and keys.device == self.device
        return is_same_device or self.user is None or keys.user in (None, self.user)


class AssignmentTable:
    """The arms by user, device and session. Recording an event is idempotent."""

    def __init__(self, arms: Collection[str], hash_to_arm: Callable[[str], str], log: EventLog, offset: int) -> None:
        """Scan the whole log, which has reached at least `offset`."""
        self.scan_offset = self.offset = offset
        self._arms, self._hash_to_arm, self._log = arms, hash_to_arm, log
        self._logged_users: dict[bytes | None, str] = {}
        self._logged_devices: dict[bytes | None, str] = {}
        self._logged_sessions: dict[bytes | None, SessionArm] = {}
        self._provisional_users: dict[bytes | None, str | None] = {}  # None means the hash of the user id
        self._provisional_sessions: dict[bytes | None, SessionArm] = {}
        self._anonymous_devices: set[bytes | None] = set()  # with a logged arm that passes to the next user to log in
        self._anonymous_session_ids: dict[bytes | None, str] = {}  # with a logged arm and no login yet
        # An LRU cache of the sessions that this process has served, which covers those not yet in the log.
        self._served_sessions: OrderedDict[bytes | None, SessionArm] = OrderedDict()
        self._record_frame(log.scan_events())

    def assign_arm(
        self, user: str | None, session: str | None, anonymous_id: str | None, session_user: str | None
    ) -> str:
        """Return the arm for a request with at least one id. `session_user` is the user of `session`, if known."""
        keys = self._hash_ids(user, session, anonymous_id)
        arm = _find_session_arm(keys, self._logged_sessions, self._served_sessions, self._provisional_sessions)
        if arm is None:
            user = user if keys.user else session_user
            arm = self._get_visitor_arm(user, anonymous_id) or self._hash_to_arm(session or "")
        if keys.session and _update_session(self._served_sessions, keys, arm):
            self._served_sessions.move_to_end(keys.session)
            if len(self._served_sessions) > MAX_SERVED_SESSIONS:
                self._served_sessions.popitem(last=False)
        return arm

    def synchronize(self, offset: int) -> None:
        """Apply the new records of the log, which has reached at least `offset`."""
        for record in self._log.read_since(self.offset):
            if record.kind == "events":
                self._record_events(record.body)
            elif record.kind == "segment":
                self._record_frame(record.body.lazy())
            elif record.kind == "forget":
                self._erase_visitors(record.body)
        self.offset = offset

    def _hash_id(self, visitor_id: str | None) -> bytes | None:
        return None if visitor_id is None else hash_id(self._log.shop_id, visitor_id)

    def _hash_ids(self, user: str | None, session: str | None, anonymous_id: str | None) -> VisitorKeys:
        return VisitorKeys(*map(self._hash_id, (None if user == anonymous_id else user, session, anonymous_id)))

    def _get_visitor_arm(self, user: str | None, anonymous_id: str | None) -> str | None:
        """Return the arm of a new session, or None without either id."""
        user_key, device_key = self._hash_id(user), self._hash_id(anonymous_id)
        if arm := self._logged_users.get(user_key):
            return arm
        if user and user_key in self._provisional_users and device_key not in self._anonymous_devices:
            return self._provisional_users[user_key] or self._hash_to_arm(user)
        if anonymous_id:  # A shop may have sent this id as `user` before.
            arm = self._logged_devices.get(device_key) or self._logged_users.get(device_key)
            return arm or self._hash_to_arm(anonymous_id)
        return self._hash_to_arm(user) if user else None

    def _erase_visitors(self, removal: Removal) -> None:
        users, sessions, devices = set(removal.users), set(removal.sessions), set(removal.anonymous_ids)
        for key in users:
            self._logged_users.pop(key, None)
            self._provisional_users.pop(key, None)
        for key in sessions:
            for table in (self._logged_sessions, self._provisional_sessions, self._anonymous_session_ids):
                table.pop(key, None)
        for key in devices:
            self._logged_devices.pop(key, None)
        self._anonymous_devices -= devices
        self._served_sessions = OrderedDict(
            (key, served)
            for key, served in self._served_sessions.items()
            if key not in sessions and served.user not in users and served.device not in devices
        )

    def _record_events(self, events: Sequence[Event]) -> None:
        """Record one batch, in the same order as `_record_frame`."""
        rows = {(event.time, event.user, event.session, event.anonymous_id, event.arm) for event in events}
        sorted_rows = sorted(rows, key=lambda row: (row[0], *(value or "" for value in row[1:])))
        self._record_exposures(dict.fromkeys(row[1:] for row in sorted_rows))

    def _record_frame(self, events: pl.LazyFrame) -> None:
        """Record only the first and last batch of each combination of ids and arm."""
        columns, has_arm = [*VISITOR_FIELDS, "arm"], pl.col("arm").is_in([*self._arms]).fill_null(False)
        anonymous_sessions = (
            events.filter(has_arm, IS_ANONYMOUS).select(pl.col("session").unique()).collect()["session"]
        )
        anonymous_sessions.append(pl.Series([*self._anonymous_session_ids.values()], dtype=pl.String))
        is_login = ~IS_ANONYMOUS & pl.col("session").is_in(anonymous_sessions.implode())
        needs_session = has_arm | is_login | pl.col("anonymous_id").is_not_null()
        combination = pl.struct(columns)
        exposures = (
            events.filter(needs_session | ~IS_ANONYMOUS)
            .with_columns(session=pl.when(needs_session).then("session"), arm=pl.when(has_arm).then("arm"))
            .group_by("offset", *columns)
            .agg(pl.min("time"))
            .sort("offset", "time", *columns)
            .filter(combination.is_first_distinct() | (combination.is_last_distinct() & needs_session))
        )
        self._record_exposures(exposures.select(columns).collect().iter_rows())

    def _record_exposures(self, exposures: Iterable[Exposure]) -> None:
        for user, session, anonymous_id, arm in exposures:
            keys = self._hash_ids(user, session, anonymous_id)
            if keys.user:
                self._record_login(keys)
            if arm and arm in self._arms:
                self._record_list(keys, session, arm)
            elif keys.device:
                arm = _find_session_arm(keys, self._provisional_sessions)
                arm = arm or self._get_visitor_arm(user if keys.user else None, anonymous_id)
                if arm and keys.session:
                    _update_session(self._provisional_sessions, keys, arm)
                if keys.user:
                    self._provisional_users.setdefault(keys.user, arm)
            if keys.user:
                self._provisional_users.setdefault(keys.user, None)

    def _record_login(self, keys: VisitorKeys) -> None:
        """Pass an anonymous visitor's logged arm to a user who has none."""
        if self._anonymous_session_ids.pop(keys.session, None):
            session_arm = self._logged_sessions[keys.session]
            self._logged_users.setdefault(keys.user, session_arm.arm)
            _update_session(self._logged_sessions, keys, session_arm.arm)
            self._anonymous_devices.discard(session_arm.device)
        if keys.device in self._anonymous_devices:
            self._anonymous_devices.remove(keys.device)
            self._logged_users.setdefault(keys.user, self._logged_devices[keys.device])

    def _record_list(self, keys: VisitorKeys, session: str | None, arm: str) -> None:
        if keys.device and keys.device not in self._logged_devices:
            self._logged_devices[keys.device] = arm
            if keys.user is None:
                self._anonymous_devices.add(keys.device)
        user_arm = self._logged_users.setdefault(keys.user, arm) if keys.user else None
        # A session that only repeats its user's arm needs no entry.
        if session and (arm != user_arm or keys.device or keys.session in self._logged_sessions):
            _update_session(self._logged_sessions, keys, arm)
            if keys.user is None:
                self._anonymous_session_ids[keys.session] = session


def _find_session_arm(keys: VisitorKeys, *tables: dict[bytes | None, SessionArm]) -> str | None:
    entries = (table.get(keys.session) for table in tables)
    return next((entry.arm for entry in entries if entry and entry.is_valid_for(keys)), None)


def _update_session(table: dict[bytes | None, SessionArm], keys: VisitorKeys, arm: str) -> bool:
    """Set the session's arm and current user, unless it is another user's session. Return whether it was set."""
    entry = table.get(keys.session)
    if entry and not entry.is_valid_for(keys):
        return False
    table[keys.session] = SessionArm(arm, keys.user, keys.device or (entry.device if entry else None))
    return True
