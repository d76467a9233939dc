"""The proxy returns nothing from the documents that an alias's filter hides."""

import json

import elasticsearch
import pytest

from tests.integration.search.fake_elasticsearch import build_error, run_fake_elasticsearch
from tests.integration.servers import run_server
from tests.search.products import build_headers, encode_ndjson, get_hit_ids

TERMS = {"terms": {"field": "tag"}}
EXPANDING_QUERY = {
    "span_or": {"clauses": [{"span_term": {"title": "boots"}}, {"span_multi": {"match": {"prefix": {"title": "s"}}}}]}
}
LEAKING_SEARCHES = [
    {"suggest": {"s": {"text": "secrat", "term": {"field": "title"}}}},
    {"suggest": {"s": {"prefix": "s", "completion": {"field": "name"}}}},
    *({"aggs": {"a": {"terms": {"field": "tag", "min_doc_count": count}}}} for count in (0, "0", 0.5)),
    {"aggs": {"a": {"multi_terms": {"terms": [{"field": "tag"}] * 2, "min_doc_count": 0}}}},
    {"aggs": {"a": {"children": {"type": "offer"}, "aggs": {"b": TERMS}}}},
    {"query": {"has_child": {"type": "offer", "query": {"match_all": {}}, "inner_hits": {}}}},
    {"query": EXPANDING_QUERY, "profile": True},
    {"query": EXPANDING_QUERY, "explain": True},
    {"query": EXPANDING_QUERY, "aggs": {"a": {"top_hits": {"explain": True}}}},
]


@pytest.fixture(scope="module")
def index_names(engine, new_index):
    """The concrete index, a filtered alias and an unfiltered alias."""
    index, filtered, unfiltered = new_index(), new_index(), new_index()
    properties = {
        "tag": {"type": "keyword"},
        "name": {"type": "completion"},
        "join": {"type": "join", "relations": {"product": "offer"}},
    }
    aliases = {filtered: {"filter": {"term": {"public": True}}}, unfiltered: {}}
    engine.put(f"/{index}", json={"mappings": {"properties": properties}, "aliases": aliases}).raise_for_status()
    hidden = {"title": "secret", "tag": "secret", "name": "secret", "public": False, "related": "boots", "group": 1}
    lines = [
        {"index": {"_id": "visible"}},
        {"title": "boots", "tag": "boots", "public": True, "related": "boots", "group": 1, "join": "product"},
        {"index": {"_id": "hidden"}},
        hidden,
        {"index": {"_id": "child", "routing": "visible"}},
        hidden | {"join": {"name": "offer", "parent": "visible"}},
    ]
    assert not engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).json()["errors"]
    return index, filtered, unfiltered


@pytest.fixture(scope="module")
def alias(index_names):
    return index_names[1]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, engine_url, index_names):
    arguments = ("--search-url", engine_url, "--search-index", ",".join(index_names))
    with run_server(tmp_path_factory.mktemp("aliases"), *arguments) as server:
        yield server.http


@pytest.mark.parametrize("parameters", [{}, {"_source_includes": "tag"}, {"_source": "false"}])
def test_mget_reports_hidden_document_as_missing(proxy, engine, index_names, alias, parameters):
    requested = ["hidden", "visible", "absent", "visible"]
    for path, body in [
        (f"/{alias}/_mget", {"ids": requested}),
        (f"/{alias}/_mget", {"docs": [{"_id": name, "_source": ["title"]} for name in requested]}),
        ("/_mget", {"docs": [{"_index": alias, "_id": name} for name in requested]}),
        (f"/{index_names[0]}/_mget", {"docs": [{"_index": alias, "_id": name} for name in requested]}),
    ]:
        expected = engine.post(path, json=body, params=parameters).json()
        assert expected["docs"][0]["found"]
        expected["docs"][0] = expected["docs"][2] | {"_id": "hidden"}
        assert proxy.post(path, json=body, params=parameters).json() == expected


def test_mget_applies_filter_when_added_after_first_request(proxy, engine, index_names):
    index, _, unfiltered = index_names
    assert proxy.post(f"/{unfiltered}/_mget", json={"ids": ["hidden"]}).json()["docs"][0]["found"]
    engine.put(f"/{index}/_alias/{unfiltered}", json={"filter": {"term": {"public": True}}})
    actual = proxy.post(f"/{unfiltered}/_mget", json={"ids": ["hidden"]}).json()
    engine.put(f"/{index}/_alias/{unfiltered}", json={})
    assert not actual["docs"][0]["found"]


