"""Starts the worker processes with Granian."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from reshelf.errors import InputError, ReshelfError
from reshelf.service import json_logging
from reshelf.service.http.auth import is_loopback
from reshelf.service.options import ServerOptions
from reshelf.service.runtime.child_process import exit_with_parent

SHUTDOWN_TIMEOUT_SECONDS = 20
# While a thread loads a model or compacts the log, a request waits this long each time it reacquires the GIL.
THREAD_SWITCH_INTERVAL_SECONDS = 0.0005

logger = logging.getLogger("reshelf")


def run_server(options: ServerOptions) -> None:
    """Serve until SIGINT or SIGTERM.

    Raises:
        InputError: A non-loopback host has no API key, the directory's parent is missing, or the port is in use.
        ReshelfError: A worker cannot open the shop.
    """
    if options.api_key is None and not is_loopback(options.host):
        raise InputError(f"host {options.host!r} is not a loopback address: set RESHELF_API_KEY to serve on it")
    if not (parent := options.directory.parent).is_dir():  # Usually a mistyped path or an unmounted volume.
        raise InputError(f"cannot serve {options.directory}: its parent directory {parent} does not exist")
    host, port = _probe_address(options)
    options = replace(options, host=host, port=port)
    server = Granian(
        "reshelf",
        host,
        port,
        interface=Interfaces.ASGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=options.workers,
        respawn_failed_workers=True,
        workers_kill_timeout=SHUTDOWN_TIMEOUT_SECONDS,
        log_level=LogLevels.warning,
        log_dictconfig=json_logging.LOGGING_CONFIG,
    )
    if not options.directory.exists():
        logger.warning("%s does not exist, so the shop starts empty", options.directory)
    error_reader, error_writer = multiprocessing.Pipe(duplex=False)
    with _share_metrics(options.workers):
        server.serve(target_loader=partial(_start_worker, options, error_writer), wrap_loader=False)
    if error_reader.poll():
        raise ReshelfError(error_reader.recv_bytes().decode())


def _probe_address(options: ServerOptions) -> tuple[str, int]:
    """Return the host and port to bind, or raise if the port is in use."""
    # Granian would share the port with another server, and each would get half of the requests.
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        with socket.create_server((options.host, options.port), family=family) as probe:
            return probe.getsockname()[:2]
    except OSError as error:
        raise InputError(f"cannot serve on {options.url}: {str(error.strerror).partition(' (while')[0]}") from None


@contextmanager
def _share_metrics(worker_count: int) -> Iterator[None]:
    if worker_count == 1:
        yield
        return
    # Prefer shared memory: writing to a memory-mapped file on a full disk kills the process.
    with TemporaryDirectory(prefix="reshelf-", dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        yield


def _start_worker(options: ServerOptions, error_writer: Connection) -> Any:
    exit_with_parent()
    sys.setswitchinterval(THREAD_SWITCH_INTERVAL_SECONDS)
    from reshelf.core.progress import console
    from reshelf.service.app import create_app  # Only the workers load the kernels and the models.

    console.quiet = True  # The server's log is JSON.
    try:
        return create_app(options)
    except (ReshelfError, OSError) as error:
        # Granian would start another worker, which would fail in the same way.
        error_writer.send_bytes(str(error).encode())
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        raise
