"""Logs the pages that the proxy served, after their responses have been sent."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from reshelf.events.schema import Event
from reshelf.search.pagination import ServedPage

# Must be below `pagination.SAVED_ORDER_TIMEOUT_SECONDS`, for which another process waits for a first page's order.
FLUSH_INTERVAL_SECONDS = 0.05

logger = logging.getLogger("reshelf")


class PageLogBuffer:
    """With `batch_writes`, pages served within `FLUSH_INTERVAL_SECONDS` of a write share the next write and sync."""

    def __init__(
        self,
        submit_events: Callable[[Sequence[Event]], Future[int]],
        on_written: Callable[[], None],
        batch_writes: bool,
    ) -> None:
        self._submit_events, self._on_written = submit_events, on_written
        self._interval_seconds = FLUSH_INTERVAL_SECONDS if batch_writes else 0
        self._pages: list[ServedPage] = []
        self._timer: asyncio.TimerHandle | None = None

    def add_pages(self, pages: Sequence[ServedPage]) -> None:
        self._pages += pages
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(0, self._flush_and_reschedule)

    def flush(self) -> None:
        """Submit the buffered pages now, so that they precede their visitors' later events in the log."""
        pages, self._pages = self._pages, []
        if pages:
            try:
                future = self._submit_events([event for page in pages for event in page.build_events()])
            except Exception:  # The responses have been sent, so the error can only be logged.
                logger.exception("a served page could not be submitted to the log")
            else:
                asyncio.wrap_future(future).add_done_callback(lambda done: done.exception() or self._on_written())

    def _flush_and_reschedule(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(self._interval_seconds, self._flush_and_reschedule) if self._pages else None
        self.flush()
