"""Search and erasure over HTTP, for a visitor without a user id."""

import pytest

from tests.integration.search.fake_elasticsearch import run_fake_elasticsearch
from tests.integration.servers import run_server
from tests.search.products import PRODUCTS, QUERY, build_view_events, get_hit_ids


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_fake_elasticsearch() as engine:
        engine.indices["products"] = {product["item"]: product for product in PRODUCTS}
        with run_server(tmp_path_factory.mktemp("anonymous"), "--search-url", engine.url) as running:
            yield running


def send_search(server, start=0, **headers):
    headers = {f"X-Reshelf-{name.replace('_', '-')}": value for name, value in headers.items()}
    return server.http.post("/products/_search", json=QUERY | {"from": start, "size": 50}, headers=headers)


def test_proxy_pages_by_anonymous_id_across_login(server):
    first, other = send_search(server, anonymous_id="d1"), send_search(server, anonymous_id="d2")
    server.post(
        "/v1/events", build_view_events({"anonymous_id": "d1"}, get_hit_ids(send_search(server, 50).json())[-1])
    )
    for later in (send_search(server, 50, anonymous_id="d1"), send_search(server, 50, anonymous_id="d1", user="ada")):
        assert later.headers["x-reshelf-list"] == first.headers["x-reshelf-list"] != other.headers["x-reshelf-list"]
        assert len({*get_hit_ids(first.json()), *get_hit_ids(later.json())}) == 100


def test_proxy_ignores_placeholder_ids(server):
    response = send_search(server, anonymous_id="undefined", user="null")
    assert (response.status_code, response.headers.get("x-reshelf-list")) == (200, None)


@pytest.mark.parametrize(("field", "route"), [("session", "sessions"), ("anonymous_id", "anonymous-ids")])
def test_delete_route_erases_anonymous_visitor_and_saved_order(server, field, route):
    first = send_search(server, **{field: "visitor/1"})
    assert server.http.delete(f"/v1/{route}/visitor%2F1").json() == {"events": 100}
    assert send_search(server, 50, **{field: "visitor/1"}).headers["x-reshelf-list"] != first.headers["x-reshelf-list"]
