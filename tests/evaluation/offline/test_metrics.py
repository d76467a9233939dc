import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from reshelf.evaluation.offline.metrics import compute_metrics

ITEM_COUNT = 30


@pytest.fixture(scope="module")
def relevance():
    """An array of shape (cases, ranks): whether the item at that rank is a target."""
    rng = np.random.default_rng(0)
    relevance = rng.random((200, ITEM_COUNT)) < 0.08
    relevance[np.arange(200), rng.integers(ITEM_COUNT, size=200)] = True
    return relevance


def compute_case_metrics(relevance, k, returned_count=ITEM_COUNT, **options):
    cases, indices = np.nonzero(relevance)
    ranks = [index + 1 if index < returned_count else None for index in indices.tolist()]
    targets = pl.DataFrame({"case": cases, "rank": ranks}).sample(fraction=1, shuffle=True, seed=0)
    return compute_metrics(targets, ["case"], k, **options).sort("case")


@pytest.mark.parametrize("k", [1, 5, 20])
def test_compute_metrics_matches_scikit_learn(relevance, k):
    actual = compute_case_metrics(relevance, k, returned_count=k)
    scores, is_top_k = -np.arange(ITEM_COUNT), np.arange(ITEM_COUNT) < k
    for is_target, row in zip(relevance[:40], actual.iter_rows(named=True), strict=False):
        assert row["ndcg"] == pytest.approx(metrics.ndcg_score([is_target], [scores], k=k))
        assert row["precision"] == pytest.approx(metrics.precision_score(is_target, is_top_k))
        assert row["recall"] == pytest.approx(metrics.recall_score(is_target, is_top_k))
        if is_target[:k].any() and k > 1:
            average_precision = metrics.average_precision_score(is_target[:k], scores[:k])
            assert row["map"] == pytest.approx(average_precision * row["recall"])


def test_hit_rate_and_mrr_match_scikit_learn(relevance):
    first_indices, scores = relevance.argmax(axis=1), np.tile(-np.arange(ITEM_COUNT), (len(relevance), 1))
    expected_hr = metrics.top_k_accuracy_score(first_indices, scores, k=10, labels=np.arange(ITEM_COUNT))
    expected_mrr = metrics.label_ranking_average_precision_score(np.eye(ITEM_COUNT)[first_indices], scores)
    actual = compute_case_metrics(relevance, 10, truncate_mrr=False)
    assert (actual["hr"].mean(), actual["mrr"].mean()) == pytest.approx((expected_hr, expected_mrr))
    assert compute_case_metrics(relevance, 10)["mrr"].to_numpy() == pytest.approx(
        (first_indices < 10) / (first_indices + 1)
    )
