import json
import socket
import subprocess
import sys

import pytest

from reshelf.service.http.request_body import MAX_BATCH_LENGTH, MAX_BODY_BYTES


def test_events_route_rejects_invalid_events_by_index_and_stores_others(server):
    invalid_fields = ['"price": NaN', '"price": -Infinity', '"price": 1e999', '"time": "2999-01-01T00:00:00Z"']
    invalid_fields += ['"order": "\\ud83d"', f'"order": "{"x" * 600}"', '"colour": "red"']
    fields = ['"price": 5', *invalid_fields, '"quantity": "2"']
    rows = [f'{{"type": "view", "item": "a", "user": 7, {field}}}' for field in fields]
    receipt = server.http.post("/v1/events", content=f"[{', '.join(rows)}, null]").json()
    assert receipt["accepted"] == 2
    assert [rejection["index"] for rejection in receipt["rejected"]] == [1, 2, 3, 4, 5, 6, 7, 9]
    assert receipt["rejected"][0]["reason"].startswith("price:")


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("/v1/rank", "", 400, "not JSON"),
        ("/v1/rank", b'{"items": ["\xff"]}', 400, "not JSON"),
        ("/v1/rank", "{}", 400, "items"),
        ("/v1/rank", '{"items": [{"item": "a", "price": NaN}]}', 400, "items[0].price"),
        ("/v1/rank", '{"items": ["\\ud83d"]}', 400, "surrogate"),
        ("/v1/rank", '{"items": ["a"], "usr": "u"}', 400, "usr"),
        ("/v1/rank", '{"items": ["a"], "pipeline": "nope"}', 400, "nope"),
        ("/v1/rank", '{"items": ["a"], "pipeline": "bpr"}', 409, "reshelf train"),
        ("/v1/rank", '{"items": ["a"], "events": [{"type": "jump"}]}', 400, "events[0]"),
        ("/v1/rank", '{"items": ["a"], "shown": 1}', 400, "shown"),
        ("/v1/rank", json.dumps({"items": ["a"] * 10_001}), 400, "10000"),
        ("/v1/events", '{"type": "view"}', 400, "list"),
        ("/v1/events", json.dumps([{}] * (MAX_BATCH_LENGTH + 1)), 413, "10,000"),
        ("/v1/events", "[" * 100_000, 400, "nested deeper"),
        ("/v1/items", " " * (MAX_BODY_BYTES + 1), 413, "MiB"),
        ("/v1/nothing", "{}", 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_gets_4xx_with_reason(server, path, body, status, reason):
    response = server.http.post(path, content=body)
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert reason in response.json()["error"]["reason"]


def test_wrong_method_gets_405(server):
    response = server.http.get("/v1/rank")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


def test_body_limit_applies_without_content_length(server):
    response = server.http.post("/v1/events", content=iter([b" " * 2**20] * 9))
    assert (response.status_code, response.headers["Connection"]) == (413, "close")


def test_stalled_body_gets_408(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
        client.sendall(b"POST /v1/rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n{")
        assert client.recv(100).startswith(b"HTTP/1.1 408")


def test_body_with_byte_order_mark_is_accepted(server):
    assert server.http.post("/v1/rank", content='{"items": ["é"]}'.encode("utf-8-sig")).json()["items"] == ["é"]


def test_fuzzed_requests_get_documented_responses_and_no_5xx(cluster, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{cluster.url}/openapi.json", "--seed=1"]
    command += ["--header=Authorization: Bearer secret", "--phases=examples,fuzzing", "--max-examples=15"]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--suppress-health-check=all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert cluster.get_metric("reshelf_request_seconds_count", route="/v1/rank", status="200") > 1
    assert cluster.get_metric("reshelf_fallbacks_total") == 0
