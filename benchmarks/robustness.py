"""Accuracy of `default` with little training data, with cold-start items and in a feedback loop.

python -m benchmarks.robustness little      on ga4, trained on only its latest events
python -m benchmarks.robustness new         on ga4, with a tenth of the items withheld
python -m benchmarks.robustness feedback    in the simulator, retrained on lists that it ordered itself
"""

import sys
from collections import defaultdict

import numpy as np
import polars as pl

from benchmarks.common import get_dataset_directory, open_temporary_shop, print_header, print_row
from reshelf.api.config import PipelineSpec
from reshelf.events.simulator import simulate
from reshelf.ranking.pipeline import PRESETS


def load_ga4():
    return (pl.read_parquet(get_dataset_directory("ga4") / f"{name}.parquet") for name in ("train", "test", "items"))


def restrict_objectives(shop, *objectives):
    """Configure `default` to train only `objectives`."""
    reranker = {"method": "lambdamart", "jobs": objectives}
    shop.config.pipelines["default"] = PipelineSpec(sources=PRESETS["default"].sources, reranker=reranker)


def measure_small_training_sets():
    train, test, items = load_ga4()
    print_header("Training events", "Lists, MRR: `default`", "`rules`", "Purchase, HR@10: `default`", "`rules`")
    for size in (1_000, 3_000, 10_000, 30_000, 100_000):
        with open_temporary_shop([train.tail(size), test], items) as shop:
            restrict_objectives(shop, "list", "purchase")
            result = shop.evaluate(["default", "rules"], tasks=["lists", "purchase"], cut=test["time"].min())
        values = [
            result.table(task).filter(pipeline=pipeline)[metric].item()
            for task, metric in (("lists", "mrr"), ("purchase", "hr"))
            for pipeline in ("default", "rules")
        ]
        print_row(f"{size:,}", *(f"{value:.3f}" for value in values))


def measure_cold_start():
    """Measure accuracy on withheld items, whose events are never observed, before or after the split."""
    train, test, items = load_ga4()
    withheld = set(items["item"].sort().sample(fraction=0.1, seed=0))
    clicks = dict(test.filter(pl.col("item").is_in(withheld), type="click").select("list", "item").iter_rows())
    metrics, pending_events, active_sessions = defaultdict(list), [], set()
    with open_temporary_shop(train.filter(~pl.col("item").is_in(withheld)), items) as shop:
        restrict_objectives(shop, "list", "view")
        shop.train()
        for _, rows in test.group_by("time", "session", "type", "list", maintain_order=True):
            events = rows.sort("position").to_dicts()
            event, visitor = events[0], {field: events[0][field] for field in ("user", "session", "time")}
            is_list = event["type"] == "impression" and event["list"] in clicks
            is_view = event["type"] == "view" and event["item"] in withheld and event["session"] in active_sessions
            if is_list or is_view:
                shop.observe(pending_events)
                pending_events.clear()
            if is_list:
                offers = [{"item": shown["item"], "price": shown["price"]} for shown in events]
                for pipeline in ("default", "rules", "original"):
                    rank = 1 + shop.rank(offers, pipeline=pipeline, **visitor).items.index(clicks[event["list"]])
                    metrics["A withheld item is clicked in a list: MRR", pipeline].append(1 / rank)
            if is_view:
                for pipeline in ("default", "rules", "original"):
                    recommended = shop.recommend(20, goal="view", pipeline=pipeline, **visitor).items
                    metrics["A withheld item is viewed next: HR@20", pipeline].append(event["item"] in recommended)
            pending_events += [row for row in events if row["item"] not in withheld]
            if event["type"] == "view" and event["item"] not in withheld:
                active_sessions.add(event["session"])
    print_header(f"{len(withheld)} items withheld", "Test requests", "`default`", "`rules`", "`original`")
    for task in dict.fromkeys(task for task, _ in metrics):
        values = (f"{np.mean(metrics[task, pipeline]):.3f}" for pipeline in ("default", "rules", "original"))
        print_row(task, len(metrics[task, "default"]), *values)


def measure_feedback_loop():
    simulation, served_ndcgs, input_ndcgs = simulate(30_000, seed=3), [], []

    def compute_ndcg(order, relevance):
        """Return NDCG by the simulator's true relevance, which has no position bias."""
        discounts = 1 / np.log2(2 + np.arange(len(order)))
        return discounts @ [relevance[item] for item in order] / (discounts @ sorted(relevance.values())[::-1])

    def rank_list(shown):
        offers = [{"item": item, "price": price} for item, price in zip(shown.items, shown.prices, strict=True)]
        order = shop.rank(offers, user=shown.user, session=shown.session, time=shown.time, query=shown.query).items
        relevance = dict(zip(shown.items, shown.relevance, strict=True))
        served_ndcgs.append(compute_ndcg(order, relevance))
        input_ndcgs.append(compute_ndcg(shown.items, relevance))
        return order

    with open_temporary_shop(simulation.events, simulation.items.drop("in_stock")) as shop:
        restrict_objectives(shop, "list")
        print_header("Round (simulated)", "Model for lists", "True NDCG as served", "In the shop's own order")
        for round_number in range(1, 7):
            chosen = shop.train().jobs[0]["chosen"]
            simulation.run(30_000, days=7, rank=rank_list, observe=lambda events: shop.observe(events.to_dicts()))
            margin = 1.96 * np.std(served_ndcgs) / len(served_ndcgs) ** 0.5
            served_ndcg, input_ndcg = np.mean(served_ndcgs), np.mean(input_ndcgs)
            print_row(round_number, chosen, f"{served_ndcg:.3f} ± {margin:.3f}", f"{input_ndcg:.3f}")
            served_ndcgs.clear()
            input_ndcgs.clear()


EXPERIMENTS = {"little": measure_small_training_sets, "new": measure_cold_start, "feedback": measure_feedback_loop}

if __name__ == "__main__":
    for name in sys.argv[1:] or EXPERIMENTS:
        EXPERIMENTS[name]()
