"""Admission control: queues rankings, and rejects those that would wait longer than `QUEUE_TIMEOUT_SECONDS`."""

import asyncio
from collections import deque
from time import perf_counter

from reshelf.service.errors import make_overload_error

QUEUE_TIMEOUT_SECONDS = 0.5
# Every response, even a rejection, takes several event loop iterations, so ranking time per iteration is limited.
ITERATION_BUDGET_SECONDS = 0.02
# Caps each sample of the moving average: one slow request, or a pause of the whole machine, is not overload.
MAX_SAMPLE_SECONDS = 0.05
SMOOTHING_FACTOR = 0.1


class AdmissionController:
    def __init__(self) -> None:
        self._waiters: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._mean_seconds = 0.001  # exponential moving average of a ranking's duration
        self._iteration_seconds = 0.0
        self._is_scheduled = False

    async def acquire_slot(self) -> None:
        """Wait until the caller may rank. Raises a 503 `HTTPException` if the wait would be, or was, too long."""
        if not self._waiters and self._iteration_seconds < ITERATION_BUDGET_SECONDS:
            return
        now = perf_counter()
        longest_wait = now - self._waiters[0][0] if self._waiters else 0
        if max(longest_wait, len(self._waiters) * self._mean_seconds) > QUEUE_TIMEOUT_SECONDS:
            raise make_overload_error()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((now, waiter))
        await waiter
        if perf_counter() - now > 2 * QUEUE_TIMEOUT_SECONDS:  # The queue was slower than estimated.
            raise make_overload_error()

    def record_duration(self, seconds: float) -> None:
        """Record the duration of a finished ranking."""
        self._iteration_seconds += seconds
        self._mean_seconds += SMOOTHING_FACTOR * (min(seconds, MAX_SAMPLE_SECONDS) - self._mean_seconds)
        self._schedule_release()

    def _schedule_release(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._release_waiters)

    def _release_waiters(self) -> None:
        self._iteration_seconds, self._is_scheduled = 0.0, False
        for _ in range(min(len(self._waiters), 1 + int(ITERATION_BUDGET_SECONDS / self._mean_seconds))):
            _, waiter = self._waiters.popleft()
            if not waiter.cancelled():
                waiter.set_result(None)
        if self._waiters:
            self._schedule_release()
