"""Table 3.3 of Ludewig's dissertation, on the simulated shop.

    python -m benchmarks.search_table [--events 150000]

The log's result lists are dropped and backfilled from its queries. An item is relevant if the session later bought it.
"""

import argparse
import tempfile

import polars as pl

from reshelf import Shop
from reshelf.api.config import PipelineSpec
from reshelf.events.simulator import simulate

MIN_LIST_LENGTHS = (10, 20, 50)
RERANKERS = ("hr3", "remind", "hr2", "hr1", "fm", "cb", "trend", "pclick")
SOURCES = ("bpr", "sknn", "pop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=150_000)
    events = parser.parse_args().events
    simulation = simulate(events, items=240, visitors=events // 300)
    # The dissertation's methods have no guard against poor matches.
    specs = {name: PipelineSpec(reranker=name, unguarded=True) for name in RERANKERS}
    specs |= {name: PipelineSpec(sources={name: {}}, unguarded=True) for name in SOURCES}

    with tempfile.TemporaryDirectory() as directory, Shop(directory) as shop:
        log = simulation.events.filter(pl.col("type") != "impression").drop("list", "position")
        shop.import_files(log, simulation.items)
        shop.config.pipelines.update(specs)
        tables = [
            shop.evaluate([*specs], tasks="lists.bought", k=10, split="users", min_list_length=length).table()
            for length in MIN_LIST_LENGTHS
        ]

    print("| Pipeline |", *(f"HR, {length} or more hits | MRR |" for length in MIN_LIST_LENGTHS))
    print("|---|" + "---|---|" * len(MIN_LIST_LENGTHS))
    for name in tables[0].filter(pl.col("pipeline").is_in([*specs, "as shown"]))["pipeline"]:
        rows = (table.row(by_predicate=pl.col("pipeline") == name, named=True) for table in tables)
        print(f"| {name} |", *(f"{row['hr']:.3f} | {row['mrr']:.3f} |" for row in rows))
    print("\nSimulated. Test requests over the five folds:", *(f"{table['cases'][0]:,}" for table in tables))


if __name__ == "__main__":
    main()
