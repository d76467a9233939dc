"""Rollback of a shop's creation when its first import fails."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from reshelf.core.files import lock_file
from reshelf.errors import StoreError
from reshelf.store import checkpoint, segments
from reshelf.store.erasure import REJECTED_DIRECTORY
from reshelf.store.event_log import EventLog
from reshelf.store.factory import METADATA_FILE_NAME
from reshelf.store.journal.sqlite import OPEN_LOCK_FILE_NAME, SQLITE_FILE_NAME, SqliteJournal, has_sqlite_log


@contextmanager
def open_log_with_rollback(directory: Path) -> Iterator[EventLog]:
    """Open the log in `directory`. If this creates it and the block raises while it is empty, delete it."""
    subdirectories = (directory / segments.SEGMENT_DIRECTORY, directory / REJECTED_DIRECTORY)
    new_directories = [path for path in (*subdirectories, directory, *directory.parents) if not path.exists()]
    had_log = has_sqlite_log(directory)
    with closing(EventLog(directory)) as log:
        try:
            yield log
        except BaseException:
            if not had_log and isinstance(log.journal, SqliteJournal):
                with suppress(OSError, StoreError):  # Do not mask the import's error.
                    _delete_if_unused(log, new_directories)
            raise


def _delete_if_unused(log: EventLog, new_directories: list[Path]) -> None:
    with lock_file(log.directory / OPEN_LOCK_FILE_NAME):
        is_empty = log.journal.get_status().head == 0
        log.close()
        # SQLite's last connection deletes the write-ahead log, so if it exists, another connection is open.
        if not is_empty or (log.directory / f"{SQLITE_FILE_NAME}-wal").exists():
            return
        for name in (
            METADATA_FILE_NAME,
            checkpoint.CHECKPOINT_FILE_NAME,
            SQLITE_FILE_NAME,
            f"{SQLITE_FILE_NAME}-bell",
            "create.lock",
            "files.lock",
            OPEN_LOCK_FILE_NAME,
        ):
            (log.directory / name).unlink(missing_ok=True)
    for path in filter(Path.exists, new_directories):
        path.rmdir()
