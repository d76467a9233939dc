import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reshelf import InputError
from reshelf.service.http.request_body import MAX_NESTING, is_nested_too_deeply

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("/v1/rank", {"items": [1] * 800_000}, 413, "250,000 JSON values"),
        ("/v1/rank", {"items": [1] * 200_000}, 400, "items: expected at most 10000"),
        ("/v1/recommend", {"events": [[1] * 10_000] * 30}, 413, "250,000 JSON values"),
        ("/v1/events", [{}] * 600_000, 413, "1,000,000 JSON values"),
        ("/v1/items", [{"item": "a", "tags": [1] * 1_000_000}], 413, "1,000,000 JSON values"),
        ("/v1/rank", {"items": ["a"], "rules": {"x" * 10**6: 1}}, 400, "unknown field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_oversized_body_is_rejected_with_short_reason(http, path, body, status, reason):
    response = await http.post(path, content=json.dumps(body))
    assert (response.status_code, len(response.content) < 1_000) == (status, True)
    assert reason in response.json()["error"]["reason"]


async def test_value_limit_ignores_punctuation_in_strings(http):
    items = [{"item": str(index), "description": '\\",[{' * 10_000} for index in range(40)]
    assert (await http.post("/v1/items", json=items)).json()["accepted"] == 40


async def test_events_route_keeps_order_lines_and_drops_reload(http):
    lines = [{"event": "Buy", "sku": item, "anonymousId": "b", "order_id": 7, "id": 7} for item in "abc"]
    reloaded = [line | {"id": 8} for line in lines]
    actual = [(await http.post("/v1/events", json=batch)).json()["accepted"] for batch in (lines, lines, reloaded)]
    assert actual == [3, 0, 0]


def test_rank_rejects_endless_iterator(empty_shop):
    with pytest.raises(InputError, match="items: expected at most 10000"):
        empty_shop.rank(iter(int, 1))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text('[]{}"\\a'), min_size=1), st.integers(MAX_NESTING - 2, MAX_NESTING + 2))
def test_is_nested_too_deeply_ignores_brackets_in_strings(strings, depth):
    value = strings
    for level in range(depth - 1):
        value = {strings[0]: value} if level % 2 else [strings[-1], value, strings[0]]
    assert is_nested_too_deeply(json.dumps(value).encode()) == (depth > MAX_NESTING)
