"""Compacts a worker's log in a child process. A thread would hold the GIL for 4 µs per event."""

import multiprocessing
import os
import signal
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from reshelf.api.config import StoreConfig
from reshelf.errors import BusyError
from reshelf.store.event_log import EventLog

# Not the lowest priority, because appends wait while it commits.
NICENESS = 5
# A longer tail blocks appends for longer, so the process polls for one instead of waiting for a maintenance cycle.
POLL_INTERVAL_SECONDS = 0.25
MAX_TAIL_BYTES = 4 * 2**20


class CompactionProcess:
    """Starts on first use, and exits when its pipe closes."""

    def __init__(self, directory: Path, config: StoreConfig) -> None:
        self._directory, self._config = directory, config
        self._child: tuple[BaseProcess, Connection] | None = None

    def compact(self) -> bool:
        """Compact the log. Return False on failure: the caller then compacts in its own process, and gets the error."""
        try:
            _, pipe = self._child = self._child or self._start_process()
            pipe.send_bytes(b"compact")
            return pipe.recv_bytes() == b"done"
        except (EOFError, OSError):
            self.close()
            return False

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            pipe.close()
            process.join()

    def _start_process(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        parent_pipe, child_pipe = context.Pipe()
        with child_pipe:
            process = context.Process(target=_run_compaction_loop, args=(self._directory, self._config, child_pipe))
            process.start()
        return process, parent_pipe


def _run_compaction_loop(directory: Path, config: StoreConfig, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(NICENESS)
    # After any failure, the worker's next call finds the pipe closed.
    with suppress(Exception), closing(EventLog(directory, config)) as log:
        while True:
            is_requested = pipe.poll(POLL_INTERVAL_SECONDS) and pipe.recv_bytes()
            if is_requested or log.journal.get_status().tail_bytes >= MAX_TAIL_BYTES:
                with suppress(BusyError):
                    log.compact(wait=False)
            if is_requested:
                pipe.send_bytes(b"done")
