"""The journal of a shop on one machine: SQLite with a write-ahead log, synced at each commit.

SQLite up to 3.51.2 can lose commits if one connection writes while another starts a checkpoint
(https://sqlite.org/wal.html#walresetbug), and its own locks allow that. So every write and checkpoint here holds one
`WriteLock`. The exception is the checkpoint of the last connection to close, which locks the whole database.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from reshelf.core.files import lock_file
from reshelf.core.forking import bind_to_process, mark_closed
from reshelf.errors import StoreError
from reshelf.events.schema import get_current_micros
from reshelf.store.journal.base import (
    FORMAT,
    AppendConflict,
    Journal,
    JournalRow,
    JournalStatus,
    ManifestUpdate,
    require_format,
)
from reshelf.store.journal.change_token import ChangeToken
from reshelf.store.journal.write_lock import WriteLock

SQLITE_FILE_NAME = "log.sqlite"
OPEN_LOCK_FILE_NAME = "open.lock"
LOCK_TIMEOUT_SECONDS = 60
SEALED_MESSAGE = "the shop is moving to Redis: let `reshelf move` finish, then restart this process"

# `shop.identity` is the shop id, and `shop.edition` is the manifest version.
ROW_COLUMNS = "offset INTEGER PRIMARY KEY, kind TEXT NOT NULL, recorded INTEGER NOT NULL, body BLOB NOT NULL"
SCHEMA_SCRIPT = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE shop (identity TEXT NOT NULL, head INTEGER NOT NULL, edition INTEGER NOT NULL);
CREATE TABLE tail ({ROW_COLUMNS});
CREATE TABLE manifest ({ROW_COLUMNS});
CREATE TABLE tail_ids (id TEXT PRIMARY KEY, offset INTEGER NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class SqliteJournal(Journal):
    def __init__(self, directory: Path) -> None:
        bind_to_process(self)
        self._directory = directory
        self._last_read: object = None  # The offset that the last read reached, and the change token before it.
        self._read_lock = threading.Lock()
        with self._translate_errors("open"):
            directory.mkdir(parents=True, exist_ok=True)
            with lock_file(directory / OPEN_LOCK_FILE_NAME):  # Switching to WAL does not wait for other processes.
                # Two connections, so that a reader never waits for a writer's sync to disk.
                self._writer, self._reader = self._open_connection(), self._open_connection()
                token_path = directory / f"{SQLITE_FILE_NAME}-bell"
                self._change_token = ChangeToken(token_path)
                # Not on a file of SQLite's: closing any descriptor of one drops the process's POSIX locks on it.
                self._write_lock = WriteLock(token_path, LOCK_TIMEOUT_SECONDS)
                (stored_format,) = self._writer.execute("PRAGMA user_version").fetchone()
                require_format(stored_format, directory)
                if not stored_format:
                    with self._write_lock.acquire():
                        self._writer.executescript(SCHEMA_SCRIPT)

    def __str__(self) -> str:
        return str(self._directory / SQLITE_FILE_NAME)

    def get_shop_id(self) -> str | None:
        return next((shop_id for (shop_id,) in self._run_query("SELECT identity FROM shop")), None)

    def create(self, shop_id: str) -> None:
        with self._begin_transaction() as connection:
            connection.execute("INSERT INTO shop VALUES (?, 0, 0)", (shop_id,))

    def get_status(self, *, fail_fast: bool = False) -> JournalStatus:
        tail = "SELECT count(*), coalesce(sum(length(body)), 0), coalesce(min(recorded), 0) FROM tail"
        return JournalStatus(*self._run_query(f"SELECT head, edition, sums.* FROM shop, ({tail}) AS sums")[0])

    def read_since(self, after: int, *, fail_fast: bool = False) -> list[JournalRow]:
        token = self._change_token.read()
        query = "SELECT * FROM manifest WHERE offset > ?1 UNION ALL SELECT * FROM tail WHERE offset > ?1"
        rows = list(map(JournalRow._make, self._run_query(query, after)))
        self._last_read = max([after, *(row.offset for row in rows)]), token
        return rows

    def is_unchanged_since(self, after: int) -> bool:
        return (after, self._change_token.read()) == self._last_read

    def read_manifest(self) -> tuple[int, list[JournalRow]]:
        rows = self._run_query("SELECT edition, manifest.* FROM shop LEFT JOIN manifest ORDER BY offset")
        return rows[0][0], [JournalRow(*row[1:]) for row in rows if row[1] is not None]

    def append(
        self, kind: str, body: bytes, ids: Sequence[str] = (), manifest_version: int | None = None
    ) -> AppendConflict | None:
        # SQLite's JSON functions truncate a string at a NUL.
        ids_json = msgspec.json.encode([id_.replace("\1", "\1\1").replace("\0", "\1\2") for id_ in ids]).decode()
        with self._begin_transaction() as connection:
            if manifest_version not in (None, *connection.execute("SELECT edition FROM shop").fetchone()):
                return AppendConflict(set())
            query = "SELECT key FROM json_each(?) WHERE value IN (SELECT id FROM tail_ids)"
            if ids and (known_rows := connection.execute(query, (ids_json,)).fetchall()):
                return AppendConflict({ids[index] for (index,) in known_rows})
            offset = _insert_row(connection, "tail", kind, body)
            if ids:
                connection.execute("INSERT INTO tail_ids SELECT value, ? FROM json_each(?)", (offset, ids_json))
        return None

    def commit(self, update: ManifestUpdate) -> None:
        with self._begin_transaction() as connection:
            if update.min_head or update.min_manifest_version:
                query = "UPDATE shop SET head = max(head, ?), edition = max(edition, ?)"
                connection.execute(query, (update.min_head, update.min_manifest_version))
            connection.execute("DELETE FROM tail WHERE offset <= ?", (update.trim,))
            connection.execute("DELETE FROM tail_ids WHERE offset <= ?", (update.trim,))
            connection.executemany("DELETE FROM manifest WHERE offset = ?", zip(update.drop))
            connection.executemany("INSERT INTO manifest VALUES (?, ?, ?, ?)", update.put)
            for kind, body in update.add:
                _insert_row(connection, "manifest", kind, body)
            connection.execute("UPDATE shop SET edition = edition + 1")

    def acquire_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[None]:
        return lock_file(self._directory / f"{name}.lock", wait=wait)

    def confirm_lock(self) -> None:
        if self.is_sealed():
            raise StoreError(SEALED_MESSAGE)

    def seal(self) -> None:
        """Reject all further records, in every process."""
        with self._begin_transaction() as connection:
            trigger_body = f"BEGIN SELECT RAISE(ABORT, '{SEALED_MESSAGE}'); END"
            connection.execute(f"CREATE TRIGGER IF NOT EXISTS sealed BEFORE UPDATE OF head ON shop {trigger_body}")

    def is_sealed(self) -> bool:
        return bool(self._run_query("SELECT 1 FROM sqlite_master WHERE name = 'sealed'"))

    def delete_files(self) -> None:
        for path in sorted(self._directory.glob(f"{SQLITE_FILE_NAME}*")):
            path.unlink()

    def purge_deleted_rows(self) -> None:
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        with self._translate_errors("purge"), closing(self._open_connection()) as connection:
            connection.execute("PRAGMA temp_store = MEMORY")
            with self._write_lock.acquire():
                connection.execute("VACUUM")  # `secure_delete` misses the copies that rebalancing leaves in live pages.
            while not self._truncate_wal(connection):
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError(f"a reader blocked the WAL checkpoint for {LOCK_TIMEOUT_SECONDS} s")
                time.sleep(0.01)

    def close(self) -> None:
        self._write_lock.close()
        with self._read_lock:
            self._last_read = None
            self._reader.close()
            self._writer.close()
        mark_closed(self)

    def _truncate_wal(self, connection: sqlite3.Connection) -> bool:
        """Checkpoint and truncate the WAL. Return False if a reader prevented it."""
        with self._write_lock.acquire():
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def _open_connection(self) -> sqlite3.Connection:
        path = self._directory / SQLITE_FILE_NAME
        connection = sqlite3.connect(path, LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = FULL")
        # With the default of some builds, zeroing a compacted tail would block appends. See `purge_deleted_rows`.
        connection.execute("PRAGMA secure_delete = FAST")
        # A commit waits for the checkpoint that it triggers, which at the default of 1,000 pages takes some 7 ms.
        connection.execute("PRAGMA wal_autocheckpoint = 150")
        return connection

    def _run_query(self, query: str, *values: Any) -> list[Any]:
        try:  # Every request calls this, and `_translate_errors` would double its cost.
            with self._read_lock:
                return self._reader.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot read the log in {self._directory}: {error}") from error

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors("write to"), self._write_lock.acquire(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer
        self._change_token.update()

    @contextmanager
    def _translate_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot {verb} the log in {self._directory}: {error}") from error


def has_sqlite_log(directory: Path) -> bool:
    return (directory / SQLITE_FILE_NAME).is_file()


def _insert_row(connection: sqlite3.Connection, table: str, kind: str, body: bytes) -> int | None:
    connection.execute("UPDATE shop SET head = head + 1")
    query = f"INSERT INTO {table} SELECT head, ?, ?, ? FROM shop"
    return connection.execute(query, (kind, get_current_micros(), body)).lastrowid
