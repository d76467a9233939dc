import pytest

from reshelf.search.engines.query_dsl import SearchQuery


@pytest.mark.parametrize(
    "body",
    [
        {"query": {"match": {"title": {"query": "red boots", "operator": "and"}}}},
        {"query": {"multi_match": {"query": "red boots", "fields": ["title"]}}},
        {"query": {"function_score": {"query": {"simple_query_string": {"query": "red boots"}}}}},
        {"query": {"dis_max": {"queries": [{"term": {"sku": "x"}}, {"match_phrase": {"title": "red boots"}}]}}},
        {"query": {"hybrid": {"queries": [{"neural": {"vector": {"query_text": "red boots"}}}]}}},
        {"retriever": {"standard": {"query": {"semantic": {"field": "text", "query": "red boots"}}}}},
        {
            "query": {
                "bool": {
                    "filter": {"match": {"brand": "Oxlade"}},
                    "should": {"match": {"badge": "new"}},
                    "must": [{"match": {"in_stock": True}}, {"match": {"title": "red boots"}}],
                }
            }
        },
    ],
)
def test_get_query_text_supports_common_query_types(body):
    assert SearchQuery("products", body, {}).get_query_text() == "red boots"
