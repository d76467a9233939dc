"""Shop rules, explanations and A/B tests through the HTTP routes."""

import pytest

from reshelf.store.event_log import EventLog

CONFIG_TEXT = """
[experiment]
name = "spring"
arms.control = {pipeline = "original", weight = 0}
arms.new = {rules = {bury = ["a"]}}
"""

pytestmark = pytest.mark.anyio


@pytest.fixture
def config_text():
    return CONFIG_TEXT


async def test_routes_apply_rules_explanations_and_arms(http):
    await http.post("/v1/items", json=[{"item": item, "price": price} for price, item in enumerate("abcd")])
    options = {"user": "u", "explain": True, "rules": {"only": {"max_price": 2}, "pin": ["c"]}}
    ranking = (await http.post("/v1/rank", json={"items": list("abcd"), **options})).json()
    assert (ranking["items"], ranking["arm"]) == (["c", "b", "a"], "spring/new")
    assert ranking["explanations"][0]["reason"] == "Featured by the shop"
    assert (await http.post("/v1/recommend", json={"cart": ["b"], **options})).json()["items"] == ["c", "a"]
    rejected = await http.post("/v1/rank", json={"items": [], "rules": {"bury": [{"brand": "x"}] * 21}})
    assert rejected.is_client_error
    assert "at most 20" in rejected.text


async def test_warm_up_loads_arm_assignments_from_log(http, monkeypatch):
    monkeypatch.delattr(EventLog, "scan_events")
    assert (await http.post("/v1/rank", json={"items": ["a"], "user": "u"})).json()["arm"] == "spring/new"
