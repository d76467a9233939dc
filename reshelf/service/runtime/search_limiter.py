"""Limits the concurrency and duration of searches. Proxy searches run on the event loop, blocking work in threads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter
from typing import TypeVar

from reshelf.api.requests import Filters
from reshelf.errors import EngineError
from reshelf.search.engines.clients import MAX_CONNECTIONS
from reshelf.search.engines.remote import RemoteEngine
from reshelf.search.engines.transport import make_timeout_error
from reshelf.search.proxy.handler import Proxy
from reshelf.service import metrics
from reshelf.service.errors import make_overload_error
from reshelf.service.runtime.load_shedding import QUEUE_TIMEOUT_SECONDS
from reshelf.shop import Shop

T = TypeVar("T")

logger = logging.getLogger("reshelf")


class SearchLimiter:
    """`proxy` is None unless `search.url` is set."""

    def __init__(self, shop: Shop) -> None:
        searcher, config = shop.searcher, shop.searcher.config
        self._executor = ThreadPoolExecutor(MAX_CONNECTIONS, "search")
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._waiters: dict[object, float] = {}  # the start time of each wait for a slot
        # Each request to the engine has its own timeout. This one covers queueing, and a slowly streamed response.
        self._timeout_seconds = 2 * config.timeout + 1 if config.url else None
        self.proxy: Proxy | None = None
        if config.url and isinstance(engine := searcher.get_engine(), RemoteEngine):
            self.proxy = Proxy(searcher, engine, self.run_in_thread)
            with suppress(EngineError):  # Load the client now. An unreachable server may recover later.
                engine.search("", Filters(), 0)

    async def run_search(self, search: Callable[..., Awaitable[T]], *arguments: object) -> T:
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await self._acquire_slot()
                try:
                    return await search(*arguments)
                finally:
                    self._slots.release()
        except TimeoutError:
            raise make_timeout_error(self._timeout_seconds or 0) from None

    def run_in_thread(self, function: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return asyncio.wrap_future(self._executor.submit(function, *arguments))

    async def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        if self.proxy:
            await self.proxy.close()

    async def _acquire_slot(self) -> None:
        waiters, now = self._waiters, perf_counter()
        # A short stalled queue is not overload: the first search builds the embedded index.
        if len(waiters) >= MAX_CONNECTIONS and now - next(iter(waiters.values())) > QUEUE_TIMEOUT_SECONDS:
            raise make_overload_error()
        waiters[waiter := object()] = now
        try:
            await self._slots.acquire()
        finally:
            del waiters[waiter]


def record_search_failure(error: Exception) -> None:
    logger.error("ranking failed, and the engine's order was returned", exc_info=error)
    metrics.FALLBACKS.inc()
