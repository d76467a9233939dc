"""The Elasticsearch client, the index allowlist and engine failures, against `FakeElasticsearch`."""

import json
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import elasticsearch
import httpx
import pytest

from reshelf import Shop
from reshelf.search import indexing
from tests.integration.search.fake_elasticsearch import PARTIAL_SHARD_FAILURE, build_error, run_fake_elasticsearch
from tests.integration.servers import run_server
from tests.search.products import BOOT_COUNT, PRODUCTS, build_headers, build_view_events, encode_ndjson, get_hit_ids

QUERY = {"match": {"title": "boots"}}
AUTHORIZATION = f"Basic {b64encode(b'admin:p@ss').decode()}"


@pytest.fixture(scope="module")
def fake_engine():
    with run_fake_elasticsearch() as server:
        server.credentials = AUTHORIZATION
        yield server


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, fake_engine):
    directory = tmp_path_factory.mktemp("elastic")
    url = fake_engine.url.replace("//", "//admin:p%40ss@")
    (directory / "reshelf.toml").write_text(f'[search]\nurl = "{url}"\ntimeout = 1')
    with Shop(directory) as shop:
        shop.update_items(PRODUCTS)
        indexing.index_catalog(shop.searcher)
    with run_server(directory, key="key") as server:
        yield server


@pytest.fixture
def client(proxy, visitor):
    with elasticsearch.Elasticsearch(
        proxy.url, api_key="key", headers=build_headers(visitor), max_retries=0
    ) as es_client:
        yield es_client


def test_proxy_supports_elasticsearch_client(proxy, client, fake_engine, visitor):
    order = get_hit_ids(
        client.options(headers={"X-Reshelf-Pipeline": "original"}).search(index="products", query=QUERY, size=99)
    )
    proxy.post("/v1/events", build_view_events(visitor, order[50]))
    response = client.search(index="products", query=QUERY)
    assert order[50] in get_hit_ids(response)
    assert response["hits"]["total"]["value"] == BOOT_COUNT
    assert response.meta.headers["content-type"].startswith("application/vnd.elasticsearch+json")
    assert response.meta.headers["x-reshelf-list"]
    assert "opensearch" not in fake_engine.requests[-1][2]["user-agent"]
    assert not any(name.lower().startswith("x-reshelf") for name in fake_engine.requests[-1][2])

    msearch_response = client.msearch(searches=[{"index": "products"}, {"query": QUERY}])
    assert order[50] in get_hit_ids(msearch_response["responses"][0])
    assert client.search(index="products").meta.headers["x-reshelf-list"], "a search without a body is ranked too"
    assert client.info()["tagline"] == "You Know, for Search"
    assert client.count(index="products")["count"] == len(PRODUCTS)
    assert order[50] in proxy.post("/v1/search", {"query": "boots", **visitor})["items"]
    with pytest.raises(elasticsearch.BadRequestError, match="unknown query"):
        client.search(index="products", query={"mtach": {}})
    with pytest.raises(elasticsearch.AuthenticationException):
        client.options(api_key="wrong").search(index="products")


def test_search_falls_back_when_id_fielddata_fails(tmp_path, visitor):
    with run_fake_elasticsearch() as engine:
        engine.indices["products"] = {product["item"]: product for product in PRODUCTS}
        disallowed, engine.id_query_error = engine.id_query_error, None
        with run_server(tmp_path, "--search-url", engine.url) as server:
            server.post("/v1/events", build_view_events(visitor, "050"))
            response = server.http.post("/products/_search", json={"query": QUERY}, headers=build_headers(visitor))
            assert "050" in get_hit_ids(response.json())
            assert engine.requests[-1][1] == "/products/_mget"
            too_large = build_error(429, "circuit_breaking_exception", "Data too large")
            for engine.id_query_error in (disallowed, PARTIAL_SHARD_FAILURE, too_large):
                request_count = len(engine.requests)
                response = server.http.post("/products/_search", json={"query": QUERY}, headers=build_headers(visitor))
                assert "050" in get_hit_ids(response.json())
                assert "050" in server.post("/v1/search", {"query": "boots", **visitor})["items"]
                assert len(engine.requests) == request_count + 4, "each tried field data first"


def test_proxy_sheds_load_when_engine_is_slow(proxy, fake_engine, monkeypatch):
    def fetch_status(delay):
        time.sleep(delay)
        return http.post("/products/_count").status_code

    monkeypatch.setattr(fake_engine, "delay", 20)
    http = httpx.Client(base_url=proxy.url, headers=proxy.http.headers, limits=httpx.Limits(), trust_env=False)
    with http, ThreadPoolExecutor(150) as executor:
        statuses = list(executor.map(fetch_status, [0] * 120 + [0.1 * step for step in range(6, 20)]))
    assert set(statuses) == {503, 504}


def test_proxy_accepts_integer_beyond_64_bits(client):
    assert client.search(index="products", query=QUERY, min_score=-(10**20)).meta.headers["x-reshelf-list"]


TERMS_LOOKUP = {"terms": {"title": {"index": "orders", "id": "1", "path": "card"}}}


