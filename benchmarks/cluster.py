"""Feature rows, training and evaluation on a local Dask cluster, against one process. The log is simulated."""

import argparse
import time

from distributed import LocalCluster

from benchmarks.common import open_temporary_shop, print_header, print_row
from reshelf.events.simulator import simulate

OPERATIONS = {
    "rows": lambda shop, cluster: shop.feature_rows("next", cluster=cluster),
    "train": lambda shop, cluster: shop.train(cluster=cluster),
    "evaluate": lambda shop, cluster: shop.evaluate(cluster=cluster),
}


def measure_seconds(operation, shop, cluster):
    start = time.perf_counter()
    OPERATIONS[operation](shop, cluster)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--operation", choices=OPERATIONS, action="append")
    options = parser.parse_args()
    simulation = simulate(options.events, seed=1)
    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster_options = {"threads_per_worker": 1, "host": "127.0.0.1", "scheduler_kwargs": scheduler_options}
    with (
        open_temporary_shop(simulation.events, simulation.items) as shop,
        LocalCluster(n_workers=options.workers, **cluster_options) as cluster,
    ):
        addresses = (None, cluster.scheduler_address)
        for address in addresses:  # Loads the kernels.
            shop.feature_rows("next", max_cases=50, cluster=address)
        print_header("Operation", "One process", f"{options.workers} workers", "Speedup")
        for operation in options.operation or OPERATIONS:
            local, distributed = (measure_seconds(operation, shop, address) for address in addresses)
            print_row(operation, f"{local:.1f} s", f"{distributed:.1f} s", f"{local / distributed:.2f}")


if __name__ == "__main__":
    main()
