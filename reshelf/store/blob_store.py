"""The archive: storage for a shop's segments, snapshots and models. Each file is written atomically, as a whole."""

import shutil
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from reshelf.core.files import fsync_path, write_atomically
from reshelf.errors import StoreError

# Smaller files are read into memory, which saves a mapping and the import of PyArrow.
MIN_MAPPED_BYTES = 2**18


class BlobStore:
    """An archive in the local directory `root`. File names are relative POSIX paths."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def is_located_at(self, directory: Path) -> bool:
        return self._root.resolve() == directory.resolve()

    def open(self, name: str) -> BinaryIO:
        """Open a file for reading. It stays readable if it is deleted while open."""
        return (self._root / name).open("rb")

    def read(self, name: str) -> bytes | None:
        """Return the file's content, or None if it is missing."""
        with self.translate_errors("read"), suppress(FileNotFoundError, NotADirectoryError), self.open(name) as file:
            return file.read()
        return None

    def map_file(self, name: str) -> memoryview:
        """Return the file's content. It holds no file descriptor, and stays valid after the file is deleted."""
        path = self._root / name
        if path.stat().st_size < MIN_MAPPED_BYTES:
            return memoryview(path.read_bytes())
        import pyarrow  # Before Python 3.13, `mmap.mmap` keeps a duplicate of the descriptor open.

        with pyarrow.memory_map(str(path)) as file:
            return memoryview(file.read_buffer())

    def get_revision(self, name: str) -> Hashable:
        """Return a value that changes whenever the file does, or None if the file is missing or remote."""
        with suppress(OSError):
            status = (self._root / name).stat()
            return status.st_ino, status.st_ctime_ns, status.st_size
        return None

    def copy_file(self, name: str, target: "BlobStore") -> None:
        with self.translate_errors("read"), self.open(name) as source, target.open_writer(name) as copy:
            shutil.copyfileobj(source, copy)

    def list_files(self, directory: str) -> list[str]:
        """Return the full names of the files under `directory`, recursively."""
        with self.translate_errors("read"):
            paths = filter(Path.is_file, (self._root / directory).rglob("*"))
            return sorted(path.relative_to(self._root).as_posix() for path in paths)

    @contextmanager
    def open_writer(self, name: str) -> Iterator[BinaryIO]:
        """Yield a file to write. It replaces `name` atomically and durably, unless the block raises."""
        path = self._root / name
        with self.translate_errors("write to"):
            _make_directory(path.parent)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                yield file

    def write(self, name: str, content: bytes | memoryview) -> None:
        with self.open_writer(name) as file:
            file.write(content)

    def list_names(self, directory: str) -> list[str]:
        """Return the base names of the direct children of `directory`, including temporary files."""
        with self.translate_errors("read"), suppress(FileNotFoundError):
            return sorted(path.name for path in (self._root / directory).iterdir())
        return []

    def remove(self, name: str) -> None:
        """Remove a file or a directory tree, if it exists."""
        path = self._root / name
        with self.translate_errors("write to"), suppress(FileNotFoundError):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
            fsync_path(path.parent)

    @contextmanager
    def translate_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot {verb} {self}: {error}") from error


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        fsync_path(path.parent)
