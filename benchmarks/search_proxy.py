"""Times searches of The Home Depot's catalog through the proxy, against querying the engine directly.

    python -m benchmarks.search_proxy $(.ci/opensearch start) [--queries 400] [--warm-up 40]

The first run loads an index and trains a shop on a simulated log of those products. Later runs reuse both.
Every timed query is new to the proxy.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import polars as pl
from opensearchpy import OpenSearch

from benchmarks.common import print_header, print_row
from benchmarks.search_common import load_homedepot
from reshelf import Shop
from reshelf.events.simulator import simulate
from reshelf.search import indexing
from tests.integration.servers import run_server

INDEX, EXTERNAL_INDEX = "reshelf-benchmark", "reshelf-benchmark-by-id"
SHOP_DIRECTORY = Path(tempfile.gettempdir(), "reshelf-search-benchmark")
INDICES = {"doc values": INDEX, "`_id`": EXTERNAL_INDEX}
QUERY_SET_COUNT = 9  # One disjoint set of queries for each measurement, and one for the warm-up.
# The server uses a copy, because the lists that one run logs would affect the next run.
SERVED_DIRECTORY = SHOP_DIRECTORY.with_suffix(".served")
BODY_BY_LABEL = {"plain": {}, "highlighted": {"highlight": {"fields": {"title": {}}}}}
# This key does not change the response, but any unknown key disables the proxy's two-phase fetch.
SINGLE_PHASE_BODY = {"explain": False}


def prepare_shop(engine: OpenSearch, url: str, items: pl.DataFrame) -> list[str]:
    """Train the shop and load the indices unless they exist. Return the shop's user ids."""
    simulation = simulate(100_000, seed=1)  # With far fewer events, model selection would choose `rules`.
    with Shop(SHOP_DIRECTORY, search_url=url, search_index=INDEX) as shop:
        if not shop.models.list_versions("default"):
            id_mapping = dict(zip(simulation.items["item"].unique(maintain_order=True), items["item"], strict=False))
            shop.import_files(simulation.events.with_columns(pl.col("item").replace(id_mapping)), items)
            shop.train()
        if not engine.indices.exists(index=EXTERNAL_INDEX):
            indexing.index_catalog(shop.searcher)
            # The same documents in an index that Reshelf did not create, so it can read ids only from `_id`.
            title = {"type": "text", "analyzer": "english"}
            engine.indices.create(index=EXTERNAL_INDEX, body={"mappings": {"properties": {"title": title}}})
            engine.reindex(body={"source": {"index": INDEX}, "dest": {"index": EXTERNAL_INDEX}}, refresh=True)
    return simulation.events["user"].drop_nulls().unique().sort().to_list()


def measure_medians(calls: dict[str, Callable], queries: list[str], users: list[str]) -> dict[str, float]:
    """Return each call's median milliseconds. The calls are interleaved in random order."""
    rng, times = random.Random(0), defaultdict(list)
    for query in queries:
        user = rng.choice(users)
        for name in rng.sample(list(calls), len(calls)):
            start = time.perf_counter()
            calls[name](query, user)
            times[name].append(1_000 * (time.perf_counter() - start))
    return {name: median(values) for name, values in times.items()}


def send_search(client: OpenSearch, index: str, body: dict, query: str, user: str) -> dict:
    body = {"query": {"match": {"title": query}}, **body}
    return client.search(index=index, body=body, headers={"X-Reshelf-User": user})


def compare_latencies(
    label: str, engine: Callable, proxy: Callable, body: dict, queries: list[str], users: list[str]
) -> None:
    calls = {
        "page": partial(engine, body),
        "window": partial(engine, body | {"size": 100}),
        "proxy": partial(proxy, body),
    }
    print_times(label, *map(measure_medians(calls, queries, users).get, calls))


def print_times(label: str, page: float, window: float, proxy: float) -> None:
    print_row(label, *(f"{ms:.2f} ms" for ms in (page, window, proxy)), f"{proxy / window:.2f}", f"{proxy / page:.2f}")


