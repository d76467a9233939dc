"""The dissertation's grid, three sources by eight rerankers, and its CPU time against that of its slowest pipeline.

python -m benchmarks.grid [ga4] [--task purchase.reveal]
"""

import argparse
import time
from pathlib import Path

import polars as pl

from benchmarks.common import find_catalog, get_dataset_directory, open_temporary_shop
from reshelf import Shop

SOURCES = ("sknn", "ar", "bpr")
RERANKERS = ("", "fm", "fm_filter+remind", "fm_filter+discount", "fm_filter+trend", "rf", "wr", "deeprank")
GRID = {(reranker, source): f"{source}+{reranker}".rstrip("+") for reranker in RERANKERS for source in SOURCES}


def time_evaluation(shop: Shop, pipelines: list[str], **evaluate_options):
    """Return the evaluation and its CPU seconds."""
    start = time.process_time()
    return shop.evaluate(pipelines, **evaluate_options), time.process_time() - start


def print_grid(table: pl.DataFrame) -> None:
    cells = {name: f"{hr:.3f} / {mrr:.3f}" for name, hr, mrr in table.select("pipeline", "hr", "mrr").iter_rows()}
    print(f"| HR@10 / MRR@10 | {' | '.join(f'`{source}`' for source in SOURCES)} |\n|---|---|---|---|")
    for reranker in RERANKERS:
        row = " | ".join(cells.pop(GRID[reranker, source]) for source in SOURCES)
        print(f"| {f'`{reranker}`' if reranker else 'no reranker'} | {row} |")
    for baseline, cell in cells.items():
        print(f"\n{baseline}: {cell}")
    margin = ((table["mrr_high"] - table["mrr_low"]) / 2).max()
    print(f"{table['cases'][0]:,} test requests from {table['visitors'][0]:,} visitors; MRR within ±{margin:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="ga4")
    parser.add_argument("--task", default="purchase.reveal")
    parser.add_argument("--out", type=Path, help="the directory for the grid's report")
    options = parser.parse_args()
    directory = get_dataset_directory(options.data)
    test_path = directory / "test.parquet"
    with open_temporary_shop([directory / "train.parquet", test_path], find_catalog(directory)) as shop:
        evaluate_options = {"tasks": options.task, "cut": pl.read_parquet(test_path)["time"].min()}
        # Imports and compilation would otherwise be charged to whichever run came first.
        shop.evaluate(["sknn+deeprank", "ar+rf", "bpr+wr"], sample=0.2, **evaluate_options)
        grid, grid_seconds = time_evaluation(shop, list(GRID.values()), **evaluate_options)
        table = grid.table(options.task)
        slowest = table.filter(pl.col("training_s").is_not_null()).top_k(1, by="training_s")["pipeline"][0]
        slowest_seconds = time_evaluation(shop, [slowest], **evaluate_options)[1]

    print_grid(table)
    print(*grid.get_verdict(options.task))
    ratio = grid_seconds / slowest_seconds
    print(f"CPU time: {grid_seconds:.1f} s for the grid, {slowest_seconds:.1f} s for {slowest} alone: {ratio:.1f}×")
    if options.out:
        grid.save(options.out)


if __name__ == "__main__":
    main()
