import subprocess
import sys

import httpx
import pytest

EVENT = '[{"type": "view", "item": "injected", "user": "victim"}]'


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example", "Content-Type": "text/plain"},
        {"Origin": "null", "Content-Type": "application/x-www-form-urlencoded"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Content-Type": "text/plain"},
        {"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_keyless_server_rejects_cross_origin_write(server, headers):
    initial_count = server.get_metric("reshelf_entries_total", outcome="accepted")
    assert server.http.post("/v1/events", content=EVENT, headers=headers).status_code in (403, 415)
    assert server.get_metric("reshelf_entries_total", outcome="accepted") == initial_count


def test_keyless_server_rejects_cross_origin_read(server):
    assert server.http.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
    assert server.http.get("/metrics", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    preflight = server.http.options("/v1/rank", headers={"Origin": "https://other.example"})
    assert "access-control-allow-origin" not in preflight.headers


def test_keyless_server_accepts_local_and_same_origin_requests(server):
    for headers in (
        {"Content-Type": "application/x-www-form-urlencoded"},
        {"Origin": server.url, "Sec-Fetch-Site": "same-origin", "Content-Type": "text/plain;charset=UTF-8"},
        {"Host": f"localhost:{server.port}"},
        {"Host": f"[::1]:{server.port}"},
    ):
        assert server.http.post("/v1/rank", content='{"items": ["a"]}', headers=headers).is_success


def test_server_requires_api_key_when_one_is_set(cluster):
    def fetch_status(path="/metrics", **headers):
        return httpx.get(cluster.url + path, headers=headers, trust_env=False).status_code

    assert fetch_status() == fetch_status(Authorization="Bearer secre") == fetch_status(Authorization="Bearer") == 401
    assert fetch_status("/docs/assets/%2e%2e/%2e%2e/metrics") == 404
    assert (
        fetch_status(Authorization="bearer secret")
        == fetch_status(Authorization="ApiKey secret", Host="shop.example")
        == 200
    )
    assert fetch_status(**{"X-API-Key": "secret"}) == fetch_status("/health") == fetch_status("/ready") == 200


def test_serve_command_rejects_port_in_use(server, tmp_path):
    command = [sys.executable, "-m", "reshelf", "serve", tmp_path, "--port", str(server.port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr == f"error: cannot serve on {server.url}: Address already in use\n"
