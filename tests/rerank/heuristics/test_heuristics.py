from unittest.mock import MagicMock

import numpy as np
import pytest

from reshelf import InputError, Shop
from reshelf.rerank.heuristics.linear import FEATURE_WEIGHTS, LinearHeuristicReranker
from tests.rerank.helpers import NOON, observe_sessions


def rank_catalog(shop, pipeline):
    ranking = shop.rank(["scarf", "belt", "sandal", "sneaker", "boot"], user="u", time=NOON, pipeline=pipeline)
    return " ".join(ranking.items)


def reopen_with_reranker(shop, reranker):
    (shop.directory / "reshelf.toml").write_text(f"[pipelines.custom]\nreranker = {reranker}")
    return Shop(shop.directory)


@pytest.mark.parametrize(
    ("pipeline", "sessions", "expected"),
    [
        ("fm", ["scarf", "boot"], "boot sandal sneaker scarf belt"),
        ("fm_filter", ["scarf", "boot"], "sandal sneaker boot scarf belt"),
        ("fm_filter", [], "scarf belt sandal sneaker boot"),
        ("discount", [], "boot scarf sneaker belt sandal"),
        ("remind", ["sandal belt", "boot wish:sneaker"], "boot belt sandal scarf sneaker"),
        ("remind", ["boot", *["belt"] * 7], "belt scarf sandal sneaker boot"),
        ("irec", ["sandal belt", "boot wish:sneaker"], "sneaker boot belt sandal scarf"),
        ("iint", ["sandal sandal sandal belt", "boot cart:boot sneaker"], "sandal boot sneaker belt scarf"),
        ("isim", ["sandal belt", "boot"], "boot sandal belt scarf sneaker"),
        ("ssim", ["belt boot", "sandal", "boot"], "boot belt sandal scarf sneaker"),
        ("ff", ["sandal boot purchase:boot", "belt"], "scarf belt sneaker sandal boot"),
        ("ff", ["sandal boot purchase:boot", "sneaker"], "scarf belt sandal sneaker boot"),
        ("trend", ["boot boot", "", "", "", "belt"], "belt boot scarf sandal sneaker"),
        ("wr", ["sandal sandal sandal boot"], "boot sandal sneaker scarf belt"),
        ("hr1", ["belt", "boot"], "boot sandal sneaker belt scarf"),
        ("discount+fm", ["sneaker sandal"], "sneaker sandal boot scarf belt"),
    ],
)
def test_heuristic_ranks_as_defined(small_shop, pipeline, sessions, expected):
    observe_sessions(small_shop, *sessions)
    assert rank_catalog(small_shop, pipeline) == expected


def test_trend_includes_older_views_when_days_is_larger(small_shop):
    observe_sessions(small_shop, "boot boot", "", "", "", "belt", user="other")
    with reopen_with_reranker(small_shop, '{method = "trend", days = 14}') as shop:
        assert rank_catalog(shop, "custom").startswith("boot belt")


@pytest.mark.parametrize(("weight", "expected_first"), [(0.5, "boot"), (2, "belt")])
def test_weighted_follows_part_with_larger_weight(small_shop, weight, expected_first):
    observe_sessions(small_shop, "belt")
    parts = f'["discount", {{method = "remind", weight = {weight}}}]'
    with reopen_with_reranker(small_shop, f'{{method = "weighted", parts = {parts}}}') as shop:
        assert rank_catalog(shop, "custom").startswith(expected_first)
        ranking = shop.rank(["boot", "belt"], user="u", time=NOON, pipeline="custom", explain=True)
        assert {entry.factor for entry in ranking.explanations} == {"discounts", "reminders"}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("[]", "parts"),
        ('["rf"]', "need no training"),
        ('["unknown"]', "unknown"),
        ('[{method = "fm", weight = -1}]', "weight"),
    ],
)
def test_weighted_rejects_invalid_parts(small_shop, parts, message):
    with pytest.raises(InputError, match=message):
        reopen_with_reranker(small_shop, f'{{method = "weighted", parts = {parts}}}')


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("length", [0, 1, 37])
def test_linear_heuristic_matches_reference(seed, length):
    rng = np.random.default_rng(seed)
    features = {name: rng.choice(np.float32([np.nan, -1, 0, rng.random(), 3]), length) for name in FEATURE_WEIGHTS}
    features["items_since"] = rng.choice(np.float32([np.nan, 0, 4]), length)
    candidates = MagicMock(get_feature=features.get, context=MagicMock(objective="list"), __len__=lambda _: length)

    expected = np.nan_to_num(2 + 2 / (1 + features["items_since"])) - 0.7 * np.log(np.arange(1, length + 1))
    for name, weight in FEATURE_WEIGHTS.items():
        values = np.fmax(features[name], 0)
        expected += weight * values / (values.max(initial=0) or 1)
    reranker = LinearHeuristicReranker()
    assert reranker.score(candidates) == pytest.approx(expected, abs=1e-5)
    assert sum(reranker.explain(candidates, np.arange(length)).values()) == pytest.approx(expected, abs=1e-5)
