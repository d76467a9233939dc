from pathlib import Path

import polars as pl
import pytest

from tests.search.products import build_view_events

DATASET_DIRECTORY = Path(__file__).parents[4] / "shared" / "data" / "homedepot"


@pytest.mark.skipif(not DATASET_DIRECTORY.is_dir(), reason="the homedepot data set is absent")
def test_relevance_constraint_preserves_precision_when_history_is_irrelevant(empty_shop):
    empty_shop.import_files(items=DATASET_DIRECTORY / "items.parquet")
    judgments = pl.read_parquet(DATASET_DIRECTORY / "judgments.parquet").filter(pl.col("relevance") >= 2.3)
    counts = {"engine": 0, "constrained": 0, "unconstrained": 0}
    for query, relevant in judgments.group_by("query", maintain_order=True).agg("item").head(200).iter_rows():
        hits = empty_shop.search(query, 100, pipeline="original").items
        irrelevant_hits = [item for item in hits[-5:] if item not in relevant]
        request = {"events": build_view_events({}, *irrelevant_hits), "query": query}
        orders = hits, empty_shop.search(**request).items, empty_shop.rank(hits, **request).items
        for name, order in zip(counts, orders, strict=True):
            counts[name] += len(set(order[:10]) & set(relevant))
    assert counts["constrained"] > 0.95 * counts["engine"] > counts["unconstrained"]
