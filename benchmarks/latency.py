"""Latency of whole `Shop.rank` and `Shop.recommend` calls, relative to the baseline latency, for varied requests.

python -m benchmarks.latency [SHOP]...        a simulated shop if none is given
"""

import random
import sys

import polars as pl

from benchmarks.common import build_baseline_call, measure_medians, open_temporary_shop, print_header, print_row
from reshelf import Shop
from reshelf.events.simulator import simulate


def build_requests(shop, count=500):
    """Return (visitor, item ids, priced items) for the latest sessions. Items are sampled uniformly from the log."""
    events = shop.log.scan_events().tail(200_000).collect().filter(pl.col("item").is_not_null())
    views = events.filter(type="view").unique("session", keep="last", maintain_order=True).tail(count)
    items, rng = events["item"].unique(maintain_order=True).to_list(), random.Random(0)
    visitors = views.select("user", "session", "time").to_dicts()
    lists = [rng.sample(items, min(1_000, len(items))) for _ in visitors]
    priced_lists = [[{"item": item, "price": 20.0} for item in item_list[:100]] for item_list in lists]
    return list(zip(visitors, lists, priced_lists, strict=True))


def print_latencies(name, shop, baseline_call):
    def make_rank_call(length):
        return lambda request: shop.rank(request[1][:length], **request[0])

    calls = {
        "`rank`, 25 items": make_rank_call(25),
        "`rank`, 100 items": make_rank_call(100),
        "`rank`, 100 items with prices": lambda request: shop.rank(request[2], **request[0]),
        "`recommend`, purchase": lambda request: shop.recommend(10, goal="purchase", **request[0]),
        "`recommend`, view": lambda request: shop.recommend(20, goal="view", **request[0]),
    }
    requests = build_requests(shop)
    if len(requests[0][1]) == 1_000:
        calls["`rank`, 1,000 items"] = make_rank_call(1_000)
    baseline_seconds, *times = measure_medians([baseline_call, *calls.values()], requests, seconds=4)
    print_header(name, "µs", f"× baseline latency ({baseline_seconds * 1e6:,.0f} µs)")
    for label, seconds in zip(calls, times, strict=True):
        print_row(label, f"{seconds * 1e6:,.0f}", f"{seconds / baseline_seconds:.2f}")


def main():
    baseline_call = build_baseline_call()
    for directory in sys.argv[1:]:
        with Shop(directory) as shop:
            print_latencies(directory, shop, baseline_call)
    if not sys.argv[1:]:
        simulation = simulate(200_000, seed=7)
        with open_temporary_shop(simulation.events, simulation.items) as shop:
            shop.train()
            print_latencies("Simulated, 200,000 events", shop, baseline_call)


if __name__ == "__main__":
    main()
