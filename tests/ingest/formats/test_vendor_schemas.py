"""Imports of GA4, Segment and UBI exports."""

import polars as pl
import pytest

from tests.ingest.helpers import build_ga4_event


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_ga4_import_flattens_items_and_links_clicks(cli_shop, suffix):
    boots = {"item_id": "007", "item_name": "Boots", "item_brand": "(not set)", "price": 9.5}
    boots |= {"item_category": "Shoes", "item_category2": "Winter", "item_category3": "(not set)"}
    records = [
        build_ga4_event(2, "select_item", {"item_id": "b"}),
        build_ga4_event(0, "view_search_results", search_term="boots"),
        build_ga4_event(
            1, "view_item_list", boots | {"item_list_index": "0"}, {"item_id": "b", "item_list_index": "1"}
        ),
        build_ga4_event(3, "click"),
        build_ga4_event(3, "begin_checkout", boots, {"item_id": "b"}),
        build_ga4_event(4, "purchase", boots | {"quantity": 2}, {"item_id": "b", "quantity": 1}, user="ann"),
    ]
    path = cli_shop.write_file("events.jsonl", records)
    if suffix == "parquet":
        pl.read_ndjson(path).write_parquet(path := cli_shop.workspace / "events.parquet")
    assert cli_shop.run_json("import", path)["ignored_kinds"] == {"click": 1, "begin_checkout": 1}
    assert cli_shop.export_events("type", "item", "user", "position", "query", "order", "price", "quantity") == [
        ("search", None, "ann", None, "boots", None, None, None),
        ("impression", "007", "ann", 1, None, None, 9.5, None),
        ("impression", "b", "ann", 2, None, None, None, None),
        ("click", "b", "ann", 2, None, None, None, None),
        ("purchase", "007", "ann", None, None, "T1", 9.5, 2),
        ("purchase", "b", "ann", None, None, "T1", None, 1),
    ]
    events = cli_shop.export_events()
    assert events["session"].unique().to_list() == ["12.50-77"]
    assert events["list"][1] == events["list"][2] == events["list"][3] is not None
    assert cli_shop.export_items() == [{"item": "007", "title": "Boots", "category": "Shoes/Winter"}]
    assert cli_shop.run_json("import", path)["kept"] == 0


def test_ga4_import_adds_impressions_when_cart_event_has_whole_list(cli_shop):
    items = [{"item_id": item, "item_list_index": str(position)} for position, item in enumerate("abc", 1)]
    items[1]["quantity"] = 1
    report = cli_shop.import_content([build_ga4_event(0, "add_to_cart", *items)], name="events.json")
    assert cli_shop.export_events("type", "item") == [*(("impression", item) for item in "abc"), ("cart", "b")]
    assert any("contain a whole list" in note for note in report["notes"])


def test_segment_import_flattens_products_and_backfills_user(cli_shop):
    def build_track_call(second, event_name, user=None, **properties):
        call = {"type": "track", "event": event_name, "messageId": f"m{second}", "anonymousId": "anon", "userId": user}
        return call | {"timestamp": f"2024-01-01T10:00:0{second}.000Z", "properties": properties}

    boots = {"product_id": "007", "sku": "B-1", "name": "Boots", "price": 19}
    records = [
        build_track_call(0, "Products Searched", query="boots"),
        build_track_call(
            1, "Product List Viewed", list_id="hot", category="Deals", products=[boots, {"product_id": 8}]
        ),
        build_track_call(2, "Product Clicked", product_id=8, position=2),
        build_track_call(3, "Product Added", **boots, quantity=1),
        {"type": "identify", "anonymousId": "anon", "userId": "ann", "timestamp": "2024-01-01T10:00:04Z", "traits": {}},
        build_track_call(
            5, "Order Completed", "ann", order_id="o", products=[boots | {"quantity": 1}, boots | {"quantity": 2}]
        ),
    ]
    report = cli_shop.import_content([*records, records[-1]], name="segment.jsonl")
    assert (report["duplicates"], report["ignored_kinds"]) == (2, {"identify": 1})
    assert cli_shop.export_events("type", "item", "list", "position", "price", "quantity", "order") == [
        ("search", None, None, None, None, None, None),
        ("impression", "007", "m1", 1, 19, None, None),
        ("impression", "8", "m1", 2, None, None, None),
        ("click", "8", "m1", 2, None, None, None),
        ("cart", "007", None, None, 19, 1, None),
        ("purchase", "007", None, None, 19, 1, "o"),
        ("purchase", "007", None, None, 19, 2, "o"),
    ]
    assert set(cli_shop.export_events("user")) == {("ann",)}
    assert cli_shop.export_items() == [{"item": "007", "title": "Boots"}]


@pytest.mark.parametrize(
    "wrap_documents",
    [
        lambda documents: documents,
        lambda documents: [{"_id": "1", "_source": document} for document in documents],
        lambda documents: [line for document in documents for line in ({"index": {"_index": "ubi"}}, document)],
        lambda documents: [{"took": 1, "hits": {"hits": [{"_source": document} for document in documents]}}],
    ],
    ids=["documents", "dump", "bulk", "response"],
)
def test_ubi_import_links_queries_and_events(cli_shop, wrap_documents):
    def build_event(second, action, item, ordinal):
        attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
        ids = {"query_id": "q", "client_id": "c", "session_id": "s"}
        time = f"2024-01-01T10:00:0{second}Z"
        return ids | {"action_name": action, "timestamp": time, "event_attributes": attributes}

    query = {"query_id": "q", "client_id": "c", "user_query": "boots", "query_response_hit_ids": ["007", "8"]}
    queries_path = cli_shop.write_file("queries.json", wrap_documents([query | {"timestamp": 1704103200000}]))
    events = [
        build_event(1, "impression", "007", 1),
        build_event(2, "click", 8, 2),
        build_event(3, "add_to_cart", "8", 2),
    ]
    events_path = cli_shop.write_file("events.json", wrap_documents([*events, build_event(4, "watch", "8", 2)]))
    report = cli_shop.run_json("import", queries_path, events_path)
    assert [report[name] for name in ("kept", "duplicates", "ignored", "rejected")] == [5, 1, 1, 0]
    assert cli_shop.export_events("type", "item", "list", "position", "query") == [
        ("search", None, "q", None, "boots"),
        ("impression", "007", "q", 1, "boots"),
        ("impression", "8", "q", 2, "boots"),
        ("click", "8", "q", 2, "boots"),
        ("cart", "8", None, None, None),
    ]
    assert set(cli_shop.export_events("user", "session")) == {("c", "s")}
