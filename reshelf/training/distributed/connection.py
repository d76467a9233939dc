"""The connection to a Dask cluster, and the submission of idempotent tasks."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Future, KilledWorker

from reshelf.errors import InputError, ReshelfError

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 60
PACKAGE_DIRECTORY = Path(__file__).parents[2]


@contextmanager
def connect_client(address: str) -> Iterator[Client]:
    """Connect to the scheduler at `address`, verify its workers, and translate Dask's errors inside the block."""
    if not isinstance(address, str) or not address.strip():  # Without an address, Dask would start a local cluster.
        raise InputError(f"cluster: expected the scheduler's address, such as tcp://HOST:8786, got {address!r}")
    try:
        client = Client(address.strip(), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"cluster: cannot connect to a Dask scheduler at {address!r}") from None
    # Task graphs are large because they contain the events, so that the scheduler can retry a lost worker's tasks.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        _verify_workers(client)
        try:
            yield client
        except KilledWorker:
            raise ReshelfError("cluster: a task crashed each worker that ran it; they may need more memory") from None
        except CancelledError:
            raise ReshelfError(f"cluster: the scheduler at {address!r} disconnected or cancelled the tasks") from None


def submit_task(client: Client, function: Callable[..., Any], *arguments: Any, priority: int = 0) -> Future:
    """Submit `function(*arguments)`, where an argument can be a future from this function. Read it with `get_result`.

    Arguments and results stay pickled, so a task mutates only its own copies and a retry gives the same result.
    """
    payloads = [value if isinstance(value, Future) else _serialize_value(value) for value in (function, *arguments)]
    return client.submit(_run_task, *payloads, pure=False, priority=priority)


def get_result(future: Future) -> Any:
    return pickle.loads(future.result())


def _run_task(*payloads: bytes) -> bytes:
    function, *arguments = map(pickle.loads, payloads)
    return _serialize_value(function(*arguments))


def _serialize_value(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _verify_workers(client: Client) -> None:
    """Raise `InputError` unless the cluster has a worker, and every worker has the same source code as this process."""
    try:
        client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError(f"cluster: no worker joined the scheduler within {WORKER_TIMEOUT_SECONDS} s") from None
    expected_digest = _compute_code_digest()
    for worker, digest in client.run(_compute_code_digest, on_error="return").items():
        if digest != expected_digest and not isinstance(digest, OSError):  # OSError: the worker has just exited.
            raise InputError(f"cluster: the worker {worker} does not have the same version of Reshelf as this process")


def _compute_code_digest() -> str:
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