@pytest.mark.parametrize("body", LEAKING_SEARCHES)
def test_proxy_rejects_unfiltered_feature_only_on_filtered_alias(proxy, engine, index_names, alias, body):
    assert "secret" in engine.post(f"/{alias}/_search", json=body).text
    assert proxy.post(f"/{alias}/_search", json=body).status_code == 403
    assert proxy.post("/_msearch", **encode_ndjson([{"index": alias}, body])).status_code == 403
    assert [proxy.post(f"/{name}/_search", json=body).status_code for name in index_names[::2]] == [200, 200]


def test_proxy_rejects_unfiltered_feature_in_url_or_lenient_json(proxy, alias):
    assert proxy.post(f"/{alias}/_search?explain", json={"query": EXPANDING_QUERY}).status_code == 403
    assert proxy.post(f"/{alias}/_search", content="/**/" + json.dumps(LEAKING_SEARCHES[0])).status_code == 403
    assert proxy.post(f"/{alias}/_mget", content='/**/{"ids": ["hidden"]}').status_code == 400


@pytest.mark.parametrize("action", ["_search", "_count"])
@pytest.mark.parametrize(("document_id", "expected"), [("visible", 200), ("hidden", 403), ("absent", 403)])
def test_query_reads_only_visible_documents_by_id(proxy, alias, action, document_id, expected):
    for query in [
        {"terms": {"tag": {"index": alias, "id": document_id, "path": "related"}}},
        {"more_like_this": {"fields": ["title"], "like": {"_id": document_id}}},
        {"more_like_this": {"fields": ["title"], "like": "boots", "unlike": [{"_index": alias, "_id": document_id}]}},
    ]:
        assert proxy.post(f"/{alias}/{action}", json={"query": query}).status_code == expected


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"aggs": {"children": {"global": {}, "aggs": {"parent": TERMS}}}, "explain": False},
        {"aggs": {"a": {"histogram": {"field": "group", "interval": 1, "min_doc_count": 0}}}},
        {"collapse": {"field": "group", "inner_hits": {"name": "others"}}},
    ],
)
def test_filtered_search_is_served(proxy, alias, visitor, body):
    response = proxy.post(f"/{alias}/_search", json=body, headers=build_headers(visitor))
    assert get_hit_ids(response.json()) == ["visible"]
    assert "secret" not in response.text


@pytest.mark.parametrize("action", ["_doc", "_source", "_explain", "_termvectors", "_mtermvectors"])
def test_proxy_has_no_other_route_by_id(proxy, alias, action):
    assert proxy.get(f"/{alias}/{action}/hidden").status_code == 404


def test_mget_uses_search_when_alias_metadata_is_forbidden(tmp_path, monkeypatch):
    def handle_request(method, path, *arguments):
        if path.endswith("_alias"):
            return build_error(403, "security_exception", "no permissions for [indices:admin/aliases/get]")
        if path.endswith("_search"):
            return 200, {"hits": {"total": {"value": 1}, "hits": [{"_index": "products-1", "_id": "visible"}]}}
        return original(method, path, *arguments)

    with run_fake_elasticsearch() as engine, run_server(tmp_path, "--search-url", engine.url) as server:
        original = engine.handle_request
        monkeypatch.setattr(engine, "handle_request", handle_request)
        with elasticsearch.Elasticsearch(server.url) as client:
            documents = client.mget(index="products", ids=["visible", "hidden"])["docs"]
    assert [document["found"] for document in documents] == [True, False]


def test_proxy_rejects_runtime_fields_parents_shapes_and_percolation_on_filtered_alias(tmp_path, monkeypatch):
    def handle_request(method, path, *arguments):
        if path.endswith("_alias"):
            return 200, {"products-1": {"aliases": {"products": {"filter": {"term": {"public": True}}}}}}
        if path.endswith("_search"):
            return 200, {"hits": {"total": {"value": 0}, "hits": []}}
        return original(method, path, *arguments)

    hidden = {"index": "products", "id": "hidden"}
    bodies = [
        {"runtime_mappings": {"public": {"type": "boolean", "script": "emit(true)"}}},
        {"derived": {"public": {"type": "boolean", "script": "emit(true)"}}},
        {"query": {"has_parent": {"parent_type": "product", "query": {"match_all": {}}}}},
        {"aggs": {"a": {"parent": {"type": "offer"}}}},
        {"aggs": {"a": {"significant_terms": {"field": "tag", "background_filter": {"match_all": {}}}}}},
        {"query": {"geo_shape": {"area": {"indexed_shape": hidden}}}},
        {"query": {"percolate": {"field": "query", **hidden}}},
    ]
    with run_fake_elasticsearch() as engine, run_server(tmp_path, "--search-url", engine.url) as server:
        original = engine.handle_request
        monkeypatch.setattr(engine, "handle_request", handle_request)
        assert server.http.post("/products/_search", json={}).status_code == 200
        for body in bodies:
            response = server.http.post("/products/_search", json=body)
            assert (response.status_code, "alias" in response.text) == (403, True), body
