"""The lifecycle of one process's online state: loading, tailing the log, snapshots, and rebuilds after a removal."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from reshelf.core.progress import show_step
from reshelf.errors import BusyError, StoreError, UnreachableError
from reshelf.state import snapshots
from reshelf.state.online_state import OnlineState
from reshelf.store.compaction import run_maintenance
from reshelf.store.event_log import EventLog

MAINTENANCE_INTERVAL_SECONDS = 5
# Cooldown after a rebuild, as a multiple of its duration. Limits rebuilds to 20% of wall time under repeated erasures.
REBUILD_COOLDOWN_FACTOR = 4

logger = logging.getLogger("reshelf")


class StateManager:
    """Keeps the online state synchronized with the event log, and snapshots or rebuilds it in the background.

    Args:
        lock: Guards the state. Maintenance holds it only while copying or swapping the state.
        on_rebuild: Called with a rebuilt state before it replaces the current one.
        max_inline_import_events: Larger imports trigger a background rebuild. None applies every import inline.
    """

    def __init__(
        self,
        log: EventLog,
        lock: AbstractContextManager[object],
        on_rebuild: Callable[[OnlineState], None] = lambda _: None,
        max_inline_import_events: int | None = None,
    ) -> None:
        self._log, self._lock, self._on_rebuild = log, lock, on_rebuild
        self._max_inline_import_events = max_inline_import_events
        self._state: OnlineState | None = None
        self._retrained_pipelines: list[str] = []
        self._maintenance_lock, self._thread_lock = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._next_maintenance_time = time.monotonic() + MAINTENANCE_INTERVAL_SECONDS
        self._next_rebuild_time = 0.0
        self._is_closing = self._has_replayed = False

    def sync_state(self) -> tuple[OnlineState, list[str]]:
        """Return the state, and the pipelines whose model has changed since the last call. The caller holds `lock`."""
        state = self._state
        if state is None or not self._log.journal.is_unchanged_since(state.offset):
            state = self._tail_log()
        self.schedule_maintenance()
        retrained_pipelines, self._retrained_pipelines = self._retrained_pipelines, []
        return state, retrained_pipelines

    def schedule_maintenance(self) -> None:
        """Start a maintenance cycle in a background thread, if one is due."""
        if time.monotonic() >= self._next_maintenance_time:
            with self._thread_lock:
                if not self._is_closing and not (self._thread and self._thread.is_alive()):
                    self._next_maintenance_time = time.monotonic() + MAINTENANCE_INTERVAL_SECONDS
                    self._thread = threading.Thread(target=self._try_maintenance, name="reshelf-maintenance")
                    self._thread.start()

    def wait_for_rebuild(self) -> None:
        """Tail the log, and wait up to 1 s for an outdated state to be rebuilt, which suffices for a small shop."""
        with self._lock:
            if self._state is None or not self._tail_log().is_outdated:
                return
        deadline = time.monotonic() + 1
        while self._state.is_outdated and time.monotonic() < deadline:
            self.schedule_maintenance()
            time.sleep(0.005)

    def run_maintenance(self, *, force: bool = False) -> None:
        """Run the maintenance that is due. Without `force`, a step whose lock another process holds is skipped."""
        with self._maintenance_lock:
            try:
                with suppress(BusyError):
                    run_maintenance(self._log, force=force)
            finally:  # Erased visitors must leave memory even if the disk is full.
                with suppress(BusyError):
                    self._rebuild_and_snapshot(force)

    def close(self) -> None:
        """Finish the maintenance that this process's writes have made due, so that the next process replays little."""
        with self._thread_lock:
            was_closed, self._is_closing = self._is_closing, True
        if self._thread:
            self._thread.join()
        if (self._log.has_new_records or (self._has_replayed and self._state)) and not was_closed:
            self._try_maintenance()

    def _tail_log(self) -> OnlineState:
        if self._state is None:
            state = snapshots.load_snapshot(self._log) or OnlineState()
            self._has_replayed = snapshots.is_snapshot_due(self._log)
            with show_step("Replaying the log") if self._has_replayed else nullcontext():
                state.apply_log(self._log)
            self._state = state
        was_outdated = self._state.is_outdated
        try:
            with suppress(UnreachableError):  # Ranking continues with the last state.
                self._retrained_pipelines += self._state.apply_log(
                    self._log, max_import_events=self._max_inline_import_events, fail_fast=True
                )
        except (KeyboardInterrupt, SystemExit, MemoryError):
            self._state = None  # It may hold a partly applied record, which would then count twice.
            raise
        if self._state.is_outdated and not was_outdated:
            self._next_maintenance_time = 0
        return self._state

    def _rebuild_and_snapshot(self, force: bool) -> None:
        with self._lock:
            is_outdated = self._state is not None and self._tail_log().is_outdated
        if is_outdated and not force and (self._is_closing or time.monotonic() < self._next_rebuild_time):
            return
        if force or snapshots.is_snapshot_due(self._log):
            is_foreground = threading.current_thread() is not self._thread
            # One process replays, and the others load its snapshot.
            with self._log.journal.acquire_lock("snapshot", wait=force):
                if force or snapshots.is_snapshot_due(self._log):
                    with show_step("Writing a snapshot") if is_foreground else nullcontext():
                        if is_outdated or self._state is None:
                            self._rebuild_state()
                        self._write_snapshot(force)
                    return
        if is_outdated:
            self._rebuild_state()

    def _rebuild_state(self) -> None:
        def is_cancelled() -> bool:
            return self._is_closing and self._state is not None

        start, is_first = time.monotonic(), self._state is None
        state = snapshots.load_snapshot(self._log) or OnlineState()
        state.apply_log(self._log, is_cancelled=is_cancelled)
        if not is_cancelled():
            self._on_rebuild(state)
        retrained_pipelines = state.apply_log(self._log, is_cancelled=is_cancelled)  # records appended since
        if not is_cancelled():
            with self._lock:
                self._state = state
                self._retrained_pipelines += retrained_pipelines
        if not is_first:
            end = time.monotonic()
            self._next_rebuild_time = end + REBUILD_COOLDOWN_FACTOR * (end - start - 1)  # The first second is exempt.

    def _write_snapshot(self, wait: bool) -> None:
        if self._is_closing and not wait:  # No request can be blocked, so the state needs no copy.
            with self._lock:
                self._copy_and_save(None, wait)
        else:
            self._copy_and_save(snapshots.allocate_buffers(self._state) if self._state else {}, wait)

    def _copy_and_save(self, buffers: snapshots.Buffers | None, wait: bool) -> None:
        with self._lock:
            if (state := self._tail_log()).is_outdated:
                return
            offset, state_copy = state.offset, snapshots.copy_state(state, buffers)
        snapshots.save_snapshot(self._log, offset, state_copy, wait=wait)

    def _try_maintenance(self) -> None:
        try:
            self.run_maintenance()
        except StoreError as error:
            logger.warning("maintenance failed and will be retried: %s", error)
        except Exception:
            logger.exception("maintenance failed and will be retried")
