from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from reshelf import InputError, ReshelfError, Shop

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def build_view(item, minutes=0, **fields):
    return {"type": "view", "item": item, "user": "u", "time": NOON + timedelta(minutes=minutes)} | fields


def get_returning_user(simulation):
    return simulation.events["user"].drop_nulls().mode().min()


def get_in_stock_items(simulation):
    return simulation.items.filter("in_stock")["item"].to_list()


def test_rank_keeps_input_order_and_recommend_is_empty_when_shop_is_empty(empty_shop):
    ranking = empty_shop.rank(["b", "a", {"item": "c", "price": 2}], user="nobody")
    assert (ranking.items, ranking.pipeline) == (["b", "a", "c"], "rules")
    assert empty_shop.rank([]).items == []
    assert empty_shop.recommend(user="nobody").items == []


def test_recommend_uses_catalog_when_log_is_empty(empty_shop):
    empty_shop.update_items([{"item": "a"}, {"item": "b", "in_stock": False}, {"item": "c"}])
    assert empty_shop.recommend().items == ["a", "c"]


def test_observe_affects_next_request(empty_shop):
    empty_shop.observe([{"type": "view", "item": "c", "user": "u"}])
    assert empty_shop.rank(["a", "b", "c"], user="u").items[0] == "c"
    assert empty_shop.recommend(user="u").items == ["c"]


def test_observe_affects_other_open_shop(empty_shop):
    with Shop(empty_shop.directory) as other:
        assert other.recommend().items == []
        empty_shop.observe([build_view("a")])
        assert other.recommend().items == ["a"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"type": "stare"}, "type"),
        ({"item": None}, "item"),
        ({"item": "x" * 600}, "item"),
        ({"user": None}, "user"),
        ({"price": float("nan")}, "price"),
        ({"price": -1}, "price"),
        ({"time": "yesterday"}, "time"),
        ({"time": datetime(2999, 1, 1)}, "time"),
        ({"usr": "u"}, "usr"),
    ],
)
def test_observe_names_invalid_field_and_stores_nothing(empty_shop, change, field):
    with pytest.raises(InputError, match=rf"events\[1\].*{field}"):
        empty_shop.observe([build_view("a"), build_view("b") | change])
    assert empty_shop.log.read_events().is_empty()


def test_observe_skips_only_invalid_event_when_not_strict(empty_shop):
    receipt = empty_shop.observe([build_view("a"), build_view(None), build_view("c")], strict=False)
    assert (receipt.accepted, [rejection.index for rejection in receipt.rejected]) == (2, [1])


def test_observe_deduplicates_by_id(empty_shop):
    empty_shop.observe([build_view("a", id="1"), build_view("b"), build_view("b")])
    empty_shop.log.compact()
    receipt = empty_shop.observe([build_view("a", id="1"), build_view("c", id="2"), build_view("c", id="2")])
    assert (receipt.accepted, receipt.duplicates) == (1, 2)
    assert empty_shop.log.read_events()["item"].to_list() == ["a", "b", "b", "c"]


def test_login_keeps_session_history(empty_shop):
    empty_shop.observe([build_view("c", user=None, session="s"), build_view("z", 1, session="s")])
    assert empty_shop.rank(["a", "b", "c"], user="u", session="later").items[0] == "c"


def test_users_do_not_share_history_through_session_id(empty_shop):
    empty_shop.observe([build_view("d", session="1"), build_view("e", user="v", session="1")])
    assert empty_shop.rank(["a", "b", "d", "e"], user="v", session="1", time=NOON).items[:2] == ["e", "a"]


def test_inline_events_count_and_are_not_stored(empty_shop):
    inline_events = [{"type": "view", "item": "never-seen"}]
    assert empty_shop.rank(["a", "b", "never-seen"], events=inline_events).items[0] == "never-seen"
    assert empty_shop.recommend(events=inline_events).items == ["never-seen"]
    assert empty_shop.log.read_events().is_empty()


def test_rank_returns_known_and_unknown_items_once(trained_shop, simulation):
    items = [*get_in_stock_items(simulation)[:30], "007", "unknown"]
    ranking = trained_shop.rank(items + items[:5], user=get_returning_user(simulation))
    assert (sorted(ranking.items), ranking.pipeline) == (sorted(items), "default")
    assert ranking.scores == sorted(ranking.scores, reverse=True)


@pytest.mark.parametrize("goal", ["purchase", "view"])
@pytest.mark.parametrize("k", [0, 10, 150])
def test_recommend_returns_k_items_for_any_visitor(trained_shop, simulation, goal, k):
    for user in (get_returning_user(simulation), "unknown-user", None):
        items = trained_shop.recommend(k, goal=goal, user=user).items
        assert len(set(items)) == k
        assert set(items) <= set(get_in_stock_items(simulation))


def test_recommend_excludes_context_item(trained_shop):
    top_item = trained_shop.recommend(1, goal="view").items[0]
    assert top_item not in trained_shop.recommend(200, goal="view", item=top_item).items


