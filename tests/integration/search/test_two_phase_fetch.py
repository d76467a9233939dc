"""The two-phase fetch (ids, then documents), and visitor changes while the engine processes a search."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import elasticsearch
import httpx
import pytest

from reshelf import Shop
from reshelf.service.http.dispatcher import RequestDispatcher
from reshelf.service.options import ServerOptions
from reshelf.service.runtime.worker import Worker
from tests.integration.search.fake_elasticsearch import build_error, run_fake_elasticsearch
from tests.integration.servers import run_server, wait_until
from tests.search.products import (
    PRODUCTS,
    QUERY,
    SEARCH_VARIANTS,
    build_headers,
    build_view_events,
    encode_ndjson,
    get_hit_ids,
)

SINGLE_PHASE_OPTIONS = {"collapse", "filter_path", "request_cache"}
TWO_PHASE_VARIANTS = [(body, url) for body, url in SEARCH_VARIANTS if SINGLE_PHASE_OPTIONS.isdisjoint(body | url)]


@asynccontextmanager
async def run_proxy(directory, engine_url, *indices, extra_config=""):
    (directory / "reshelf.toml").write_text(f'[search]\nurl = "{engine_url}"\nindex = {[*indices]}\n{extra_config}')
    worker = Worker(ServerOptions(directory))
    transport = httpx.ASGITransport(RequestDispatcher(None, worker))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        yield http
    await worker.close()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def proxy(anyio_backend, tmp_path_factory, engine_url, products_index, foreign_index):
    async with run_proxy(tmp_path_factory.mktemp("two-phase"), engine_url, products_index, foreign_index) as http:
        (await http.post("/v1/items", json=PRODUCTS)).raise_for_status()
        yield http


@pytest.mark.parametrize(("options", "parameters"), TWO_PHASE_VARIANTS)
@pytest.mark.anyio
async def test_two_phase_fetch_changes_only_hit_order(proxy, engine, index, visitor, options, parameters):
    def send_search(http, **changes):
        headers = build_headers(visitor) | {"X-Reshelf-Pipeline": "remind"}
        return http.post(f"/{index}/_search", json=QUERY | options | changes, params=parameters, headers=headers)

    window, direct = send_search(engine, size=100).json()["hits"]["hits"], send_search(engine)
    await proxy.post("/v1/events", json=build_view_events(visitor, window[20]["_id"]))
    response, expected = await send_search(proxy), direct.json()
    expected["hits"]["hits"] = [window[20], *window[:9]]
    assert response.json() | {"took": 0} == expected | {"took": 0}
    assert response.headers.get("warning") == direct.headers.get("warning")


@pytest.mark.anyio
@pytest.mark.parametrize("parameters", [{"routing": "a"}, {"preference": "_shards:1"}])
async def test_two_phase_fetch_uses_requested_shards(tmp_path, engine, engine_url, new_index, visitor, parameters):
    index = new_index()
    engine.put(f"/{index}", json={"settings": {"number_of_shards": 3}})
    lines = [line for n in range(60) for line in ({"index": {"_id": str(n)}}, {"title": "boots"})]
    engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
    request = {"json": QUERY, "params": parameters, "headers": build_headers(visitor)}
    async with run_proxy(tmp_path, engine_url, index, extra_config='pipeline = "remind"') as proxy:
        response = await proxy.post(f"/{index}/_search", **request)
    assert response.json()["hits"] == engine.post(f"/{index}/_search", **request).json()["hits"]


@pytest.mark.parametrize("query", [{"mtach": {}}, {"query_string": {"query": "title:("}}])
@pytest.mark.anyio
async def test_two_phase_fetch_returns_error_of_original_search(tmp_path, engine, engine_url, index, visitor, query):
    async with run_proxy(tmp_path, engine_url, index) as proxy:
        actual = await proxy.post(f"/{index}/_search", json={"query": query}, headers=build_headers(visitor))
    expected = engine.post(f"/{index}/_search", json={"query": query})
    assert (actual.status_code, actual.json()["error"]["type"]) == (400, expected.json()["error"]["type"])


@pytest.mark.anyio
async def test_two_phase_fetch_omits_unrequested_id_field(tmp_path, engine, engine_url, new_index, visitor):
    index, body = new_index(), QUERY | {"_source": ["title"]}
    lines = [line for n in range(30) for line in ({"index": {}}, {"title": "boots", "sku": n})]
    engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
    direct = engine.post(f"/{index}/_search", json=body | {"size": 30}).json()["hits"]["hits"]
    async with run_proxy(tmp_path, engine_url, index, extra_config='id_field = "sku"\npipeline = "remind"') as proxy:
        await proxy.post("/v1/events", json=build_view_events(visitor, "15"))
        response = await proxy.post(f"/{index}/_search", json=body, headers=build_headers(visitor))
    assert response.json()["hits"]["hits"] == [direct[15], *direct[:9]]


@pytest.fixture
def fake_engine():
    with run_fake_elasticsearch() as server:
        server.indices["products"] = {product["item"]: product for product in PRODUCTS}
        server.id_query_error = None
        yield server


@pytest.fixture
def server(tmp_path, fake_engine):
    (tmp_path / "reshelf.toml").write_text('[search]\npipeline = "remind"\ntimeout = 30')
    with run_server(tmp_path, "--search-url", fake_engine.url) as running:
        yield running


@pytest.fixture
def run_search(server, fake_engine):
    """A function that searches `times` times, and returns the last page's ids and engine endpoints."""

    def send_search(visitor, times=1, text="boots"):
        for _ in range(times):
            request_count = len(fake_engine.requests)
            visitor_client = client.options(headers=build_headers(visitor))
            response = visitor_client.search(index="products", query={"match": {"title": text}})
        return get_hit_ids(response), [path.rpartition("/")[2] for _, path, _ in fake_engine.requests[request_count:]]

    with elasticsearch.Elasticsearch(server.url, max_retries=0) as client:
        yield send_search


