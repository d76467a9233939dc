"""An archive in object storage, or on any other fsspec file system."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import fsspec

from reshelf.errors import StoreError
from reshelf.store.blob_store import BlobStore


class FsspecBlobStore(BlobStore):
    """Transfers whole files, so a deletion does not affect a reader, and a failed writer leaves no partial file."""

    def __init__(self, url: str) -> None:
        self._redacted_url = re.sub(r"(?<=://).*@|\?.*", "", url)
        self._secrets = [*re.findall(r"://[^:]*:(.+)@", url), *re.findall(r"[?&][^=]*=([^&]{8,})", url)]
        with self.translate_errors("open"):
            self._file_system, self._root_path = fsspec.core.url_to_fs(url, use_listings_cache=False)

    def __str__(self) -> str:
        return self._redacted_url

    def is_located_at(self, directory: Path) -> bool:
        return False

    def open(self, name: str) -> BinaryIO:
        with self.translate_errors("read"), suppress(FileNotFoundError):
            return io.BytesIO(self._file_system.cat_file(f"{self._root_path}/{name}"))
        raise FileNotFoundError(f"{self} has no {name}")

    def map_file(self, name: str) -> memoryview:
        return memoryview(self.open(name).read())

    def get_revision(self, name: str) -> None:
        return None

    def list_files(self, directory: str) -> list[str]:
        with self.translate_errors("read"), suppress(FileNotFoundError):
            paths = self._file_system.find(f"{self._root_path}/{directory}")
            return sorted(path.removeprefix(self._root_path).lstrip("/") for path in paths)
        return []

    @contextmanager
    def open_writer(self, name: str) -> Iterator[BinaryIO]:
        content = io.BytesIO()
        yield content
        path = f"{self._root_path}/{name}"
        with self.translate_errors("write to"):
            try:
                self._file_system.pipe_file(path, content.getvalue())
            except FileNotFoundError:  # Not created up front: object stores have no directories, and may deny it.
                self._file_system.makedirs(path.rpartition("/")[0], exist_ok=True)
                self._file_system.pipe_file(path, content.getvalue())

    def list_names(self, directory: str) -> list[str]:
        with self.translate_errors("read"), suppress(FileNotFoundError):
            paths = self._file_system.ls(f"{self._root_path}/{directory}", detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def remove(self, name: str) -> None:
        with self.translate_errors("write to"), suppress(FileNotFoundError):
            self._file_system.rm(f"{self._root_path}/{name}", recursive=True)

    @contextmanager
    def translate_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # Each file system has its own errors, and some quote the URL.
            cause = " ".join(str(error).split())
            for secret in self._secrets:
                cause = cause.replace(secret, "***").replace(unquote(secret), "***")
            raise StoreError(f"cannot {verb} {self}: {cause}") from None
