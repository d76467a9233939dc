"""The proxy in front of a real search server."""

import gzip

import elasticsearch
import opensearchpy
import polars as pl
import pytest

from reshelf import Shop
from tests.integration.servers import run_server, wait_until
from tests.search.products import (
    BOOT_COUNT,
    PRODUCTS,
    QUERY,
    SEARCH_VARIANTS,
    build_headers,
    build_view_events,
    encode_ndjson,
    get_hit_ids,
)

API_KEY = "key"


@pytest.fixture(scope="module")
def serve_arguments(tmp_path_factory, engine_url, products_index, foreign_index):
    with Shop(tmp_path_factory.mktemp("proxied")) as shop:
        shop.update_items(PRODUCTS)
    return shop.directory, "--search-url", engine_url, "--search-index", f"{products_index},{foreign_index},absent"


@pytest.fixture(scope="module")
def proxy(serve_arguments):
    with run_server(*serve_arguments, key=API_KEY) as server:
        yield server


def send_search(proxy, index, visitor, body=QUERY, **parameters):
    return proxy.http.post(f"/{index}/_search", json=body, params=parameters, headers=build_headers(visitor))


def fetch_engine_order(engine, index):
    return get_hit_ids(engine.post(f"/{index}/_search", json=QUERY | {"size": 200}).json())


def wait_for_list_events(proxy, list_id):
    with Shop(proxy.directory) as shop:
        return wait_until(lambda: shop.log.read_events().filter(list=list_id).to_dicts())


@pytest.mark.parametrize(("options", "parameters"), SEARCH_VARIANTS)
def test_proxy_changes_only_hit_order(proxy, engine, index, visitor, options, parameters):
    def search_engine(size):
        return engine.post(f"/{index}/_search", json=QUERY | options | {"size": size}, params=parameters).json()

    window, expected = search_engine(100)["hits"]["hits"], search_engine(10)
    proxy.post("/v1/events", build_view_events(visitor, window[60].get("_id") or window[60]["_source"]["item"]))
    actual = send_search(proxy, index, visitor, QUERY | options, **parameters).json()
    hits = actual["hits"]["hits"]
    assert window[60] in hits
    assert len(hits) == 10
    assert all(hit in window for hit in hits)
    for result in (actual, expected):
        del result["took"], result["hits"]["hits"]
    assert actual == expected


def test_proxy_returns_engine_headers_of_original_request(proxy, engine, index, visitor):
    for body in (QUERY, {"query": {"match": {"title": "unheard"}}}):
        request = {"json": body, "headers": {"X-Opaque-Id": "trace 1", **build_headers(visitor)}}
        actual, expected = (http.post(f"/{index}/_search", **request).headers for http in (proxy.http, engine))
        for name in ("warning", "x-opaque-id", "content-type"):
            assert actual.get(name) == expected.get(name)
    assert "fielddata" not in proxy.read_output()


def test_proxy_supports_official_client(proxy, engine, index, visitor):
    if engine.get("/").headers.get("x-elastic-product"):
        client, helpers = (
            elasticsearch.Elasticsearch(proxy.url, api_key=API_KEY, http_compress=True),
            elasticsearch.helpers,
        )
        client = client.options(headers=build_headers(visitor))
    else:
        headers = {"Authorization": f"ApiKey {API_KEY}", **build_headers(visitor)}
        client, helpers = opensearchpy.OpenSearch(proxy.url, headers=headers, http_compress=True), opensearchpy.helpers
    order = fetch_engine_order(engine, index)
    proxy.post("/v1/events", build_view_events(visitor, order[40]))
    assert client.ping()
    assert client.info()["version"] == engine.get("/").json()["version"]
    assert client.count(index=index, body=QUERY)["count"] == BOOT_COUNT
    assert client.mget(index=index, body={"ids": ["007"]})["docs"][0]["_source"] == PRODUCTS[7]
    assert order[40] in get_hit_ids(client.search(index=index, body=QUERY))
    assert order[40] in get_hit_ids(client.search(index=index, q="boots", df="title", size=8))
    assert len(list(helpers.scan(client, QUERY, index=index, size=50))) == BOOT_COUNT

    by_price, invalid = QUERY | {"sort": ["price"]}, {"query": {"range": {"price": {"gt": "cheap"}}}}
    searches = [{}, QUERY, {"index": index}, by_price, {}, invalid]
    ranked, sorted_, failed = client.msearch(index=index, body=searches)["responses"]
    assert order[40] in get_hit_ids(ranked)
    assert (len(get_hit_ids(ranked)), get_hit_ids(sorted_)[0], failed["status"]) == (10, "000", 400)


