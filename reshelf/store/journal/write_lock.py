"""A lock across threads and processes that is cheap enough to take for every commit: its file stays open."""

import fcntl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reshelf.core.forking import close_in_children

POLL_INTERVAL_SECONDS = 0.001


class WriteLock:
    """An flock on the existing file `path`, whose content it leaves unchanged."""

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        self._file, self._timeout_seconds = path.open("r+b", buffering=0), timeout_seconds
        self._thread_lock = threading.Lock()
        close_in_children(self._file)

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Raise OSError if the lock is closed, or if another holder keeps it for `timeout_seconds`."""
        with self._thread_lock:
            if self._file.closed:
                raise OSError("the write lock is closed")
            try:
                self._lock_file()
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        """Wait for this object's current holder, and reject later ones."""
        with self._thread_lock:
            self._file.close()

    def _lock_file(self) -> None:
        deadline = time.monotonic() + self._timeout_seconds
        while True:
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another writer held the lock for {self._timeout_seconds} s") from None
                time.sleep(POLL_INTERVAL_SECONDS)
