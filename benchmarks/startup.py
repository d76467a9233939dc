"""Kernel compilation time of the first run, and startup time of later runs.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.common import print_header, print_row
from reshelf import Shop
from reshelf.events.simulator import simulate

REQUEST_SCRIPT = """
import sys, reshelf
shop = reshelf.Shop(sys.argv[1])
shop.rank(["a", "b"], user="u")
shop.recommend(user="u")
"""


def time_process(cache_directory, *arguments):
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def main():
    simulation = simulate(15_000)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as cache_directory:
        with Shop(directory) as shop:
            shop.import_files(simulation.events, simulation.items)
        cold_train, warm_train = (time_process(cache_directory, "-m", "reshelf", "train", directory) for _ in range(2))
        cold_request = time_process(cache_directory, "-c", REQUEST_SCRIPT, directory)
        commands = (("-c", REQUEST_SCRIPT, directory), ("-m", "reshelf", "--help"), ("-c", "import numba, polars"))
        warm_request, help_time, baseline = (
            min(time_process(cache_directory, *command) for _ in range(3)) for command in commands
        )
    compilation = cold_train - warm_train + cold_request - warm_request
    print_header("Step", "Seconds", "× importing Numba and Polars")
    for step, seconds in {
        "Compiling the kernels of `train`, `rank` and `recommend`, once": compilation,
        "`reshelf --help`": help_time,
        "A new process opens a trained shop, ranks and recommends": warm_request,
    }.items():
        print_row(step, f"{seconds:.2f}", f"{seconds / baseline:.1f}")


if __name__ == "__main__":
    main()