def time_back_to_back(url: str, index: str, size: int, queries: list[str], users: list[str]) -> list[float]:
    """Return each query's milliseconds from a minimal client on one connection, which leaves the proxy no idle time."""
    http, times = HTTPConnection(urlsplit(url).netloc), []
    for query in queries:
        body = json.dumps({"query": {"match": {"title": query}}, "size": size}).encode()
        headers = {"Content-Type": "application/json", "X-Reshelf-User": random.choice(users)}
        start = time.perf_counter()
        http.request("POST", f"/{index}/_search", body, headers)
        assert "hits" in json.load(http.getresponse())
        times.append(1_000 * (time.perf_counter() - start))
    http.close()
    return times


def measure_back_to_back(targets: tuple[tuple[str, int], ...], queries: list[str], users: list[str]) -> list[float]:
    """Return the median for each (URL, page size) target. They are interleaved, so host load affects them alike."""
    times = [[] for _ in targets]
    for start in range(0, len(queries), 50):
        for target_times, (url, size) in zip(times, targets, strict=True):
            target_times += time_back_to_back(url, INDEX, size, queries[start : start + 50], users)
    return list(map(median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--queries", type=int, default=400, help="the query count for each row")
    parser.add_argument("--warm-up", type=float, default=40, metavar="SECONDS")
    options = parser.parse_args()
    items, ratings = load_homedepot(QUERY_SET_COUNT * options.queries)
    engine = OpenSearch(options.url, timeout=600)
    users = prepare_shop(engine, options.url, items)
    warmup_queries, *query_sets = (list(ratings)[offset::QUERY_SET_COUNT] for offset in range(QUERY_SET_COUNT))

    print_header("Search", "Page alone", "100 hits", "Through Reshelf", "× 100 hits", "× page")
    shutil.rmtree(SERVED_DIRECTORY, ignore_errors=True)
    shutil.copytree(SHOP_DIRECTORY, SERVED_DIRECTORY)
    search_options = ("--search-url", options.url, "--search-index", f"{INDEX},{EXTERNAL_INDEX}")
    with run_server(SERVED_DIRECTORY, *search_options) as server:
        proxy, warmup_end = OpenSearch(server.url), time.monotonic() + options.warm_up
        while time.monotonic() < warmup_end:  # A new engine's JIT compiler occupies a core during warm-up.
            for index, url, size in product((INDEX, EXTERNAL_INDEX), (options.url, server.url), (100, 10)):
                time_back_to_back(url, index, size, warmup_queries, users)
        ranking_count = server.get_metric("reshelf_rankings_total", pipeline="default")
        assert ranking_count, f"expected `default` to serve, got the fallback: delete {SHOP_DIRECTORY}"

        for (ids, index), (label, body) in product(INDICES.items(), BODY_BY_LABEL.items()):
            search_calls = (partial(send_search, client, index) for client in (engine, proxy))
            compare_latencies(f"{label}, ids from {ids}", *search_calls, body, query_sets.pop(), users)
        direct = partial(send_search, engine, INDEX)
        proxied = partial(send_search, proxy, INDEX)
        compare_latencies("the whole window is loaded", direct, proxied, SINGLE_PHASE_BODY, query_sets.pop(), users)
        for size in (10, 100):
            targets = ((options.url, size), (options.url, 100), (server.url, size))
            print_times(f"page of {size}, back to back", *measure_back_to_back(targets, query_sets.pop(), users))
        assert not server.get_metric("reshelf_fallbacks_total")

    with Shop(SHOP_DIRECTORY) as shop:
        calls = {"search": lambda query, user: shop.search(query, user=user)}
        embedded_ms = measure_medians(calls, query_sets.pop(), users)["search"]
    print(f"\nShop.search on the embedded engine: {embedded_ms:.2f} ms")


if __name__ == "__main__":
    main()
