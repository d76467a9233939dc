"""Times shop rules, A/B tests and `explain`, each against the same request without it.

    python -m benchmarks.rules [--items 500000]

The shop is simulated, with `default` trained. The last rows are timed after its catalog has grown to `--items`.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.common import measure_medians
from reshelf import Shop
from reshelf.events.simulator import simulate

EXPERIMENT_CONFIG = '[experiment]\nname = "x"\narms = {a = {}, b = {}}'


def print_comparison(title, baseline, variant, users):
    medians = measure_medians([baseline, variant], users, seconds=1.0, batch_size=1)
    before, after = (seconds * 1e6 for seconds in medians)
    print(f"{title:<52}{before:>9,.0f} µs{after:>10,.0f} µs{after / before:>8.2f}×", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=500_000)
    item_count = parser.parse_args().items
    simulation = simulate(15_000, seed=1)
    users = simulation.events["user"].drop_nulls().unique(maintain_order=True).to_list()
    items = simulation.items["item"][:100].to_list()
    brand, price = simulation.items["brand"].mode().min(), simulation.items["price"].median()
    price_filter = {"only": {"max_price": price}}
    eight_rules = price_filter | {
        "exclude": items[:5],
        "pin": items[5:7],
        "boost": {"brand": brand},
        "max_per_brand": 3,
        "max_reminders": 0.3,
        "one_variant": True,
        "skip_bought_days": 30,
    }

    with tempfile.TemporaryDirectory() as directory, Shop(directory) as shop:
        shop.import_files(simulation.events, simulation.items)
        shop.train()

        def make_rank_call(shop=shop, **options):
            return lambda user: shop.rank(items, user=user, time=simulation.end, **options)

        def make_recommend_call(**options):
            return lambda user: shop.recommend(user=user, time=simulation.end, **options)

        print(f"{'Median':<52}{'without':>12}{'with':>13}")
        for name, make_call in {"rank 100": make_rank_call, "recommend 10": make_recommend_call}.items():
            print_comparison(f"{name}: a price filter", make_call(), make_call(rules=price_filter), users)
            print_comparison(f"{name}: eight rules", make_call(), make_call(rules=eight_rules), users)
            print_comparison(f"{name}: explain", make_call(), make_call(explain=True), users)
        recommend_call = make_recommend_call()
        print_comparison("recommend 10: a cart of three", recommend_call, make_recommend_call(cart=items[:3]), users)
        Path(directory, "reshelf.toml").write_text(EXPERIMENT_CONFIG)
        with Shop(directory) as experiment_shop:
            print_comparison("rank 100: an A/B test", make_rank_call(), make_rank_call(experiment_shop), users)

        index = pl.int_range(item_count)
        shop.import_files(items=pl.select(item=pl.format("n{}", index), brand=pl.format("b{}", index % 1_000)))
        brand_filter = {"only": {"brand": "b7"}}
        title = f"recommend 10: an unviewed brand, {item_count:,} items"
        print_comparison(title, recommend_call, make_recommend_call(rules=brand_filter), users)


if __name__ == "__main__":
    main()
