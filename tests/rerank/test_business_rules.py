import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from reshelf import InputError, Shop
from reshelf.rerank.business_rules.page_caps import FREE_SLOT, fill_pages_with_caps

CATALOG = [
    {"item": "a", "brand": "Acme", "category": "shoes/boots", "price": 9.99, "group": "boot"},
    {"item": "b", "brand": "Acme", "category": "shoes/boots", "price": 20, "group": "boot"},
    {"item": "c", "brand": "Acme", "category": "shoes/sandals", "price": 30, "color": "red"},
    {"item": "d", "brand": "Bolt", "category": "shoes-care", "price": 40},
    {"item": "e", "brand": "Bolt", "category": "hats/a/b/c/d/e"},
    {"item": "f"},
]
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def shop(empty_shop):
    empty_shop.update_items(CATALOG)
    return empty_shop


def rank_items(shop, rules, items="abcdefx", **request):
    """Rank one-letter item ids, given and returned as a string."""
    ranking = shop.rank(list(items), rules=rules, **request)
    assert ranking.scores == sorted(ranking.scores, reverse=True)
    return "".join(ranking.items)


def make_event(event_type, item, user="u", days_ago=0):
    return {"type": event_type, "item": item, "user": user, "time": NOON - timedelta(days=days_ago)}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, "abcdefx"),
        ({"only": {}, "exclude": {}}, "abcdefx"),
        ({"only": []}, ""),
        ({"only": {"category": "Shoes"}}, "abc"),
        ({"only": {"category": ["shoes / sandals/", "hats"]}}, "ce"),
        ({"only": {"category": "hats/a/b/c/d"}}, "e"),
        ({"only": {"brand": "nobody's"}}, ""),
        ({"only": {"brand": "acme", "min_price": 20}}, "bc"),
        ({"only": {"max_price": 9.99}}, "a"),
        ({"only": [{"color": "red"}, "x"]}, "cx"),
        ({"exclude": ["x", "a", {"brand": "Bolt"}]}, "bcf"),
        ({"pin": ["x", "absent", "f"]}, "xafbcde"),
        ({"pin": {"a": 3, "f": 3, "b": 99}}, "cdafexb"),
        ({"pin": ["d"], "exclude": ["d"]}, "abcefx"),
        ({"boost": ["f"]}, "abfcdex"),
        ({"boost": {"brand": "Bolt", "factor": 100}}, "deabcfx"),
        ({"boost": {"item": "b", "factor": 0.4}}, "acdebfx"),
        ({"bury": {"brand": "Acme"}, "pin": ["c"]}, "cdefxab"),
        ({"one_variant": True}, "acdefx"),
        ({"one_variant": True, "pin": {"b": 2}}, "cbdefx"),
        ({"max_per_brand": 1}, "adfxbce"),
        ({"max_per_brand": 1, "page": 2}, "adbecfx"),
        ({"max_per_brand": 1, "bury": ["f"]}, "adxbcef"),
        ({"max_per_category": 1}, "acdefxb"),
    ],
)
def test_rank_applies_rules(shop, rules, expected):
    assert rank_items(shop, rules) == expected


def test_price_filter_prefers_request_price_to_catalog_price(shop):
    assert shop.rank(["a", {"item": "d", "price": 5}, "c"], rules={"only": {"max_price": 10}}).items == ["a", "d"]


def test_out_of_stock_rule_applies_to_input_lists_only(shop):
    shop.update_items([{"item": "a", "in_stock": False}])
    actual = [rank_items(shop, {"out_of_stock": mode}, "abc") for mode in ("hide", "bury", "keep")]
    assert actual == ["bc", "bca", "abc"]
    assert "a" not in shop.recommend(rules={"out_of_stock": "keep", "pin": ["a"]}).items


def test_max_reminders_caps_items_from_history(shop):
    shop.observe([make_event("view", item) for item in "abcd"])
    for fraction, expected_count in ((0, 0), (0.4, 1), (0.7, 2), (1, 3)):
        items = shop.recommend(3, user="u", time=NOON, rules={"max_reminders": fraction}).items
        assert (len(set(items) & set("abcd")), len(items)) == (expected_count, min(expected_count + 2, 3))
    assert rank_items(shop, {"max_reminders": 0.5, "page": 2}, user="u", time=NOON)[1:6:2] == "efx"


def test_skip_bought_days_suppresses_recent_purchases_unless_repurchased_or_refunded(shop):
    shop.observe([make_event("purchase", "d", user, days) for user in "vwx" for days in (40, 20)])
    shop.observe(
        [make_event("purchase", item, days_ago=2) for item in "ade"] + [make_event("purchase", "c", days_ago=9)]
    )
    shop.observe([make_event("refund", "e", days_ago=1)])
    request = {"user": "u", "time": NOON}
    assert sorted(shop.recommend(**request, rules={"skip_bought_days": 7}).items) == ["c", "d", "e", "f"]
    request["pipeline"] = "irec"
    assert rank_items(shop, None, "fxyza", **request).index("a") < 4
    assert rank_items(shop, {"skip_bought_days": 7}, "fxyza", **request) == "fxyza"