def test_stock_update_affects_next_request(trained_shop):
    first, second = trained_shop.recommend(2).items
    trained_shop.update_items([{"item": first, "in_stock": False}, {"item": second, "deleted": True}])
    assert not {first, second} & set(trained_shop.recommend(50).items)
    trained_shop.update_items([{"item": first, "in_stock": True}])
    assert trained_shop.rank([first, second]).items == [first]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_reopened_shop_returns_same_rankings(trained_shop, simulation, is_compacted):
    items, user = get_in_stock_items(simulation)[:60], get_returning_user(simulation)
    for index, item in enumerate(items[:12]):
        trained_shop.observe([build_view(item, user=user, time=simulation.end - timedelta(hours=index % 5), price=9)])
        trained_shop.update_items([{"item": items[index + 1], "price": 20 + index, "brand": "New"}])
        trained_shop.recommend(user=user)

    def get_rankings(shop):
        return shop.rank(items, user=user, time=simulation.end), shop.recommend(user=user, time=simulation.end)

    expected = get_rankings(trained_shop)
    if is_compacted:
        trained_shop.log.compact()
    with Shop(trained_shop.directory) as reopened:
        assert get_rankings(reopened) == expected


def test_shown_logs_whole_list_with_input_and_output_order(empty_shop):
    empty_shop.observe([build_view("c")])
    offers = [{"item": "a", "price": 9.99, "score": 3}, "b", "c"]
    ranking = empty_shop.rank(offers, user="u", query="boots", shown=2, time=NOON + timedelta(minutes=1))
    logged = empty_shop.log.read_events().filter(pl.col("list") == ranking.list)
    assert logged.select("type", "item", "position", "engine_rank", "engine_score", "price").rows() == [
        ("impression", "c", 1, 3, None, None),
        ("impression", "a", 2, 1, 3.0, 9.99),
        ("unseen", "b", 3, 2, None, None),
    ]
    assert logged.select("query", "pipeline").unique().rows() == [("boots", "rules")]


def test_only_default_falls_back_to_rules(untrained_shop):
    assert untrained_shop.recommend().pipeline == "rules"
    assert untrained_shop.recommend(pipeline="sknn").pipeline == "sknn"
    with pytest.raises(ReshelfError, match="reshelf train SHOP --pipeline bpr"):
        untrained_shop.recommend(pipeline="bpr")
    with pytest.raises(InputError, match="nonsense"):
        untrained_shop.recommend(pipeline="nonsense")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("colour = 1", "colour"),
        ("[pipelines.mine]\nsources.sknn.kk = 5", "kk"),
        ("[pipelines.mine]\nsources.sknn.k = 0", "k: "),
        ("[pipelines", "reshelf.toml"),
    ],
)
def test_shop_names_invalid_config_key(tmp_path, text, cause):
    (tmp_path / "reshelf.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Shop(tmp_path)


def test_shop_is_thread_safe(empty_shop):
    def run_session(user):
        for index in range(20):
            empty_shop.observe([{"type": "view", "item": f"{user}-{index}", "user": user}])
            assert empty_shop.recommend(1, user=user, pipeline="recent").items == [f"{user}-{index}"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_session, "abcd"))
    assert len(empty_shop.log.read_events()) == 80


def test_undated_price_overrides_price_dated_after_last_event(empty_shop):
    empty_shop.observe([build_view("a")])
    empty_shop.update_items([{"item": "a", "price": 10, "time": NOON + timedelta(days=9)}])
    empty_shop.update_items([{"item": "a", "price": 7}])
    assert empty_shop.recommend(rules={"only": {"max_price": 8}}).items == ["a"]


def test_first_catalog_price_applies_to_earlier_unpriced_views(empty_shop):
    empty_shop.observe([build_view("a"), build_view("b", price=10)])
    empty_shop.update_items([{"item": "a", "price": 20}, {"item": "b", "price": 7}])
    assert empty_shop.recommend(rules={"only": {"max_price": 8}}).items == ["b"]
    same, cheaper = (
        empty_shop.rank([{"item": "a", "price": price}], pipeline="trending+discount") for price in (20, 10)
    )
    assert cheaper.scores > same.scores


@pytest.mark.parametrize("moved_count", [1, 3])
def test_category_update_moves_item_in_category_index(empty_shop, moved_count):
    item_ids = list("abcde")
    empty_shop.update_items([{"item": item, "category": "old"} for item in item_ids])
    empty_shop.update_items([{"item": item, "category": "new"} for item in item_ids[:moved_count]])
    assert empty_shop.recommend().items == item_ids[moved_count:] + item_ids[:moved_count]


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda shop, text: shop.observe([build_view("a"), build_view(text)]), r"events\[1\]: item"),
        (lambda shop, text: shop.observe([build_view("a", time=text)]), r"time: .* got 'a\\ud83d'"),
        (lambda shop, text: shop.observe([build_view("a") | {text: 1}]), r"events\[0\]: unknown field 'a\\ud83d'"),
        (lambda shop, text: shop.update_items([{"item": "a", "size": text}]), "size"),
        (lambda shop, text: shop.rank(["a", text], user="u", shown=1), r"items\[1\]"),
        (lambda shop, text: shop.rank(iter([{"item": text}])), r"items\[0\]\.item"),
        (lambda shop, text: shop.recommend(user=text), "user"),
        (lambda shop, text: shop.recommend(events=[build_view(text)]), r"events\[0\]"),
        (lambda shop, text: shop.search(text), "query"),
        (lambda shop, text: shop.forget(text), "user"),
        (lambda shop, text: shop.import_files(pd.DataFrame([build_view(text)], dtype=object)), "item"),
    ],
)
def test_unpaired_surrogate_error_names_field(empty_shop, call, field):
    with pytest.raises(InputError, match=field if "ud83d" in field else f"{field}.*surrogate") as error:
        call(empty_shop, "a\ud83d")
    assert str(error.value).isprintable()
    assert empty_shop.log.read_events().is_empty()
