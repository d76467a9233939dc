"""The disk cache of compiled kernels, keyed on all of the package's sources.

Numba's own cache is keyed on a kernel's file, so it misses changes to the helpers and constants of other files. Cache
files are pickles and machine code, so they are read only from a directory that no other user can write to.
"""

import hashlib
import logging
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.dispatcher import Dispatcher

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# In each version's directory: a file with the path of the installation that it was made for.
INSTALLATION_FILE = "installation"

logger = logging.getLogger("reshelf")


def enable_caching(dispatcher: Any) -> None:
    """Cache a Numba dispatcher's compiled code, unless no directory is usable. Other dispatchers are unaffected."""
    # With NUMBA_DISABLE_JIT, `dispatcher` is the plain function.
    if isinstance(dispatcher, Dispatcher) and find_cache_directory() is not None:
        dispatcher._cache = _KernelCache(dispatcher.py_func)  # type: ignore[attr-defined]


@cache
def find_cache_directory() -> Path | None:
    """Return the directory for this installation's current sources, creating it if needed, or None."""
    if (digest := _hash_sources()) is None:
        return None
    for parent in _iter_parent_directories():
        with suppress(OSError):
            directory = Path(os.path.realpath(parent), f"reshelf-kernels-{os.geteuid()}", digest)
            _prepare_directory(directory)
            _remove_stale_entries(directory)
            return directory
    logger.warning("kernels are compiled at every start: set NUMBA_CACHE_DIR to a directory that only you can write to")
    return None


def _hash_sources() -> str | None:
    """Hash the installation's path and every source file. None if it has no source files, as in a zip archive."""
    paths = sorted(path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.is_file())
    digest = hashlib.sha256()
    for path in paths:
        digest.update(bytes(path) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:32] if paths else None


def _iter_parent_directories() -> Iterator[str | Path]:
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield configured_directory
    yield PACKAGE_DIRECTORY / "__pycache__"
    with suppress(RuntimeError):  # The user has no home directory.
        yield os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    with suppress(OSError):
        yield tempfile.gettempdir()


def _prepare_directory(directory: Path) -> None:
    """Create `directory`, whose parent is the user's cache root. Raise OSError unless it is private and writable."""
    for path in reversed(directory.parents):
        if not path.exists():
            path.mkdir(0o700 if path == directory.parent else 0o755, exist_ok=True)
        status = path.lstat()
        # In a sticky directory such as /tmp, other users can add entries but cannot replace this user's.
        is_shared = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        is_exposed = path == directory.parent and status.st_mode & 0o077
        if is_shared or is_exposed or not stat.S_ISDIR(status.st_mode) or status.st_uid not in (0, os.geteuid()):
            raise PermissionError(f"another user can write to {path}")
    directory.mkdir(exist_ok=True)
    if not os.access(directory, os.W_OK):
        raise PermissionError(f"{directory} is read-only")
    if not _read_installation(directory):
        (directory / INSTALLATION_FILE).write_bytes(bytes(PACKAGE_DIRECTORY))


def _read_installation(directory: Path) -> Path | None:
    with suppress(OSError):
        if content := (directory / INSTALLATION_FILE).read_bytes():
            return Path(os.fsdecode(content))
    return None


def _remove_stale_entries(current_directory: Path) -> None:
    """Remove the kernels of this installation's other sources, and of installations that have been deleted."""
    for directory in set(current_directory.parent.iterdir()) - {current_directory}:
        installation = _read_installation(directory)
        with suppress(OSError):
            if installation and (installation == PACKAGE_DIRECTORY or not (installation / "__init__.py").exists()):
                shutil.rmtree(directory)


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_file, self._line_number = function.__code__.co_filename, function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(find_cache_directory())

    def get_source_stamp(self) -> None:
        """The directory's name is the stamp."""

    def get_disambiguator(self) -> str:
        return str(self._line_number)


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    def __init__(self, function: Callable[..., Any]) -> None:
        # The base class would search Numba's locators, which NUMBA_CACHE_LOCATOR_CLASSES can replace.
        self._locator, self._lineno = _Locator(function), function.__code__.co_firstlineno
        self._filename_base = self.get_filename_base(f"{function.__module__}.{function.__qualname__}", sys.abiflags)


class _KernelCache(caching.FunctionCache):
    """An I/O error, as on a full disk, is a cache miss. Each access checks the directory, which may be replaced."""

    _impl_class = _KernelCacheImpl

    def _load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(OSError):
            _prepare_directory(Path(self.cache_path))
            return super()._load_overload(signature, target_context)
        return None

    def _save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            _prepare_directory(Path(self.cache_path))
            super()._save_overload(signature, compile_result)
