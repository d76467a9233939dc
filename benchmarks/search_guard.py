"""Measures on The Home Depot's ratings whether personalization promotes poor matches, with the guard and without.

    python -m benchmarks.search_guard [--queries 1000]

The models are trained on a simulated log whose lists have no engine scores, so they ignore text relevance.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from statistics import mean

import numpy as np
import polars as pl

from benchmarks.search_common import load_homedepot
from reshelf import Shop
from reshelf.events.simulator import simulate

MIN_GOOD_RATING = 2.3
WINDOW_SIZE = 100
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def compute_ndcg(items: list[str], ratings: dict[str, float]) -> float:
    """Return NDCG@10. An item's gain is its rating minus 1, or 0 if it is unrated for the query."""
    gains, ideal = [ratings.get(item, 1) - 1 for item in items[:10]], sorted(ratings.values(), reverse=True)[:10]
    return np.dot(gains, DISCOUNTS[: len(gains)]) / np.dot(np.subtract(ideal, 1), DISCOUNTS[: len(ideal)])


def iter_shops(directory: str, items: pl.DataFrame) -> Iterator[tuple[str, Shop, str]]:
    simulation = simulate(15_000, seed=1)
    is_interaction = ~pl.col("type").is_in(["impression", "search"])
    interactions = simulation.events.filter(is_interaction).drop("query", "list", "position")
    logs = {"default, from a log with lists": simulation.events, "default, from a log without": interactions}
    for index, (name, events) in enumerate(logs.items()):
        with Shop(f"{directory}/{index}") as shop:
            shop.import_files(events, simulation.items)
            shop.train()
            shop.import_files(items=items)
            if index == 0:
                yield "rules", shop, "rules"
            assert shop.search("drill").pipeline == "default"
            yield name, shop, "default"


def compute_metrics(
    shop: Shop, pipeline: str, catalog: list[str], queries: dict[str, dict[str, float]]
) -> dict[str, float]:
    rng, metrics = random.Random(0), defaultdict(list)
    for query, ratings in queries.items():
        hits = shop.search(query, WINDOW_SIZE, pipeline="original").items
        poor_hits = [item for item in hits[WINDOW_SIZE // 2 :] if ratings.get(item, 0) < 2]
        if len(poor_hits) < 3 or not any(ratings.get(item, 0) >= MIN_GOOD_RATING for item in hits[:10]):
            continue
        good_hits = [item for item in hits[10:] if ratings.get(item, 0) >= MIN_GOOD_RATING][:1]
        unrelated_items = rng.sample(catalog, 5)
        histories = {"none": [], "unrelated": unrelated_items, "poor": rng.sample(poor_hits, 3), "good": good_hits}
        metrics["engine"].append(compute_ndcg(hits, ratings))
        for kind, viewed in histories.items():
            context = {"events": [{"type": "view", "item": item} for item in viewed], "pipeline": pipeline}
            # Without the engine's scores, there is no guard.
            pages = {
                "on": shop.search(query, **context).items,
                "off": shop.rank(hits, query=query, **context).items[:10],
            }
            for guard, page in pages.items():
                metrics[f"{kind} {guard}"].append(compute_ndcg(page, ratings))
                metrics[f"{kind} {guard} promoted"] += [item in page for item in viewed]
    return {name: mean(values) for name, values in metrics.items() if values} | {"count": len(metrics["engine"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=1_000)
    items, queries = load_homedepot(parser.parse_args().queries)
    print("| Pipeline | Guard | No history | Unrelated | Poor hits | Poor hits promoted | Good hits promoted |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name, shop, pipeline in iter_shops(directory, items):
            metrics = compute_metrics(shop, pipeline, items["item"].to_list(), queries)
            for guard in ("on", "off"):
                cells = [f"{metrics[f'{kind} {guard}']:.3f}" for kind in ("none", "unrelated", "poor")]
                cells += [f"{metrics[f'{kind} {guard} promoted']:.0%}" for kind in ("poor", "good")]
                print(f"| {name} | {guard} | {' | '.join(cells)} |", flush=True)
    print(f"\nNDCG@10 on {metrics['count']} queries. In the engine's order: {metrics['engine']:.3f}.")


if __name__ == "__main__":
    main()
