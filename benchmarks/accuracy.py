"""Accuracy of pipelines on the public logs: trained on each training file, and tested on the file that follows it.

python -m benchmarks.accuracy [DATA]... [--pipeline P]...
"""

import argparse

import polars as pl

from benchmarks.common import find_catalog, get_dataset_directory, open_temporary_shop, print_header, print_row

OPTIONS_BY_DATASET = {
    "ga4": {"tasks": ["lists", "purchase", "purchase.other"]},
    "trivago": {"tasks": ["lists"]},
    "diginetica": {"tasks": ["next"], "frozen": True},
    "retailrocket": {"tasks": ["next"], "frozen": True},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", default=list(OPTIONS_BY_DATASET))
    parser.add_argument("--pipeline", action="append")
    options = parser.parse_args()
    print_header("Log", "Task", "Targets", "Pipeline", "HR", "MRR", "Test requests")
    for name in options.data:
        directory = get_dataset_directory(name)
        cut = pl.read_parquet(directory / "test.parquet")["time"].min()
        files = [directory / "train.parquet", directory / "test.parquet"]
        with open_temporary_shop(files, find_catalog(directory)) as shop:
            scores = shop.evaluate(options.pipeline or ["default", "rules"], cut=cut, **OPTIONS_BY_DATASET[name]).scores
        selected = scores.filter((pl.col("group") == scores["group"][0]) | (pl.col("group") == "new targets"))
        for *labels, hr, mrr, count in selected.select("task", "group", "pipeline", "hr", "mrr", "cases").iter_rows():
            print_row(name, *labels, f"{hr:.4f}", f"{mrr:.4f}", f"{count:,}")


if __name__ == "__main__":
    main()
