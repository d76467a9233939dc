"""Error rates of `analyze` on simulated shops, whose true effects are known.

python -m benchmarks.findings [--events N] [--shops N] [--planted N]
"""

import argparse
import tempfile
from collections.abc import Iterator

import polars as pl

from reshelf import Shop
from reshelf.evaluation.analysis.dataset import build_dataset
from reshelf.evaluation.analysis.effects import FINDING, add_verdicts, estimate_effects
from reshelf.evaluation.analysis.runner import MAX_ROWS
from reshelf.events.simulator import Effects, simulate
from reshelf.replay.timeline import Timeline

FACTOR_BY_EFFECT = {
    "reminder": "reminders",
    "trend": "trends",
    "discount": "discounts",
    "intent": "intent",
    "position": "position",
}


def iter_shops(count: int, events: int, **strengths: float) -> Iterator[Shop]:
    for seed in range(100, 100 + count):
        simulation = simulate(events, seed=seed, effects=Effects(**strengths))
        with tempfile.TemporaryDirectory() as directory, Shop(directory) as shop:
            shop.import_files(simulation.events, simulation.items)
            yield shop


def detect_factors(shop: Shop) -> set[str]:
    """Return the factors that have a finding, running only the analysis steps that determine it."""
    dataset = build_dataset(Timeline.from_log(shop.log), MAX_ROWS, seed=0)
    table = pl.concat(estimate_effects(dataset.rows, label) for label in dataset.labels)
    return set(add_verdicts(table.with_columns(segment=pl.lit("all"))).filter(verdict=FINDING)["factor"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--shops", type=int, default=10, help="the shop count for strengths 0 and 1")
    parser.add_argument("--planted", type=int, default=3, help="the shop count for strength 3")
    options = parser.parse_args()
    typical_findings = list(map(detect_factors, iter_shops(options.shops, options.events)))
    for effect, factor in FACTOR_BY_EFFECT.items():
        null_shops = iter_shops(options.shops, options.events, **{effect: 0})
        false_positives = sum(factor in detect_factors(shop) for shop in null_shops)
        dominant_shops = iter_shops(options.planted, options.events, **{effect: 3})
        first_count = sum(shop.analyze().findings[0].factor == factor for shop in dominant_shops)
        print(
            f"{effect:<10}false positives at 0: {false_positives} of {options.shops}, "
            f"detected at 1: {sum(factor in factors for factors in typical_findings)} of {options.shops}, "
            f"ranked first at 3: {first_count} of {options.planted}",
            flush=True,
        )


if __name__ == "__main__":
    main()
