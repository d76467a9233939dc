"""The interface between the log and the database that orders its records: SQLite on one machine, Redis for replicas.

A journal has two parts. New records go to the *tail*. The *manifest* lists the segments that older records were moved
to, and all removals. Both take their offsets from one counter, the *head*. Each commit increments the manifest version.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from reshelf.errors import StoreError, UnreachableError

FORMAT = 1  # of the SQLite tables and the Redis keys


class StaleJournalError(UnreachableError):
    """The journal has lost records. As during an outage, writes fail and ranking continues from the last state."""


class JournalRow(NamedTuple):
    offset: int
    kind: str
    recorded: int
    body: bytes


class JournalStatus(NamedTuple):
    head: int  # The last assigned offset.
    manifest_version: int
    tail_row_count: int
    tail_bytes: int
    tail_since: int  # When the tail's oldest row was recorded, in microseconds. 0 if the tail is empty.


class ManifestUpdate(NamedTuple):
    """The changes of one commit. The minimums are applied first, then the other fields in order."""

    trim: int = 0  # Deletes the tail's rows up to this offset, and their event ids.
    drop: Sequence[int] = ()  # Deletes the manifest rows at these offsets.
    put: Sequence[JournalRow] = ()  # Inserts manifest rows at offsets that `trim` and `drop` have freed.
    add: Sequence[tuple[str, bytes]] = ()  # Inserts (kind, body) pairs as manifest rows at new offsets.
    min_head: int = 0
    min_manifest_version: int = 0


class AppendConflict(NamedTuple):
    """A rejected append: the tail has `known_ids` or, if that is empty, the caller must refresh and verify again."""

    known_ids: set[str]


class Journal(ABC):
    """Each method is atomic, and durable when it returns. Any number of threads may call them."""

    @abstractmethod
    def get_shop_id(self) -> str | None:
        """Return the id of the journal's shop, or None before `create`."""

    @abstractmethod
    def create(self, shop_id: str) -> None: ...

    @abstractmethod
    def get_status(self, *, fail_fast: bool = False) -> JournalStatus: ...

    @abstractmethod
    def read_since(self, after: int, *, fail_fast: bool = False) -> list[JournalRow]:
        """Return the tail and manifest rows after the offset `after`, unordered. `fail_fast` uses a short timeout."""

    def is_unchanged_since(self, after: int) -> bool:
        """Return True only if `read_since(after)` is known to be empty without a database query."""
        return False

    @abstractmethod
    def read_manifest(self) -> tuple[int, list[JournalRow]]:
        """Return the manifest version and the manifest's rows, sorted by offset."""

    @abstractmethod
    def append(
        self, kind: str, body: bytes, ids: Sequence[str] = (), manifest_version: int | None = None
    ) -> AppendConflict | None:
        """Append a row to the tail, unless the tail has one of `ids` or `manifest_version` is set and not current."""

    def is_sealed(self) -> bool:
        """Return whether `reshelf move` has sealed this journal, so that it rejects all writes."""
        return False

    def mark_verified(self) -> None:  # noqa: B027
        """Record that the journal matches the archive. After a restart, a server rejects appends until then."""

    @abstractmethod
    def commit(self, update: ManifestUpdate) -> None:
        """Apply `update` and increment the manifest version. The caller holds the lock `files`."""

    @abstractmethod
    def acquire_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[None]:
        """Hold a lock across threads and processes. It is released if its holder dies.

        Without `wait`, raises `BusyError` if the lock is held.
        """

    @abstractmethod
    def confirm_lock(self) -> None:
        """Raise `StoreError` if the lock `files`, which the caller acquired, no longer excludes other writers."""

    @abstractmethod
    def purge_deleted_rows(self) -> None:
        """Remove all bytes of deleted rows from the database's files."""

    @abstractmethod
    def close(self) -> None: ...


def require_format(actual_format: int, location: object, max_format: int = FORMAT) -> None:
    if actual_format > max_format:
        raise StoreError(f"{location}: expected format {max_format} or lower, got {actual_format}: upgrade Reshelf")
