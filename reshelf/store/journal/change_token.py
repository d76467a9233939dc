"""A memory-mapped token that changes with every commit, so that readers of an unchanged log can skip the query."""

import mmap
import os
import time
from pathlib import Path

TOKEN_BYTES = 8


class ChangeToken:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.write(bytes(max(TOKEN_BYTES - file.tell(), 0)))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), TOKEN_BYTES)

    def update(self) -> None:
        self._memory[:] = os.urandom(TOKEN_BYTES)

    def read(self) -> tuple[bytes, int]:
        """Return the token. It also changes every second, in case a writer was killed between commit and `update`."""
        return self._memory[:], int(time.monotonic())
