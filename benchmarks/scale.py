"""Time and memory of each step on two simulated shops, one ten times the size of the other.

python -m benchmarks.scale [--events 30000000] [--max-cases N] [--evaluate PIPELINE] [--directory DIR]

Each step runs in its own process, on one thread. A run with `--directory` resumes after its last finished step.
It needs Linux, and at the full size about 8 GB of memory and 5 GB of disk.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import tomlkit

from benchmarks.common import build_baseline_call, measure_medians, print_header, print_row
from benchmarks.latency import build_requests
from reshelf import Shop
from reshelf.ranking.pipeline import PRESETS
from reshelf.store.compaction import SNAPSHOT_DIRECTORY

# A run of this size compiles the kernels, and measures a process's fixed memory overhead.
TINY_EVENT_COUNT = 30_000
STEPS = ("import", "train", "evaluate", "restart", "replay")
CALLS = {
    "`rank`, 25 items": lambda shop, visitor, items: shop.rank(items[:25], **visitor),
    "`rank`, 100 items": lambda shop, visitor, items: shop.rank(items[:100], **visitor),
    "`recommend`, purchase": lambda shop, visitor, _: shop.recommend(10, goal="purchase", **visitor),
    "`recommend`, view": lambda shop, visitor, _: shop.recommend(20, goal="view", **visitor),
}


def get_memory_bytes(field):
    """Return a memory `field` of this process in bytes. Unlike in `getrusage`, the parent's peak is not inherited."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1_024


def run_command(*arguments):
    from reshelf.cli import app

    sys.stdout = sys.stderr
    app(list(map(str, arguments)), standalone_mode=False)


def restart_shop(directory):
    """Open the shop, serve one request of each kind, and return the resident memory in bytes."""
    with Shop(directory) as shop:
        items = shop.recommend(100, user="u1").items
        for call in CALLS.values():
            call(shop, {"user": "u1"}, items)
        return get_memory_bytes("VmRSS")


def replay_log(directory):
    """Restart without a snapshot, as after an import or an upgrade."""
    shutil.rmtree(directory / SNAPSHOT_DIRECTORY, ignore_errors=True)
    return restart_shop(directory)


def measure_step(step, *arguments):
    resident = step(*arguments)
    return {"cpu": time.process_time(), "peak": get_memory_bytes("VmHWM"), "resident": resident}


def run_in_subprocess(step, *arguments):
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(measure_step, step, *arguments).result() | {"wall": time.perf_counter() - start}


def measure_costs(events, directory, options):
    data, shop = directory / "data", directory / "shop"
    if not (data / "items.parquet").exists():
        size_options = ("--events", events, "--items", events // 60, "--visitors", events // 15)
        run_in_subprocess(run_command, "simulate", data, *size_options)
    shop.mkdir(exist_ok=True)
    if options.max_cases:
        spec = {"sources": PRESETS["default"].sources}
        spec["reranker"] = {"method": "lambdamart", "max_cases": options.max_cases}
        (shop / "reshelf.toml").write_text(tomlkit.dumps({"pipelines": {"default": spec}}))
    steps = {
        "import": (run_command, "import", shop, data / "events.parquet", "--items", data / "items.parquet"),
        "train": (run_command, "train", shop),
        "restart": (restart_shop, shop),
        "replay": (replay_log, shop),
        "evaluate": (run_command, "evaluate", shop, "--pipeline", options.evaluate, "--sample", 0.1),
    }
    for name, step in steps.items():
        if not (directory / f"{name}.json").exists():
            (directory / f"{name}.json").write_text(json.dumps(run_in_subprocess(*step)))
    return {name: json.loads((directory / f"{name}.json").read_text()) for name in steps}


def print_costs(sizes, tiny, small, large):
    print_header("Step", *(f"{events:,} events: CPU s, wall s, peak GB" for events in sizes), "CPU ratio")
    for step in STEPS:
        cells = (
            f"{cost['cpu']:.1f}, {cost['wall']:.1f}, {cost['peak'] / 1e9:.2f}" for cost in (small[step], large[step])
        )
        print_row(step, *cells, f"{large[step]['cpu'] / small[step]['cpu']:.1f}")
    overhead = tiny["restart"]["resident"]
    print_header("Events", "Step", "Resident GB", "Bytes per event", f"Without the {overhead / 1e9:.2f} GB overhead")
    for (events, costs), step in product(zip(sizes, (small, large), strict=True), ("restart", "replay")):
        resident = costs[step]["resident"]
        bytes_per_event = round(resident / events), round((resident - overhead) / events)
        print_row(f"{events:,}", step, f"{resident / 1e9:.2f}", *bytes_per_event)


def print_latencies(sizes, directory):
    """Interleave the calls to both shops and the baseline call in one process."""
    with Shop(directory / str(sizes[0]) / "shop") as small, Shop(directory / str(sizes[1]) / "shop") as large:
        requests = list(zip(build_requests(small, 2_000), build_requests(large, 2_000), strict=False))
        calls = [
            lambda pair, call=call, shop=shop, shop_index=shop_index: call(shop, *pair[shop_index][:2])
            for call in CALLS.values()
            for shop_index, shop in enumerate((small, large))
        ]
        baseline, *times = measure_medians([build_baseline_call(), *calls], requests, seconds=10)
        # `rules` serves an objective for which model selection preferred it.
        pipelines = [call(requests[0]).pipeline for call in calls]
    cells = [f"{seconds / baseline:.2f} (`{pipeline}`)" for seconds, pipeline in zip(times, pipelines, strict=True)]
    print_header(f"× baseline latency ({baseline * 1e6:,.0f} µs)", *(f"{events:,} events" for events in sizes), "Ratio")
    for row, label in enumerate(CALLS):
        print_row(label, cells[2 * row], cells[2 * row + 1], f"{times[2 * row + 1] / times[2 * row]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=30_000_000, help="the event count of the larger shop")
    parser.add_argument("--max-cases", type=int, help="limits `default`'s training examples")
    parser.add_argument("--evaluate", default="default", metavar="PIPELINE")
    parser.add_argument("--directory", type=Path, help="keeps the shops and results for resuming")
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    sizes = (options.events // 10, options.events)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.directory or Path(temporary_directory)
        costs = [measure_costs(events, directory / str(events), options) for events in (TINY_EVENT_COUNT, *sizes)]
        print_costs(sizes, *costs)
        print_latencies(sizes, directory)


if __name__ == "__main__":
    main()
