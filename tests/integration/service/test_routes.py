from reshelf import Shop

TIME = "2030-01-01T00:00:00Z"


def test_routes_equal_python_api(server, item_ids, simulation):
    visitor = {"user": simulation.events["user"].drop_nulls()[-1], "time": TIME}
    items = [*item_ids[:30], {"item": "new", "price": 9.5}]
    with Shop(server.directory) as shop:
        ranked, recommended = shop.rank(items, **visitor), shop.recommend(5, **visitor)
    actual = server.post("/v1/rank", {"items": items, **visitor})
    assert (actual["items"], actual["scores"], actual["pipeline"]) == (ranked.items, ranked.scores, "rules")
    assert server.post("/v1/recommend", {"k": 5, **visitor})["items"] == recommended.items


def test_events_route_deduplicates_and_affects_next_ranking(server):
    event = {"type": "cart", "item": "carted", "session": "next", "id": "once"}
    assert server.post("/v1/events", [event]) == {"accepted": 1, "duplicates": 0, "rejected": []}
    assert server.post("/v1/rank", {"items": ["other", "carted"], "session": "next"})["items"][0] == "carted"
    assert server.post("/v1/events", [event]) == {"accepted": 0, "duplicates": 1, "rejected": []}


def test_items_route_affects_next_ranking(server):
    assert server.post("/v1/items", [{"item": "removed", "deleted": True, "fit": "slim"}])["accepted"] == 1
    assert server.post("/v1/rank", {"items": ["removed", "available"]})["items"] == ["available"]


def test_docs_page_uses_only_local_assets(server):
    page = server.http.get("/docs").text
    assert "https://" not in page
    assert server.http.get("/docs/assets/swagger-ui-bundle.js").is_success
    document = server.http.get("/openapi.json").json()
    assert {"/v1/rank", "/v1/events", "/health"} <= set(document["paths"])
    assert "items" in document["components"]["schemas"]["RankRequest"]["required"]