@pytest.mark.parametrize(
    "options", [{"sort": ["price"]}, {"sort": ["_score", "price"]}, {"sort": [{"_score": "asc"}]}, {"size": 0}]
)
def test_proxy_forwards_search_when_it_has_custom_sort_or_no_hits(proxy, engine, index, visitor, options):
    proxy.post("/v1/events", build_view_events(visitor, "077"))
    response = send_search(proxy, index, visitor, QUERY | options)
    assert response.json()["hits"] == engine.post(f"/{index}/_search", json=QUERY | options).json()["hits"]
    assert "x-reshelf-list" not in response.headers


def test_proxy_forwards_search_when_it_has_no_visitor(proxy, engine, index):
    assert get_hit_ids(proxy.post(f"/{index}/_search", QUERY)) == fetch_engine_order(engine, index)[:10]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("absent", "{}"),
        (None, '{"query": {"mtach": {}}}'),
        (None, '{"from": 50, "size": 99999}'),
        (None, '{"size": -5}'),
        (None, '{"query": {'),
        (None, '{"_source_includes": ["title"]}'),
        (None, '{"query": {"match_none": {}}, "highlight": {"feilds": {}}}'),
        (None, '{"query": {"match_none": {}}, "script_fields": {"sum": {"script": "1 +"}}}'),
    ],
)
def test_proxy_forwards_engine_errors(proxy, engine, products_index, visitor, name, content):
    request = {"content": content, "headers": {"Content-Type": "application/json", **build_headers(visitor)}}
    actual, expected = (http.post(f"/{name or products_index}/_search", **request) for http in (proxy.http, engine))
    assert actual.status_code == expected.status_code >= 400
    assert actual.json() == expected.json()


@pytest.mark.parametrize("size", [10, 33])
def test_pagination_serves_each_hit_once_across_replicas(proxy, replica, engine, index, visitor, size):
    order, served_ids, list_ids = fetch_engine_order(engine, index), [], set()
    proxy.post("/v1/events", build_view_events(visitor, order[99]))
    for page_number, start in enumerate(range(0, BOOT_COUNT, size)):
        server = (proxy, replica)[page_number % 2]
        response = send_search(server, index, visitor, QUERY | {"from": start, "size": size})
        assert response.json()["hits"]["total"]["value"] == BOOT_COUNT
        served_ids += get_hit_ids(response.json())
        list_ids.add(response.headers["x-reshelf-list"])
        server.post("/v1/events", build_view_events(visitor, order[95 - page_number], order[-1]))
    assert order[99] in served_ids[:10]
    assert sorted(served_ids[:100]) == sorted(order[:100])
    assert served_ids[100:] == order[100:]
    assert len(list_ids) == 1


@pytest.fixture(scope="module")
def replica(serve_arguments):
    with run_server(*serve_arguments, key=API_KEY) as server:
        yield server


def test_proxy_moves_hidden_hit_to_end_of_window(proxy, engine, index, visitor):
    order = fetch_engine_order(engine, index)
    proxy.post("/v1/items", [{"item": order[0], "in_stock": False}])
    served = get_hit_ids(send_search(proxy, index, visitor, size=200).json())
    proxy.post("/v1/items", [{"item": order[0], "in_stock": True}])
    assert served[99:] == [order[0], *order[100:]]


