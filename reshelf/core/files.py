"""Atomic, durable file writes, and file locks."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from reshelf.errors import BusyError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is synced to disk and renamed to `path` unless the block raises."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield temporary_path
        fsync_path(temporary_path)
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def lock_file(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`. Unless `wait` is set, raise `BusyError` if it is already held."""
    lock = FileLock(path, blocking=wait)
    try:
        lock.acquire(poll_interval=0.01)
    except Timeout:
        raise BusyError(f"the lock {path} is held by another thread or process") from None
    try:
        yield
    finally:
        lock.release()
