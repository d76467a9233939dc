"""The open shop of one worker process, with the components that the routes use."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import TypeVar

from reshelf.api.config import StoreConfig
from reshelf.api.hooks import ServiceHooks
from reshelf.api.requests import Request
from reshelf.api.responses import Ranking
from reshelf.errors import InputError, NotTrainedError
from reshelf.events.schema import Event
from reshelf.ranking.impression_logging import EventSink, build_input_order_ranking
from reshelf.service import metrics
from reshelf.service.options import ServerOptions
from reshelf.service.runtime.compaction_process import CompactionProcess
from reshelf.service.runtime.group_commit import GroupCommitWriter
from reshelf.service.runtime.load_shedding import AdmissionController
from reshelf.service.runtime.page_log_buffer import PageLogBuffer
from reshelf.service.runtime.search_limiter import SearchLimiter, record_search_failure
from reshelf.service.runtime.warmup import warm_up
from reshelf.shop import Shop

R = TypeVar("R", bound=Request)

LIST_WRITE_TIMEOUT_SECONDS = 0.05
IDLE_THRESHOLD_SECONDS = 0.5
LOADING_TIMEOUT_SECONDS = 0.5

logger = logging.getLogger("reshelf")


class Worker:
    def __init__(self, options: ServerOptions) -> None:
        self.options = options
        self._compaction = CompactionProcess(options.directory, StoreConfig.from_directory(options.directory))
        hooks = ServiceHooks(on_search_failure=record_search_failure, compact_externally=self._compaction.compact)
        self.shop = Shop(options.directory, background=True, hooks=hooks)
        warm_up(self.shop)  # A worker listens only after this, so no request reaches a cold worker.
        self.writer = GroupCommitWriter(self.shop.log)
        self.search_limiter = SearchLimiter(self.shop)
        # With several processes, a visitor's next request can reach another one, which knows only what is in the log.
        is_single_process = options.workers == 1 and self.shop.config.store.url is None
        self.page_log = PageLogBuffer(self._submit_list, self.sync_shop, batch_writes=is_single_process)
        self.admission = AdmissionController()
        self.pending_bytes = 0  # of the batches being validated or waiting for a thread
        self._last_ranking_time = 0.0

    async def close(self) -> None:
        await self.search_limiter.close()
        self.page_log.flush()
        self.writer.close()
        self.shop.close()
        self._compaction.close()

    async def run_ranking(
        self, rank: Callable[[R, EventSink], Ranking], request: R, input_items: Iterable[str]
    ) -> Ranking:
        """Return the result of `rank`, or `input_items` in their order if it fails with an internal error.

        `rank` runs on the event loop, which is fastest, so it must not wait for the network.
        """
        if perf_counter() - self._last_ranking_time > IDLE_THRESHOLD_SECONDS:
            await self._wait_for_loading()
        start = self._last_ranking_time = perf_counter()
        list_events: list[Event] = []
        try:
            ranking = rank(request, list_events.extend)
        except (InputError, NotTrainedError):
            raise
        except Exception:
            logger.exception("ranking failed, and the original order was returned")
            metrics.FALLBACKS.inc()
            ranking = build_input_order_ranking(input_items)
        finally:
            self.admission.record_duration(perf_counter() - start)
        metrics.get_ranking_counter(ranking.pipeline).inc()
        if list_events and not await self.log_list(list_events):
            ranking.list = None
        return ranking

    async def log_list(self, events: Sequence[Event]) -> bool:
        """Log a shown list, and return False if that failed. On a slow disk, the write completes after the response."""
        future = self._submit_list(events)
        with suppress(Exception):
            async with asyncio.timeout(LIST_WRITE_TIMEOUT_SECONDS):
                await asyncio.wrap_future(future)
            asyncio.get_running_loop().call_soon(self.sync_shop)  # after the response is sent
        return not (future.done() and future.exception())

    def sync_shop(self) -> None:
        """Apply a logged list to the state now, so that the next ranking does not have to."""
        with suppress(Exception):  # `tail_log` reports it.
            self.shop.synchronize()

    def _submit_list(self, events: Sequence[Event]) -> Future[int]:
        future = self.writer.submit_events(events)
        future.add_done_callback(partial(_record_lost_lists, events))
        return future

    async def _wait_for_loading(self) -> None:
        """Wait briefly for background loading, so that a request to an idle server sees a new model or import."""
        self._last_ranking_time = perf_counter()  # Under traffic, no other request waits.
        with suppress(Exception):  # The ranking gets the same error, and reports it.
            async with asyncio.timeout(LOADING_TIMEOUT_SECONDS):
                while not self.shop.synchronize():
                    await asyncio.sleep(0.01)


def _record_lost_lists(events: Sequence[Event], future: Future[int]) -> None:
    if error := future.exception():
        logger.error("a shown list could not be logged", exc_info=error)
        metrics.LOST_LISTS.inc(len({event.list for event in events}))