def test_proxy_logs_list_and_attributes_later_purchase(proxy, engine, index, visitor):
    order = fetch_engine_order(engine, index)
    proxy.post("/v1/events", build_view_events(visitor, order[30]))
    response = send_search(proxy, index, visitor)
    events = pl.DataFrame(wait_for_list_events(proxy, response.headers["x-reshelf-list"])).sort("position")
    assert events.filter(type="impression")["item"].to_list() == get_hit_ids(response.json())
    assert events.sort("engine_rank")["item"].to_list() == order[:100]
    assert events["engine_score"][0] == pytest.approx(response.json()["hits"]["hits"][0]["_score"])
    assert events.select("query", "placement", "pipeline").unique().rows() == [("boots", "search", "rules")]

    bought = get_hit_ids(response.json())[8]
    proxy.post("/v1/events", [{"type": "purchase", "item": bought, **visitor}])
    assert proxy.post("/v1/search", {"query": "boots", "pipeline": "pclick", **visitor})["items"][0] == bought


def test_proxy_logs_buffered_lists_before_later_events(proxy, index, visitor):
    list_ids = [send_search(proxy, index, visitor).headers["x-reshelf-list"] for _ in range(5)]
    proxy.post("/v1/events", build_view_events(visitor, "001"))
    with Shop(proxy.directory) as shop:
        events = shop.log.scan_events().filter(user=visitor["user"]).collect().sort("offset", maintain_order=True)
    assert events["list"].unique(maintain_order=True).to_list() == [*list_ids, None]
    assert len(events) == 5 * 100 + 1


def test_proxy_reads_query_text_from_header(proxy, index, visitor):
    headers = {"X-Reshelf-Query": "bottes%20d%C3%A9t%C3%A9", **build_headers(visitor)}
    response = proxy.http.get(f"/{index}/_search", headers=headers)
    assert wait_for_list_events(proxy, response.headers["x-reshelf-list"])[0]["query"] == "bottes dété"


def test_proxy_serves_engine_order_when_ranking_fails(proxy, engine, index, visitor):
    initial_count = proxy.get_metric("reshelf_fallbacks_total")
    untrained = {"X-Reshelf-Pipeline": "bpr", **build_headers(visitor)}
    response = proxy.http.post(f"/{index}/_search", json=QUERY, headers=untrained)
    assert get_hit_ids(response.json()) == fetch_engine_order(engine, index)[:10]
    assert response.headers["x-reshelf-pipeline"] == "fallback"
    assert proxy.get_metric("reshelf_fallbacks_total") == initial_count + 1


def test_proxy_limits_size_of_decompressed_body(proxy, index):
    content = gzip.compress(b" " * 9 * 2**20)
    response = proxy.http.post(f"/{index}/_search", content=content, headers={"Content-Encoding": "gzip"})
    assert response.status_code == 413


def test_proxy_preserves_hits_with_ignored_fields_routing_and_aliases(tmp_path, engine, engine_url, new_index):
    default_routed, routed, alias = new_index(), new_index(), new_index()
    for index, shards in ((default_routed, 1), (routed, 3)):
        mappings = {"properties": {"size": {"type": "integer", "ignore_malformed": True}}}
        engine.put(
            f"/{index}", json={"settings": {"number_of_shards": shards}, "mappings": mappings, "aliases": {alias: {}}}
        )
        actions = [{"index": {"_id": f"{index}{n}"} | ({"routing": f"r{n}"} if shards > 1 else {})} for n in range(10)]
        lines = [line for action in actions for line in (action, {"title": "boots", "size": "big"})]
        engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
    with run_server(
        tmp_path, "--search-url", engine_url, "--search-index", f"{default_routed},{routed},{alias}"
    ) as server:
        for index in [default_routed, routed, alias] * 2:
            expected = engine.post(f"/{index}/_search", json=QUERY | {"size": 20}).json()["hits"]["hits"]
            hits = send_search(server, index, {"user": "u", "session": "s"}, size=20).json()["hits"]["hits"]
            assert sorted(hits, key=expected.index) == expected