@pytest.mark.parametrize(
    ("method", "path", "lines"),
    [
        *(("POST", f"/{name}/_search", []) for name in ("orders", "products,orders", "*", "_all", "x:products")),
        *(("POST", path, []) for path in ("/_search", "/_bulk", "/products/_doc", "/products/_delete_by_query")),
        *(("GET", path, []) for path in ("/_cat/indices", "/products%2F..%2Forders/_search", "/orders/_count")),
        ("DELETE", "/products", []),
        ("PUT", "/products/_search", []),
        ("DELETE", "/_search/scroll", [{"scroll_id": "_all"}]),
        ("GET", "/products/_search?source={}", []),
        ("POST", "/products/_search", [{"query": {"bool": {"filter": [TERMS_LOOKUP]}}}]),
        ("POST", "/products/_count", [{"query": {"more_like_this": {"like": {"_index": "orders", "_id": "1"}}}}]),
        ("POST", "/products/_search", [{"query": {"geo_shape": {"place": {"indexed_shape": {"id": "1"}}}}}]),
        ("POST", "/products/_search", [{"query": {"wrapper": {"query": "e30="}}}]),
        ("POST", "/products/_search", [{"pit": {"id": "abc"}}]),
        ("POST", "/products/_search", [{"query": TERMS_LOOKUP}, "not JSON any more"]),
        ("POST", "/products/_mget", [{"docs": [{"_index": "orders", "_id": "1"}]}]),
        ("POST", "/products/_msearch", [{"index": ["products", "orders"]}, {}]),
        ("POST", "/products/_msearch", [{"indices": []}, {}]),
        ("POST", "/products/_msearch", [{}, {"query": TERMS_LOOKUP}]),
        ("POST", "/_msearch", [{}, {}]),
    ],
)
def test_proxy_forwards_only_reads_of_configured_indices(proxy, fake_engine, method, path, lines):
    request_count = len(fake_engine.requests)
    response = proxy.http.request(method, path, content="".join(json.dumps(line) + "\n" for line in lines))
    assert response.status_code in (400, 403, 404, 405)
    assert response.json()["error"]["reason"]
    assert len(fake_engine.requests) == request_count


def test_proxy_omits_credentials_from_responses_and_log(proxy, fake_engine, monkeypatch):
    monkeypatch.setattr(fake_engine, "credentials", "another")
    responses = proxy.http.post("/products/_search"), proxy.http.post("/v1/search", json={"query": "boots"})
    assert [response.status_code for response in responses] == [401, 502]
    for text in (*(f"{response.headers} {response.text}" for response in responses), proxy.read_output()):
        assert not any(secret in text for secret in ("admin", "p@ss", "p%40ss", AUTHORIZATION[6:]))


@pytest.mark.parametrize(
    "denial",
    [
        build_error(403, "security_exception", "user [admin] may not"),
        # `filter_path` can remove the error type.
        (403, {"error": {"reason": "action [indices:data/read/search] is unauthorized for user [admin]"}}),
        (403, {"error": {"reason": "no permissions for [indices:data/read/search] and User [name=admin]"}}),
    ],
)
def test_msearch_redacts_credentials_from_one_denied_search(client, fake_engine, monkeypatch, denial):
    original_search = fake_engine.search
    monkeypatch.setattr(
        fake_engine, "search", lambda index, body: denial if "aggs" in body else original_search(index, body)
    )
    searches = [{}, {"query": QUERY}, {}, {"aggs": {}}]
    allowed, rejected = client.msearch(index="products", searches=searches)["responses"]
    assert len(get_hit_ids(allowed)) == 10
    assert (rejected["status"], rejected["error"]["type"]) == (403, "security_exception")
    assert "admin" not in json.dumps(rejected)


def test_msearch_redacts_credentials_when_format_is_yaml(proxy, fake_engine, monkeypatch):
    monkeypatch.setattr(
        fake_engine, "search", lambda *_: build_error(403, "security_exception", "user [admin] may not")
    )
    response = proxy.http.post("/products/_msearch?format=yaml", **encode_ndjson([{}, {}]))
    assert (response.status_code, response.json()["error"]["type"]) == (403, "security_exception")
    assert "admin" not in response.text


def test_proxy_returns_502_until_engine_recovers(client, fake_engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fake_engine, "is_down", True)
        with pytest.raises(elasticsearch.ApiError, match="cannot be reached") as raised:
            client.search(index="products", query=QUERY)
    assert raised.value.status_code == 502
    assert len(get_hit_ids(client.search(index="products", query=QUERY))) == 10


def test_proxy_returns_504_when_engine_times_out(proxy, client, fake_engine, monkeypatch):
    monkeypatch.setattr(fake_engine, "delay", 20)
    start = time.monotonic()
    with pytest.raises(elasticsearch.ApiError, match="timed out after") as raised:
        client.search(index="products", query=QUERY)
    assert raised.value.status_code == 504
    assert time.monotonic() - start < 15


def test_storefront_is_disabled_outside_demo(proxy):
    assert proxy.http.get("/storefront/catalog").status_code == proxy.http.get("/storefront/shop.js").status_code == 404
