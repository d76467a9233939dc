"""A worker's background tasks: tailing the log, evicting erased lists and scheduled retraining."""

import asyncio
import logging
import logging.config
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from reshelf.api.hooks import ServiceHooks
from reshelf.core.progress import console
from reshelf.errors import ModelPinnedError, StoreError
from reshelf.service import json_logging, metrics
from reshelf.service.runtime.child_process import exit_with_parent
from reshelf.shop import Shop
from reshelf.state.manager import MAINTENANCE_INTERVAL_SECONDS

TAIL_INTERVAL_SECONDS = 0.1
MAX_RETRAIN_POLL_SECONDS = 60

logger = logging.getLogger("reshelf")


async def tail_log(shop: Shop) -> None:
    """Keep even an idle worker synchronized. `synchronize` also starts store maintenance in a thread when it is due."""
    while True:
        try:
            shop.synchronize()
        except Exception:
            logger.exception("tailing the log failed")
        await asyncio.sleep(TAIL_INTERVAL_SECONDS)


async def evict_erased_lists(shop: Shop) -> None:
    """Evict the saved search orders of visitors whom another process erased."""
    while True:
        await asyncio.sleep(MAINTENANCE_INTERVAL_SECONDS)
        with suppress(StoreError):  # `tail_log` reports it.
            await asyncio.to_thread(shop.searcher.pagination.evict_erased)


async def retrain_on_schedule(shop: Shop) -> None:
    """Retrain every `serving.retrain_hours`. Every worker polls, and the first to acquire the lock trains."""
    interval_seconds = shop.config.serving.retrain_hours * 3600
    # The last run's time is this file's mtime, so that a restart does not postpone the next run.
    marker_path = shop.directory / "retraining.done"
    while interval_seconds:
        try:
            with suppress(Timeout), FileLock(shop.directory / "retraining.lock", blocking=False):
                if not marker_path.exists():
                    marker_path.touch()
                elif time.time() - marker_path.stat().st_mtime >= interval_seconds:
                    await _run_training_process(shop.directory)
                    marker_path.touch()
        except OSError:
            logger.exception("retraining cannot start")
        await asyncio.sleep(min(interval_seconds / 4, MAX_RETRAIN_POLL_SECONDS))


async def _run_training_process(directory: Path) -> None:
    # Spawned, because LightGBM hangs in a forked child.
    process = multiprocessing.get_context("spawn").Process(target=_train_in_child_process, args=(directory,))
    process.start()
    try:
        while process.is_alive():
            await asyncio.sleep(0.2)
    finally:
        process.kill()
        process.join()
    outcome, level = ("failed", logging.ERROR) if process.exitcode else ("done", logging.INFO)
    logger.log(level, "retraining %s", outcome, extra={"fields": {"exit_status": process.exitcode}})
    metrics.RETRAININGS.labels(outcome).inc()


def _train_in_child_process(directory: Path) -> None:
    exit_with_parent()
    os.nice(19)
    logging.config.dictConfig(json_logging.LOGGING_CONFIG)
    console.quiet = True
    sys.exit(0 if train_all_pipelines(directory) else 1)


def train_all_pipelines(directory: Path) -> bool:
    """Train `default` and every other pipeline with a model, except rolled-back ones. Return False if any failed."""
    succeeded = True
    with Shop(directory, hooks=ServiceHooks(keeps_rollbacks=True)) as shop:
        for pipeline in dict.fromkeys(["default", *shop.models.list_pipelines()]):
            try:
                shop.models.check_replaceable(pipeline)  # Saving checks again, but only after training.
                logger.info("trained %s", pipeline, extra={"fields": {"version": shop.train(pipeline).version}})
            except ModelPinnedError as error:
                logger.warning("%s", error)
            except Exception:
                logger.exception("training %s failed: run `reshelf train` for the error", pipeline)
                succeeded = False
    return succeeded
