"""Carted and purchased items in recommendations and input lists."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from reshelf import Shop

NOW = datetime(2025, 3, 1, 12, tzinfo=UTC)
REQUEST = {"user": "u", "time": NOW}
OTHER_ITEMS = [f"item-{index}" for index in range(12)]


def make_event(event_type, item, user="u", **age):
    return {"type": event_type, "item": item, "user": user, "time": NOW - timedelta(**age)}


@pytest.fixture
def shop(empty_shop):
    """Many users purchased the refrigerator once, and the coffee every week."""
    categories = {"refrigerator": "appliances", "freezer": "appliances", "coffee": "drinks", "tea": "drinks"}
    empty_shop.update_items([{"item": item, "category": categories.get(item)} for item in [*categories, *OTHER_ITEMS]])
    users = [f"user-{index}" for index in range(10)]
    empty_shop.observe([make_event("purchase", "refrigerator", user, days=30) for user in users])
    empty_shop.observe([make_event("purchase", "coffee", user, days=days) for user in users for days in (7, 14, 21)])
    return empty_shop


@pytest.mark.parametrize("goal", ["purchase", "view"])
@pytest.mark.parametrize("rules", [None, {"max_per_brand": 5}])
@pytest.mark.parametrize("is_inline", [False, True])
def test_recommend_omits_carted_and_puts_purchased_last(shop, goal, rules, is_inline):
    events = [make_event("purchase", "refrigerator", days=1), make_event("cart", "coffee", minutes=1)]
    if not is_inline:
        shop.observe(events)
    request = REQUEST | {"goal": goal, "rules": rules, "events": events if is_inline else None}
    assert sorted(shop.recommend(14, **request).items) == sorted(["freezer", "tea", *OTHER_ITEMS])
    ranking = shop.recommend(20, explain=True, **request)
    assert ranking.items[14:] == ["refrigerator"]
    assert [sum(entry.factors.values()) for entry in ranking.explanations] == pytest.approx(ranking.scores)


@pytest.mark.parametrize(
    "history",
    [
        [("cart", 2), ("uncart", 1)],
        [("cart", 600)],
        [("purchase", 600), ("refund", 300)],
    ],
)
def test_recommend_includes_item_when_not_owned(shop, history):
    shop.observe([make_event(event_type, "refrigerator", minutes=minutes) for event_type, minutes in history])
    assert shop.recommend(**REQUEST).items[0] == "refrigerator"


@pytest.mark.parametrize(
    ("item", "is_promoted"), [("coffee", True), ("tea", True), ("refrigerator", False), ("freezer", False)]
)
def test_purchased_item_is_promoted_only_when_item_or_category_is_repurchased(shop, item, is_promoted):
    shop.observe([make_event("purchase", item, days=1)])
    assert (item in shop.recommend(2, **REQUEST).items) == is_promoted
    ranking = shop.rank([*OTHER_ITEMS[:4], item, *OTHER_ITEMS[4:]], explain=True, **REQUEST)
    assert ranking.items.index(item) == (0 if is_promoted else 4)
    assert ranking.scores == sorted(ranking.scores, reverse=True)
    assert [entry.factors["other"] for entry in ranking.explanations] == pytest.approx([0] * 13, abs=1e-5)


@pytest.mark.parametrize(("repurchaser_count", "is_promoted"), [(1, False), (2, True)])
def test_purchased_item_is_promoted_only_when_two_visitors_repurchase_it(shop, repurchaser_count, is_promoted):
    users = [f"dealer-{index}" for index in range(repurchaser_count)]
    items = ["refrigerator", "freezer"]
    shop.observe(
        [make_event("purchase", item, user, days=days) for item in items for user in users for days in range(2, 9)]
    )
    shop.observe([make_event("purchase", "freezer", days=1)])
    assert (shop.rank([*OTHER_ITEMS, "freezer"], **REQUEST).items[-1] != "freezer") == is_promoted


def test_rarely_sold_item_is_promoted_when_most_of_shop_is_repurchased(shop):
    shop.observe(
        [make_event("purchase", item, user, days=days) for item in OTHER_ITEMS for user in "vw" for days in (2, 4, 6)]
    )
    shop.observe([make_event("purchase", item, days=1) for item in ("saffron", "refrigerator")])
    ranking = shop.rank(["a", "b", "c", "saffron", "refrigerator"], **REQUEST)
    assert ranking.items == ["saffron", "a", "b", "c", "refrigerator"]


@pytest.mark.parametrize("id_field", ["user", "anonymous_id"])
@pytest.mark.parametrize(("view_count", "interval_minutes"), [(250, 1), (30, 60)])
def test_recommend_omits_purchase_beyond_loaded_history(shop, view_count, interval_minutes, id_field):
    events = [make_event("purchase", "refrigerator", days=5)]
    events += [make_event("view", "freezer", minutes=index * interval_minutes) for index in range(view_count)]
    shop.observe([event | {"user": None, id_field: "u"} for event in events])
    assert "refrigerator" not in shop.recommend(time=NOW, **{id_field: "u"}).items


def test_search_does_not_promote_purchased_item(shop):
    shop.update_items([{"item": item, "title": f"steel kitchen {item}"} for item in [*OTHER_ITEMS, "refrigerator"]])
    input_index = shop.search("steel", k=13, pipeline="original").items.index("refrigerator")
    assert shop.search("steel", k=13, **REQUEST).items.index("refrigerator") < input_index
    shop.observe([make_event("purchase", "refrigerator", minutes=1)])
    assert shop.search("steel", k=13, **REQUEST).items.index("refrigerator") == input_index


def test_pin_overrides_ownership(shop):
    shop.observe([make_event("purchase", "refrigerator", days=1), make_event("cart", "tea", minutes=1)])
    rules = {"pin": ["refrigerator", "tea"]}
    assert shop.recommend(rules=rules, **REQUEST).items[:2] == rules["pin"]
    assert shop.rank(["a", "tea", "refrigerator"], rules=rules, **REQUEST).items[:2] == rules["pin"]


def test_published_method_keeps_owned_items(shop):
    shop.observe([make_event("purchase", "refrigerator", days=1), make_event("cart", "tea", minutes=1)])
    assert shop.recommend(2, pipeline="recent", **REQUEST).items == ["tea", "refrigerator"]


def test_stored_model_does_not_promote_owned_items(tmp_path):
    source_directory = Path(__file__).parents[1] / "store" / "model_formats" / "2"
    with Shop(shutil.copytree(source_directory, tmp_path / "shop")) as shop:
        request = {"time": shop.log.read_events()["time"].max(), "session": "new"}
        items = shop.recommend(20, goal="view", **request).items
        for event_type in ("cart", "purchase"):
            request["events"] = [{"type": "view", "item": items[0]}, {"type": event_type, "item": items[0]}]
            ranking = shop.recommend(goal="view", item=items[1], **request)
            assert ranking.pipeline == "default"
            assert items[0] not in ranking.items
        assert shop.rank(items[::-1], **request).items[-1] == items[0]


def test_evaluate_does_not_credit_withheld_items(empty_shop):
    for index in range(40):
        empty_shop.observe(
            [
                make_event(event_type, f"item-{index}", f"user-{index}", hours=50 - index, seconds=-offset)
                for offset, event_type in enumerate(["view", "cart", "view", "view"])
            ]
        )
    scores = empty_shop.evaluate(["rules", "recent"], tasks="next.last").scores
    actual = dict(scores.group_by("pipeline").agg(pl.col("mrr").max()).rows())
    assert (actual["rules"], actual["recent"]) == (0, 1)