def test_proxy_reads_id_field_when_request_omits_it(tmp_path, engine, engine_url, new_index, visitor):
    indices = {new_index(): str, new_index(): int}
    config_text = f'url = "{engine_url}"\nindex = {[*indices]}\nid_field = "sku"'
    (tmp_path / "reshelf.toml").write_text(f"[search]\n{config_text}")
    with run_server(tmp_path) as server:
        server.post("/v1/events", build_view_events(visitor, "20"))
        for index, id_type in indices.items():
            lines = [
                line for n in range(30) for line in ({"index": {}}, {"title": "boots", "sku": id_type(min(n, 28))})
            ]
            engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
            for options in ({"_source": ["title"]}, {"_source": False, "fields": ["title"], "explain": True}):
                expected = engine.post(f"/{index}/_search", json=QUERY | options | {"size": 30}).json()["hits"]["hits"]
                pages = [
                    send_search(server, index, visitor, QUERY | options | {"from": start}).json()
                    for start in (0, 10, 20)
                ]
                hits = [hit for page in pages for hit in page["hits"]["hits"]]
                assert expected[20] in hits[:10]
                assert sorted(hits, key=expected.index) == expected, "two documents share an id, and both are served"


@pytest.mark.parametrize(("row", "expected_first"), [(110, "98"), (50, "0")])
def test_pagination_serves_each_hit_once_when_one_has_no_id(
    tmp_path, engine, engine_url, new_index, visitor, row, expected_first
):
    index, documents = new_index(), [{"title": "boots", "sku": None if n == row else n} for n in range(150)]
    lines = [line for n, document in enumerate(documents) for line in ({"index": {"_id": str(n)}}, document)]
    engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
    (tmp_path / "reshelf.toml").write_text('[search]\nid_field = "sku"\npipeline = "remind"')
    with run_server(tmp_path, "--search-url", engine_url, "--search-index", index) as server:
        server.post("/v1/events", build_view_events(visitor, "98"))
        pages = [
            send_search(server, index, visitor, QUERY | {"from": start, "size": 24}) for start in range(0, 150, 24)
        ]
    served_ids = [hit_id for page in pages for hit_id in get_hit_ids(page.json())]
    assert served_ids[0] == expected_first, "only a window whose hits all have ids is ranked"
    assert sorted(map(int, served_ids)) == list(range(150))
    with Shop(tmp_path) as shop:
        assert not {"", str(row)} & set(shop.log.read_events()["item"])


def test_proxy_preserves_suggestions_and_inner_hits(tmp_path, engine, engine_url, new_index, visitor):
    index, mapping = new_index(), {"name": {"type": "completion"}, "sizes": {"type": "nested"}}
    engine.put(f"/{index}", json={"mappings": {"properties": mapping}})
    engine.put(f"/{index}/_doc/a?refresh", json={"title": "boots", "name": "boots", "sizes": [{"eu": 40}]})
    suggest_options = {"suggest": {"names": {"prefix": "bo", "completion": {"field": "name"}}}}
    inner_hits_options = {"post_filter": {"nested": {"path": "sizes", "query": {"match_all": {}}, "inner_hits": {}}}}
    with run_server(tmp_path, "--search-url", engine_url, "--search-index", index) as server:
        for options in (suggest_options, inner_hits_options):
            actual = send_search(server, index, visitor, QUERY | options)
            expected = engine.post(f"/{index}/_search", json=QUERY | options)
            assert actual.headers["x-reshelf-list"]
            assert actual.json() | {"took": 0} == expected.json() | {"took": 0}
