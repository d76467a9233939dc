"""The accuracy metrics of a test case, computed from the ranks of its targets."""

from typing import get_args

import polars as pl

from reshelf.evaluation.offline.config import Metric

METRICS: tuple[str, ...] = get_args(Metric)


def compute_metrics(targets: pl.DataFrame, case_keys: list[str], k: int, truncate_mrr: bool = True) -> pl.DataFrame:
    """Return one row of metrics for each distinct value of the columns `case_keys`.

    `targets` has one row per target, with its `rank`: from 1, or null if it was not returned. For T targets, of which
    those at ranks r₁ < r₂ < … < rₙ are in the top `k`:

        hr = 1 if n > 0        mrr = 1 / r₁        ndcg = Σ 1 / log₂(1 + rᵢ), divided by its maximum
        precision = n / k      recall = n / T      map = Σ (i / rᵢ) / T

    Without `truncate_mrr`, MRR also counts ranks beyond `k`.
    """
    rank, ideal_rank = pl.col("rank"), pl.col("ideal_rank")
    is_hit = (rank <= k).fill_null(False)
    terms = targets.sort("rank", nulls_last=True).with_columns(ideal_rank=pl.int_range(1, pl.len() + 1).over(case_keys))
    terms = terms.with_columns(
        is_hit=is_hit,
        reciprocal_rank=((is_hit if truncate_mrr else 1) / rank).fill_null(0),
        gain=(is_hit / (1 + rank).log(2)).fill_null(0),
        ideal_gain=(ideal_rank <= k) / (1 + ideal_rank).log(2),
        precision=(is_hit * ideal_rank / rank).fill_null(0),
    )
    return terms.group_by(case_keys).agg(
        hr=pl.col("is_hit").any().cast(pl.Float64),
        mrr=pl.col("reciprocal_rank").max(),
        ndcg=pl.col("gain").sum() / pl.col("ideal_gain").sum(),
        precision=pl.col("is_hit").sum() / k,
        recall=pl.col("is_hit").mean(),
        map=pl.col("precision").mean(),
    )
