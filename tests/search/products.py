"""A test catalog, with more boots than one window holds and some lamps, and helpers for searching it."""

import json

BOOT_COUNT = 130
COLORS = ("Black", "Brown", "Red")
BRANDS = ("Tarnby", "Pimlow Works", "Pimlow", "Oxlade")

PRODUCTS = [
    {
        "item": f"{number:03}",
        "title": f"{COLORS[number % 3]} {'leather ' * (number % 2)}{'boots' if number < BOOT_COUNT else 'lamp'}",
        "category": ("Shoes/Boots" if number % 5 else "Shoes/Bootees") if number < BOOT_COUNT else "Home",
        "brand": BRANDS[number % 4],
        "color": COLORS[number % 3],
        "price": 10.0 + number,
        "group": f"g{number // 2}",
    }
    for number in range(BOOT_COUNT + 20)
]

QUERY = {"query": {"match": {"title": "boots"}}}
# Pairs of extra body options and URL parameters.
SEARCH_VARIANTS = [
    ({}, {}),
    ({"aggs": {"brands": {"terms": {"field": "brand.keyword"}}}, "highlight": {"fields": {"title": {}}}}, {}),
    ({"_source": ["title"], "post_filter": {"range": {"price": {"gt": 12}}}, "track_total_hits": 50}, {}),
    ({"_source": False, "fields": ["price"], "version": True, "sort": ["_score"]}, {"typed_keys": "true"}),
    ({"sort": [{"_score": {"order": "desc"}}]}, {"_source_includes": "brand", "rest_total_hits_as_int": "true"}),
    ({"collapse": {"field": "price", "inner_hits": {"name": "others"}}, "explain": True}, {}),
    ({"query": {"match": {"title": {"query": "boots", "_name": "text"}}}}, {"request_cache": "false"}),
    ({"post_filter": {"range": {"price": {"gt": 12, "_name": "expensive"}}}}, {}),
    ({"_source": ["brand"], "fields": ["price"], "seq_no_primary_term": True, "min_score": 0.01}, {}),
    ({"_source": {"includes": ["t*", "price"], "excludes": ["price"]}}, {"preference": "ada"}),
    ({"_source": "title"}, {"_source_excludes": "brand"}),
    ({"_source": False}, {}),
    ({"_source": []}, {}),
    ({"query": {"match": {"title": "boots\n"}}}, {"routing": "a b&c", "rest_total_hits_as_int": "true"}),
    ({"aggs": {"cheapest": {"min": {"field": "price"}}}}, {"typed_keys": "true"}),
    ({"query": {"match": {"title": "boots 060"}}, "highlight": {"fields": {"*": {}}}}, {}),
    ({}, {"_source": "price,item"}),
    ({}, {"filter_path": "took,hits.total,hits.hits._source"}),
]


def encode_ndjson(lines, extra_headers=()):
    content = "".join(json.dumps(line) + "\n" for line in lines)
    return {"content": content, "headers": {"Content-Type": "application/x-ndjson", **dict(extra_headers)}}


def build_view_events(visitor, *items):
    return [{"type": "view", "item": item, **visitor} for item in items]


def build_headers(visitor):
    return {"X-Reshelf-User": visitor["user"], "X-Reshelf-Session": visitor["session"]}


def get_hit_ids(body):
    return [hit["_id"] for hit in body["hits"]["hits"]]
