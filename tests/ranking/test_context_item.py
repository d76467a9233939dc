"""Recommendations for a context item or a cart."""

import pytest


@pytest.fixture
def shop(empty_shop):
    """Tents are purchased with pegs and pans with lids, and socks have the most views."""
    baskets = [("tent", "pegs"), ("pan", "lid")] * 6
    empty_shop.observe(
        [{"type": "purchase", "item": item, "session": f"s{n}"} for n, basket in enumerate(baskets) for item in basket]
        + [{"type": "view", "item": "socks", "session": f"v{n}"} for n in range(30)]
    )
    return empty_shop


def test_recommend_uses_cart_without_visitor_and_excludes_its_items(shop):
    assert shop.recommend(1, cart=["pan"]).items == ["lid"]
    assert shop.recommend(1, cart=["tent"]).items == ["pegs"]
    assert sorted(shop.recommend(cart=["pan", "pegs", "unknown"]).items) == ["lid", "socks", "tent"]
    assert len(shop.log.read_events()) == 54


def test_recommend_uses_context_item_without_visitor(shop):
    ranking = shop.recommend(1, item="pan", goal="view", explain=True)
    assert (ranking.items, ranking.explanations[0].reason) == (["lid"], "Related to this item")


def test_one_variant_excludes_variants_of_context_item_and_cart(shop):
    shop.update_items([{"item": item, "group": "camping"} for item in ("tent", "pegs")])
    for request in ({"item": "tent"}, {"cart": ["tent"]}):
        assert sorted(shop.recommend(**request, rules={"one_variant": True}).items) == ["lid", "pan", "socks"]


def test_recommend_returns_same_category_when_context_item_is_cold(shop):
    shop.update_items([{"item": item, "category": "hats"} for item in ("cap", "beret", "fez")])
    assert {"beret", "fez"} <= set(shop.recommend(3, item="cap", goal="view").items)
