"""Shared helpers: the public data sets, the baseline latency, timing and Markdown output."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np

from reshelf import Shop

DATA_DIRECTORY = Path(os.environ.get("RESHELF_DATA", Path(__file__).parents[2] / "shared" / "data"))


def get_dataset_directory(name):
    """Return the directory of a public data set. If it is missing, skip the benchmark by exiting with status 0."""
    if not (DATA_DIRECTORY / name).exists():
        print(
            f"Skipped: {DATA_DIRECTORY / name} is missing. Set RESHELF_DATA to the data sets' directory.",
            file=sys.stderr,
        )
        sys.exit(0)
    return DATA_DIRECTORY / name


def find_catalog(directory):
    return directory / "items.parquet" if (directory / "items.parquet").exists() else None


@contextmanager
def open_temporary_shop(events, items=None):
    with tempfile.TemporaryDirectory() as directory, Shop(directory) as shop:
        shop.import_files(events, items)
        yield shop


def build_baseline_call():
    """Return the call that defines the baseline latency.

    It is LightGBM's own `predict` on one thread, for 100 rows of 43 features and 200 trees of 31 leaves.
    """
    import lightgbm

    rows = np.random.default_rng(0).normal(size=(20_000, 43))
    labels = rows[:, 0] + rows[:, 1] * rows[:, 2] + np.random.default_rng(1).normal(size=len(rows)) > 1
    parameters = {"objective": "binary", "num_leaves": 31, "verbose": -1}
    model = lightgbm.train(parameters, lightgbm.Dataset(rows, labels), 200)
    return lambda _: model.predict(rows[:100], num_threads=1)


def measure_medians(calls, arguments, seconds=2.0, batch_size=20):
    """Return each call's median seconds. Batches are interleaved, so that load on the host affects all calls alike."""
    times, inputs = [[] for _ in calls], [cycle(arguments) for _ in calls]
    for call in calls:
        call(arguments[0])  # Loads and compiles.
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for call, durations, call_inputs in zip(calls, times, inputs, strict=True):
            for _ in range(batch_size):
                argument, start = next(call_inputs), time.perf_counter()
                call(argument)
                durations.append(time.perf_counter() - start)
    return [statistics.median(durations) for durations in times]


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
