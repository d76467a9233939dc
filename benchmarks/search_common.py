"""The search benchmarks' data set: The Home Depot's catalog, queries and human relevance ratings."""

import zlib

import polars as pl

from benchmarks.common import get_dataset_directory


def load_homedepot(query_count: int) -> tuple[pl.DataFrame, dict[str, dict[str, float]]]:
    """Return the items, and the ratings (1 to 3) by query and item for up to `query_count` queries."""
    directory = get_dataset_directory("homedepot")
    ratings: dict[str, dict[str, float]] = {}
    for query, item, rating in pl.read_parquet(directory / "judgments.parquet").iter_rows():
        ratings.setdefault(query, {})[item] = rating
    checksums = {query: zlib.crc32(query.encode()) for query in ratings}
    # Queries with an even checksum are excluded: the guard's two thresholds were tuned on them.
    queries = sorted((query for query in ratings if checksums[query] % 2), key=checksums.__getitem__)[:query_count]
    return pl.read_parquet(directory / "items.parquet"), {query: ratings[query] for query in queries}