def test_rank_merges_shop_placement_and_request_rules(shop):
    config_text = """
        [rules]
        exclude = ["f"]
        pin = ["e"]
        one_variant = true
        [placements.shoes]
        only.category = "shoes"
    """
    (shop.directory / "reshelf.toml").write_text(config_text)
    with Shop(shop.directory) as reopened:
        assert rank_items(reopened, None) == "eacdx"
        assert rank_items(reopened, {"pin": ["d"], "exclude": ["c"]}) == "deax"
        assert rank_items(reopened, {"only": {"min_price": 15}, "one_variant": False}, placement="shoes") == "bc"
        assert reopened.recommend(placement="shoes").items == ["a", "c"]


@pytest.mark.parametrize("pipeline", ["default", "rules", "sknn"])
def test_recommend_expands_to_whole_catalog_when_filter_excludes_candidates(trained_shop, simulation, pipeline):
    trained_shop.update_items([{"item": f"new-{n}", "brand": "Unseen", "price": n} for n in range(3_000)])
    rules = {"only": {"brand": "Unseen", "min_price": 100}, "exclude": ["new-100"]}
    user = simulation.events["user"].drop_nulls().mode().min()
    items = trained_shop.recommend(150, user=user, pipeline=pipeline, rules=rules).items
    assert len(set(items)) == 150
    assert all(int(item.removeprefix("new-")) > 100 for item in items)


def test_backfill_respects_caps_beyond_expansion_depth(empty_shop):
    empty_shop.update_items([{"item": str(n), "brand": "Common" if n < 2_500 else f"Rare {n}"} for n in range(2_503)])
    empty_shop.observe([make_event("view", str(n)) for n in range(2_100)])
    items = empty_shop.recommend(5, rules={"max_per_brand": 1}).items
    assert items[1:] == ["2500", "2501", "2502"]


def test_recommend_satisfies_combined_rules(trained_shop, simulation):
    catalog = simulation.items.filter("in_stock")
    max_price, pinned = catalog["price"].median(), catalog.sort("price")["item"][0]
    user = simulation.events["user"].drop_nulls().mode().min()
    baseline = trained_shop.recommend(10, user=user, rules={"only": {"max_price": max_price}}).items
    rules = {"only": {"max_price": max_price}, "max_per_brand": 2, "pin": {pinned: 4}, "bury": baseline[:3]}
    ranking = trained_shop.recommend(10, user=user, rules=rules, explain=True)
    assert len(ranking.items) == 10
    assert not set(baseline[:3]) & set(ranking.items)
    assert catalog.filter(pl.col("item").is_in(ranking.items))["brand"].value_counts()["count"].max() <= 2
    assert (ranking.items[3], ranking.explanations[3].reason) == (pinned, "Featured by the shop")
    assert [sum(entry.factors.values()) for entry in ranking.explanations] == pytest.approx(ranking.scores)
    assert ranking.scores == sorted(ranking.scores, reverse=True)


def test_exclude_preserves_order_and_scores_of_other_items(trained_shop):
    baseline = trained_shop.recommend(11)
    actual = trained_shop.recommend(10, rules={"exclude": baseline.items[:1]})
    assert (actual.items, actual.scores) == (baseline.items[1:], baseline.scores[1:])


def test_rules_return_no_items_when_list_is_empty_or_k_is_zero(shop):
    rules = {"pin": ["a"], "max_per_brand": 1, "one_variant": True, "skip_bought_days": 1, "boost": ["b"]}
    assert shop.rank([], rules=rules, explain=True).items == shop.recommend(0, rules=rules, explain=True).items == []


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"filter": {}}, "filter"),
        ({"only": {"brnd": "x"}}, "brnd"),
        ({"only": {"max_price": float("nan")}}, "max_price"),
        ({"max_reminders": 30}, "max_reminders"),
        ({"pin": {"a": 0}}, "pin"),
        ({"bury": [{"brand": "x"}] * 21}, "at most 20"),
    ],
)
def test_recommend_rejects_invalid_rules(shop, rules, message):
    with pytest.raises(InputError, match=message):
        shop.recommend(rules=rules)


@pytest.mark.parametrize("seed", range(40))
def test_fill_pages_with_caps_matches_reference(seed):
    rng = random.Random(seed)
    row_count, page_size, is_strict = rng.randint(1, 30), rng.randint(1, 8), seed % 2 == 0
    key_choices = (0, 1), (0, 70, 71, 72)
    keys = np.array([[rng.choice(choices) for _ in range(row_count)] for choices in key_choices], np.int32)
    caps = np.array([rng.randint(0, 3), rng.randint(1, 2)], np.int32)
    slots, queue = np.full(row_count, FREE_SLOT), list(range(1, row_count))
    slots[rng.randrange(row_count)] = 0

    expected, remaining = slots.tolist(), queue.copy()
    for slot in np.flatnonzero(slots == FREE_SLOT):
        start = slot - slot % page_size
        counts = Counter(key for row in expected[start : start + page_size] if row != FREE_SLOT for key in keys[:, row])
        allowed = [
            row
            for row in remaining
            if all(not key or counts[key] < cap for key, cap in zip(keys[:, row], caps, strict=True))
        ]
        if is_strict and not allowed:
            break
        expected[slot] = (allowed or remaining)[0]
        remaining.remove(expected[slot])

    fill_pages_with_caps(slots, np.array(queue, np.int64), len(queue), keys, caps, page_size, is_strict)
    assert slots.tolist() == expected