def test_two_phase_fetch_sends_search_then_mget(server, fake_engine, run_search, visitor):
    order = get_hit_ids(fake_engine.search("products", QUERY | {"size": 100})[1])
    server.post("/v1/events", build_view_events(visitor, order[80]))
    assert run_search(visitor, 3) == ([order[80], *order[:9]], ["_search", "_mget"])


def test_proxy_does_not_retry_when_engine_is_overloaded(fake_engine, run_search, visitor):
    run_search(visitor)
    request_count = len(fake_engine.requests)
    fake_engine.id_query_error = build_error(429, "rejected_execution_exception", "queue full")
    with pytest.raises(elasticsearch.ApiError) as raised:
        run_search(visitor)
    assert (raised.value.status_code, raised.value.body) == fake_engine.id_query_error
    assert [path for _, path, _ in fake_engine.requests[request_count:]] == ["/products/_search"]


@pytest.fixture
def start_blocked_search(fake_engine, run_search, monkeypatch):
    """A function that starts a blocked search, and returns another that unblocks it and returns its hit ids."""
    arrived, released, handle_request = threading.Event(), threading.Event(), fake_engine.handle_request

    def block_first_request(*request):
        if not arrived.is_set():
            arrived.set()
            released.wait(30)
        return handle_request(*request)

    def start_search(visitor):
        run_search(visitor)  # The first search also detects the index's capabilities.
        monkeypatch.setattr(fake_engine, "handle_request", block_first_request)
        future = executor.submit(run_search, visitor)
        assert arrived.wait(30)
        return lambda: released.set() or future.result()[0]

    with ThreadPoolExecutor(1) as executor:
        yield start_search
        released.set()


def test_ranking_includes_events_received_during_engine_request(server, start_blocked_search, visitor):
    finish_search = start_blocked_search(visitor)
    server.post("/v1/events", build_view_events(visitor, "050"))
    assert finish_search()[0] == "050"


def test_list_timestamp_is_time_of_response(server, start_blocked_search, visitor):
    finish_search = start_blocked_search(visitor)
    time.sleep(0.3)
    released_at = datetime.now(UTC)
    finish_search()
    with Shop(server.directory) as shop:
        assert wait_until(lambda: shop.log.read_events()["list"].n_unique() == 2)
        assert shop.log.read_events()["time"].max() >= released_at


def test_pagination_follows_most_recently_served_first_page(server, run_search, start_blocked_search, visitor):
    finish_search = start_blocked_search(visitor)
    run_search(visitor)
    server.post("/v1/events", build_view_events(visitor, "051"))
    first = finish_search()
    rest = server.http.post("/products/_search", json=QUERY | {"from": 10, "size": 90}, headers=build_headers(visitor))
    assert len({*first, *get_hit_ids(rest.json())}) == 100
