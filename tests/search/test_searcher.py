"""`Shop.search` on the embedded engine."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from reshelf import InputError, Shop
from tests.integration.servers import ROOT
from tests.search.products import BOOT_COUNT, PRODUCTS, build_view_events


class TestSearch:
    """The behaviour of every engine. A subclass in tests/integration/search runs it on a search server."""

    @pytest.fixture
    def engine_options(self):
        return {}

    @pytest.fixture
    def open_shop(self, tmp_path, engine_options):
        with Shop(tmp_path / "shop") as shop:
            shop.update_items(PRODUCTS)
        return lambda: Shop(tmp_path / "shop", **engine_options)

    @pytest.fixture
    def shop(self, open_shop):
        with open_shop() as shop:
            yield shop

    @pytest.fixture
    def visitor(self):
        return {"user": "u", "session": "s"}

    def test_search_promotes_viewed_item_to_first_page(self, shop, visitor):
        original = shop.search("boots", 100, pipeline="original")
        assert original.total == BOOT_COUNT
        shop.observe(build_view_events(visitor, original.items[70]))
        ranking = shop.search("Boot", **visitor, explain=True)
        assert ranking.explanations[ranking.items.index(original.items[70])].factor == "reminders"
        assert len(ranking.items) == 10
        assert ranking.scores == sorted(ranking.scores, reverse=True)
        assert ranking.list is None
        assert len(shop.log.read_events()) == 1

    @pytest.mark.parametrize(
        ("filters", "matches"),
        [
            ({"brand": "pimlow"}, lambda product: product["brand"] == "Pimlow"),
            ({"brand": ["Pimlow Works", "Oxlade"]}, lambda product: product["brand"] in ("Pimlow Works", "Oxlade")),
            ({"category": "shoes"}, lambda product: product["category"] != "Home"),
            ({"category": "Shoes / Bootees"}, lambda product: product["category"] == "Shoes/Bootees"),
            ({"category": "Shoes/Boot"}, lambda product: False),
            ({"min_price": 20, "max_price": 30}, lambda product: 20 <= product["price"] <= 30),
            ({"color": "red", "max_price": 50}, lambda product: product["color"] == "Red" and product["price"] <= 50),
        ],
    )
    def test_search_applies_filters(self, shop, filters, matches):
        expected = [product["item"] for product in PRODUCTS if matches(product)]
        actual = shop.search("", 200, filters=filters)
        assert (sorted(actual.items), actual.total) == (expected, len(expected))

    @pytest.mark.parametrize("text", ['lamp"', "-lamp", "zzz: lamp", "(lamp", "lamp AND NOT", "lamp~ ^2", "\\lamp\x00"])
    def test_search_treats_query_syntax_as_text(self, shop, text):
        assert shop.search(text, 30).total == 20

    @pytest.mark.parametrize("text", ["*", "*:*", "lam*", "/l.mp/", " ".join(f"w{n}" for n in range(200)), "a-" * 500])
    def test_search_finds_nothing_when_no_token_matches(self, shop, text, visitor):
        assert shop.search(text, **visitor, shown=10).items == []

    @pytest.mark.parametrize("k", [7, 30])
    @pytest.mark.parametrize("rules", [None, {"exclude": {"color": ["Black", "Brown"]}}])
    def test_pagination_serves_each_item_once_when_visitor_clicks_between_pages(self, shop, visitor, k, rules):
        all_items = shop.search("boots", 200, pipeline="original", rules=rules).items
        served_items = []
        while page := shop.search("boots", k, offset=len(served_items), rules=rules, **visitor).items:
            served_items += page
            shop.observe(build_view_events(visitor, page[-1], all_items[-len(served_items) % len(all_items)]))
        assert sorted(served_items) == sorted(all_items)
        assert served_items[-8:] == all_items[-8:]

    def test_pagination_continues_from_logged_list_in_another_process(self, open_shop, visitor):
        with open_shop() as first_shop, open_shop() as second_shop, open_shop() as late_shop:
            order = first_shop.search("boots", 100, **visitor).items
            first = first_shop.search("boots", shown=10, **visitor)
            first_shop.observe(build_view_events(visitor, order[50], order[25]))
            second = second_shop.search("boots", offset=10, shown=10, **visitor)
            first_shop.log.compact()
            third = late_shop.search("boots", offset=20, shown=10, **visitor)
            assert first.items + second.items + third.items == order[:30]
            assert first.list == second.list == third.list
            shown = first_shop.log.read_events().filter(type="impression", list=first.list)
            assert shown.select("position", "item").rows() == list(enumerate(order[:30], 1))
            new_first_page = second_shop.search("boots", **visitor).items
            assert {order[50], order[25]} <= set(new_first_page), "a first page is ranked again"

    def test_saved_order_applies_to_one_visitor_and_search_for_two_hours(self, shop, visitor):
        order = shop.search("boots", 100, session=visitor["session"]).items
        shop.observe(build_view_events(visitor, order[1], order[50]))
        assert shop.search("boots", offset=1, **visitor).items == order[1:11], "logging in keeps the order"
        assert shop.search("boots", offset=1, filters={"min_price": 0}, **visitor).items != order[1:11]
        after_expiry = datetime.now(UTC) + timedelta(hours=3)
        assert shop.search("boots", offset=1, time=after_expiry, **visitor).items != order[1:11]

    @pytest.mark.parametrize("shown", [None, 10])
    def test_erasure_evicts_only_that_visitors_orders_in_every_process(self, open_shop, visitor, shown):
        visitors = [visitor, {"session": visitor["session"]}, {"user": "other"}]
        with open_shop() as first_shop, open_shop() as second_shop:
            original = first_shop.search("boots", 20, pipeline="remind").items
            first_shop.observe([view for ids in visitors for view in build_view_events(ids, original[15])])
            for shop, ids in product((first_shop, second_shop), visitors):
                assert shop.search("boots", pipeline="remind", shown=shown, **ids).items[0] == original[15]
            first_shop.forget(visitor["user"])
            for shop in (first_shop, second_shop):
                later = [shop.search("boots", offset=10, pipeline="remind", **ids).items for ids in visitors]
                assert later == [original[10:], original[10:], original[9:15] + original[16:]]

    def test_pagination_keeps_positions_when_item_goes_out_of_stock(self, shop, visitor):
        order = shop.search("boots", 30, **visitor).items
        shop.update_items([{"item": item, "in_stock": False} for item in (order[3], order[15])])
        second, third = (shop.search("boots", offset=offset, **visitor) for offset in (10, 20))
        assert second.items + third.items == [item for item in order[10:] if item != order[15]]
        assert third.total == BOOT_COUNT - 2


def test_embedded_index_reflects_catalog_updates_immediately(empty_shop):
    assert empty_shop.search("kettle").items == []
    empty_shop.update_items([{"item": "a", "title": "Café kettle"}, {"item": "b", "description": "Kettles, too"}])
    assert empty_shop.search("kettle").items == ["a", "b"]
    assert empty_shop.search("cafe").items == ["a"]
    with Shop(empty_shop.directory) as second_shop:
        second_shop.update_items([{"item": "a", "title": "Teapot"}, {"item": "b", "deleted": True}])
    assert (empty_shop.search("kettle").total, empty_shop.search("teapot").items) == (0, ["a"])


def test_search_libraries_are_imported_lazily(tmp_path):
    script = "import sys, reshelf.service.app; reshelf.Shop(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True).split()
    assert not {"tantivy", "elasticsearch", "opensearchpy"} & set(loaded)


def test_search_rejects_missing_ca_certs_file(tmp_path):
    (tmp_path / "reshelf.toml").write_text('[search]\nurl = "https://127.0.0.1:9"\nca_certs = "absent.pem"')
    with Shop(tmp_path) as shop, pytest.raises(InputError, match="ca_certs"):
        shop.search("boots")


def test_pagination_by_anonymous_id_continues_in_another_process(empty_shop):
    empty_shop.update_items(PRODUCTS)
    first = empty_shop.search("boots", anonymous_id="d", shown=10)
    with Shop(empty_shop.directory) as second_shop:
        assert second_shop.search("boots", offset=10, anonymous_id="d", shown=10).list == first.list
