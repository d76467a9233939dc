"""Prevent a forked process from using the connections, locks and threads that belong to its parent.

Reopening a shop in the child is also unsafe: SQLite's record of the file locks is inherited without the locks, and
Polars' thread pool without its threads. It is allowed if the parent had closed every shop and never started that pool.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import polars as pl

from reshelf.errors import ForkError

FORK_HINT = (
    "open the Shop and use Polars only after the fork (with gunicorn, drop --preload or use the post_fork hook), "
    "or start processes with multiprocessing's 'spawn' method"
)
# Linux sets this bit of a process's flags, the ninth field of /proc/PID/stat, from fork until exec.
PF_FORKNOEXEC = 0x40

_resources: WeakValueDictionary[int, object] = WeakValueDictionary()
_lock_files: WeakSet[FileIO] = WeakSet()
_open_resource_ids: set[int] = set()
_opener_pid: int | None = None  # The process whose open shop prevents its forked descendants from opening one.


def bind_to_process(resource: object) -> None:
    """Make every attribute of `resource` but `close` raise ForkError in forked children. Call it first in `__init__`.

    Raises:
        ForkError: This process was forked while its parent had a shop open, or after its parent used Polars.
    """
    global _opener_pid
    if _opener_pid not in (None, os.getpid()):
        raise ForkError(f"cannot open a Shop in a process forked after process {_opener_pid} opened one: {FORK_HINT}")
    if _opener_pid is None and _has_inherited_polars_pool():
        raise ForkError(f"cannot open a Shop in a process forked after its parent used Polars: {FORK_HINT}")
    _opener_pid = os.getpid()
    _resources[id(resource)] = resource
    _open_resource_ids.add(id(resource))


def mark_closed(resource: object) -> None:
    """Record that `resource` holds no connection or thread any more."""
    _open_resource_ids.discard(id(resource))


def close_in_children(lock_file: FileIO) -> None:
    """Close `lock_file` in forked children, whose descriptors would keep its flock held after this process dies."""
    _lock_files.add(lock_file)


def is_inherited(resource: object) -> bool:
    return type(resource).__getattribute__ is _get_inherited_attribute


def _get_inherited_attribute(resource: object, name: str) -> Any:
    if name == "close":
        return lambda: None
    if name.startswith("__"):
        return object.__getattribute__(resource, name)
    raise ForkError(f"a Shop opened before a fork cannot be used in the forked process: {FORK_HINT}")


def _disable_inherited_resources() -> None:
    global _opener_pid
    # Only on Linux does `bind_to_process` detect an inherited Polars pool.
    if sys.platform == "linux" and _open_resource_ids.isdisjoint(_resources):
        _opener_pid = None
    for resource in list(_resources.values()):
        # Never finalized, even at exit: closing an inherited SQLite connection can checkpoint or delete a live WAL.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
        # A subclass guards every method, before it can wait for an inherited lock, and costs the parent nothing.
        namespace = {"__slots__": (), "__getattribute__": _get_inherited_attribute}
        resource.__class__ = type(type(resource).__name__, (type(resource),), namespace)
    for lock_file in list(_lock_files):
        lock_file.close()


def _has_inherited_polars_pool() -> bool:
    """Return whether Polars' pool was started but has no threads. Return False if /proc is unavailable."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    if not flags & PF_FORKNOEXEC:
        return False
    previous_threads = _get_thread_names()
    pool_size = pl.thread_pool_size()  # Starts the pool, unless this process or its parent already has.
    threads = _get_thread_names()
    is_started_now = len(threads.keys() - previous_threads.keys()) >= pool_size  # New threads may be unnamed so far.
    return not is_started_now and not any(re.fullmatch(rb"polars-\d+\n", name) for name in threads.values())


def _get_thread_names() -> dict[Path, bytes]:
    names = {}
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread has exited.
            names[task] = (task / "comm").read_bytes()
    return names


os.register_at_fork(after_in_child=_disable_inherited_resources)
