"""Selection of the `ReplayExecutor`: local, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from reshelf.errors import InputError
from reshelf.replay.replayer import Replayer
from reshelf.training.executor import LocalExecutor, ReplayExecutor

ExecutorFactory = Callable[[Replayer], ReplayExecutor]


@contextmanager
def open_executor_factory(address: str | None) -> Iterator[ExecutorFactory]:
    """Yield a factory of executors on the Dask cluster whose scheduler is at `address`, or of local ones for None."""
    if address is None:
        yield LocalExecutor
        return
    try:
        from reshelf.training.distributed.connection import connect_client
        from reshelf.training.distributed.dask_executor import DaskExecutor
    except ImportError:
        raise InputError("cluster: Dask is not installed: pip install 'reshelf[cluster]'") from None
    with connect_client(address) as client:
        yield partial(DaskExecutor, client)
