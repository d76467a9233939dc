"""Times `reshelf import` on a large CSV file, against Polars reading that file and writing it as Parquet.

    python -m benchmarks.importing [--rows 10000000]

The file is synthetic, in the layout of REES46's public logs: nine columns, with a catalog inside the events.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GENERATOR_SCRIPT = """
import sys
import polars as pl

rows, item, session = int(sys.argv[2]), pl.col("item"), pl.col("session")
pl.LazyFrame().select(n=pl.int_range(rows)).with_columns(
    item=pl.min_horizontal(pl.col("n").hash(1) % 100_000, pl.col("n").hash(2) % 100_000),
    session=(pl.col("n") + pl.col("n").hash(3).mod(2_000).cast(pl.Int64)) // 6,
).select(
    event_time=pl.from_epoch(1_569_888_000 + pl.col("n") * 2_592_000 // rows).dt.to_string("%F %T UTC"),
    event_type=(pl.col("n").hash(4) % 50).replace_strict({0: "purchase", 1: "cart", 2: "cart"}, default="view"),
    product_id=item + 1_000_000,
    category_id=item % 600 + 2_053_013_552_326_770_905,
    category_code=pl.format("group{}.shelf{}", item % 12, item % 600),
    brand=pl.format("brand{}", item % 3_000),
    price=item.hash(5) % 50_000 / 100,
    user_id=session.hash(6) % (rows // 15) + 500_000_000,
    user_session=pl.format("{}-{}", session.hash(7), session.hash(8) % 10**15),
).sink_csv(sys.argv[1])
"""
BASELINE_SCRIPT = "import sys, polars as pl; pl.read_csv(sys.argv[1]).write_parquet(sys.argv[2])"


def measure_process(*arguments: object) -> tuple[float, float, float]:
    """Run a Python process, and return its elapsed seconds, CPU seconds and peak memory in megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        file, shop = Path(directory, "events.csv"), Path(directory, "shop")
        measure_process("-c", GENERATOR_SCRIPT, file, rows)
        print(f"{rows:,} rows, {file.stat().st_size / 2**20:,.0f} MB")
        timings = {
            "Polars, CSV to Parquet": measure_process("-c", BASELINE_SCRIPT, file, Path(directory, "events.parquet")),
            "reshelf import": measure_process("-m", "reshelf", "import", shop, file),
            "the same file again": measure_process("-m", "reshelf", "import", shop, file),
        }
    baseline = timings["Polars, CSV to Parquet"][0]
    for name, (seconds, cpu_seconds, megabytes) in timings.items():
        print(
            f"{name:<24}{seconds:6.1f} s {seconds / baseline:5.1f}× {cpu_seconds:6.1f} CPU s"
            f" {rows / seconds:11,.0f} rows/s {megabytes:7,.0f} MB"
        )


if __name__ == "__main__":
    main()
