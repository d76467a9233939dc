"""Times the store: restarts, maintenance during requests, erasure, and the latency that Redis adds to each call.

    python -m benchmarks.store [--events 3000000] [--redis URL]

The log is synthetic, with many ids: a session for every 5 events, a user for every 15, an item for every 60.
`--redis` needs an empty database, and does not clear it afterwards.
"""

import argparse
import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from reshelf import Shop
from reshelf.state import snapshots
from reshelf.state.online_state import OnlineState

ITEMS = [f"item-{index}" for index in range(100)]


def import_synthetic_events(shop: Shop, event_count: int) -> None:
    index, session = pl.col("index"), pl.col("index") // 5
    with shop.log.begin_import() as transaction:
        for start in range(0, event_count, 1_000_000):
            rows = pl.select(index=pl.int_range(start, min(start + 1_000_000, event_count))).select(
                time=pl.from_epoch(1_700_000_000 + index * 7_776_000 // event_count).dt.replace_time_zone("UTC"),
                type=pl.lit("view"),
                item=pl.format("item-{}", pl.min_horizontal(index.hash(n) % (event_count // 60) for n in (1, 2))),
                user=pl.format("user-{}", session.hash(3) % (event_count // 15)),
                session=pl.format("session-{}", session.hash(4)),
            )
            transaction.add_events(rows)


def measure_seconds(operation: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    operation()
    return clock() - start


def measure_median(operation: Callable[[], object], repeat_count: int = 300) -> float:
    return float(np.median([measure_seconds(operation) for _ in range(repeat_count)]))


def rank_items(shop: Shop) -> None:
    shop.rank(ITEMS, user="user-1")


def measure_latency_during(shop: Shop, label: str, operation: Callable[[], object]) -> None:
    """Print the latency of a request sent every 2 ms while another thread runs `operation`."""
    worker, latencies, start = threading.Thread(target=operation), [], time.perf_counter()
    worker.start()
    while worker.is_alive() or len(latencies) < 10:
        latencies.append(measure_seconds(lambda: (time.sleep(0.002), rank_items(shop))) - 0.002)
    median, p99, maximum = 1_000 * np.quantile(latencies, [0.5, 0.99, 1])
    elapsed = time.perf_counter() - start
    print(f"{label:<28}{elapsed:7.2f} s   rank: median {median:.1f} ms, p99 {p99:.0f} ms, max {maximum:.0f} ms")


def measure_maintenance(directory: Path, event_count: int) -> None:
    with Shop(directory) as shop:
        import_synthetic_events(shop, event_count)
        replay_seconds = measure_seconds(lambda: OnlineState().apply_log(shop.log), time.process_time)
        shop.maintain()
        load_seconds = measure_seconds(lambda: snapshots.load_snapshot(shop.log), time.process_time)
        size = sum(path.stat().st_size for path in directory.glob("snapshots/*")) / event_count
        print(f"{'Replaying the log':<28}{replay_seconds:7.2f} CPU s")
        details = f"{replay_seconds / load_seconds:.1f}× as fast, {size:.0f} bytes per event"
        print(f"{'Loading the snapshot':<28}{load_seconds:7.2f} CPU s   {details}")

        for index in range(4_000):
            shop.observe([{"type": "view", "item": ITEMS[index % 100], "user": f"user-{index}"}])
        rank_items(shop)
        measure_latency_during(shop, "Idle", lambda: time.sleep(1))
        measure_latency_during(shop, "Compacting", shop.log.compact)
        measure_latency_during(shop, "Writing a snapshot", lambda: shop.maintain(force=True))
        measure_latency_during(shop, "Erasing a user", lambda: shop.forget("user-2"))
        measure_latency_during(shop, "The rest of the rebuild", shop.maintain)


def measure_calls(directory: Path, label: str) -> None:
    event = {"type": "view", "item": "item-1", "user": "user-1"}
    with Shop(directory) as shop:
        shop.observe([event | {"item": item} for item in ITEMS])
        rank_items(shop)
        ranking = measure_median(lambda: rank_items(shop))
        single = measure_median(lambda: shop.observe([event]))
        batch = measure_median(lambda: shop.observe([event] * 100), 50)
    print(f"{label:<12}rank {ranking * 1e3:.2f} ms, 1 event {single * 1e3:.2f} ms, 100 events {batch * 1e3:.2f} ms")


def measure_sqlite_commit(path: Path) -> None:
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body)")
    commit = measure_median(lambda: database.execute("INSERT INTO rows VALUES (?)", (os.urandom(60),)))
    print(f"A plain SQLite commit takes {commit * 1e3:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--redis", metavar="URL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measure_sqlite_commit(Path(directory, "bare.sqlite"))
        measure_calls(Path(directory, "embedded"), "Embedded")
        if options.redis:
            Path(directory, "replica").mkdir()
            Path(directory, "replica", "reshelf.toml").write_text(f"[store]\nurl = {options.redis!r}\n")
            measure_calls(Path(directory, "replica"), "On Redis")
        measure_maintenance(Path(directory, "large"), options.events)


if __name__ == "__main__":
    main()
