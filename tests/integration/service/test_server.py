"""Multiple workers, child processes, a full disk and background work."""

import os
import resource
import shutil
import signal
import sys
import time
from contextlib import ExitStack
from itertools import cycle, permutations
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from reshelf import Shop
from tests.integration.servers import START_TIMEOUT_SECONDS, Server, is_listening, run_server, wait_until

FAST_PIPELINE_CONFIG = "[pipelines.default]\nsources = { ar = {} }\n"


@pytest.fixture
def connections(cluster):
    """One client for each worker. The log line of a rejected request identifies the worker that holds a connection."""

    def connect_to_both_workers():
        time.sleep(0.15)  # The log is rate-limited.
        initial_count = len(cluster.find_log_lines("rejected"))
        http = stack.enter_context(httpx.Client(base_url=cluster.url, headers=cluster.http.headers, trust_env=False))
        http.get("/nowhere")
        client_by_pid[wait_until(lambda: cluster.find_log_lines("rejected")[initial_count:])[0]["process"]] = http
        return len(client_by_pid) == 2

    client_by_pid = {}
    with ExitStack() as stack:
        wait_until(connect_to_both_workers)
        yield list(client_by_pid.values())


def test_workers_share_visitor_history_and_metrics(cluster, connections):
    initial_count = cluster.get_metric("reshelf_request_seconds_count", route="/v1/rank", status="200")
    for session, (writer, reader) in zip(map(str, range(30)), cycle(permutations(connections))):
        writer.post("/v1/events", json=[{"type": "cart", "item": f"liked {session}", "session": session}])
        ranking = reader.post("/v1/rank", json={"items": ["other", f"liked {session}"], "session": session}).json()
        assert ranking["items"][0] == f"liked {session}"
    wait_until(
        lambda: (
            cluster.get_metric("reshelf_request_seconds_count", route="/v1/rank", status="200") == initial_count + 30
        )
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compaction_process_is_restarted_and_exits_with_server(tmp_path):
    def compact_and_list_children():
        server.post("/v1/events", [{"type": "view", "item": "x" * 500, "user": "u"}] * 2_500)
        wait_until(lambda: shop.log.journal.get_status().tail_row_count == 0)
        children = Path(f"/proc/{server.find_log_lines('ready')[0]['process']}/task").glob("*/children")
        return [int(child) for path in children for child in path.read_text().split()]

    with run_server(tmp_path) as server, Shop(tmp_path) as shop:
        (first_pid,) = compact_and_list_children()
        os.kill(first_pid, signal.SIGKILL)
        assert compact_and_list_children() == [], "the worker compacted in its own process"
        (second_pid,) = compact_and_list_children()
        assert server.stop() == 0
        assert not Path(f"/proc/{second_pid}").exists()
        assert len(shop.log.read_events()) == 7_500


def test_log_and_metrics_omit_visitor_ids(server):
    server.http.get("/v1/users/ann@example.com?user=ann@example.com")
    server.http.post("/v1/rank", json={"items": [], "pipeline": "ann@example.com"})
    wait_until(lambda: any(line["route"] == "/v1/rank" for line in server.find_log_lines("rejected")))
    assert "ann@" not in server.read_output() + server.http.get("/metrics").text


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_fails_writes_but_not_ranking(tmp_path):
    with run_server(tmp_path) as server:
        worker_pid, unlimited = server.find_log_lines("ready")[0]["process"], resource.RLIM_INFINITY
        resource.prlimit(worker_pid, resource.RLIMIT_FSIZE, (200_000, unlimited))
        batch = [{"type": "view", "item": "x" * 500, "user": "u"}] * 50
        statuses = [server.http.post("/v1/events", json=batch).status_code for _ in range(20)]
        assert set(statuses) == {200, 503}
        assert server.post("/v1/rank", {"items": list(map(str, range(500))), "user": "u", "shown": 1})["items"]
        wait_until(lambda: server.get_metric("reshelf_lost_lists_total") == 1)

        resource.prlimit(worker_pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert server.post("/v1/events", batch)["accepted"] == 50
        assert server.stop() == 0
        assert server.find_log_lines("stopped")
    with Shop(tmp_path) as shop:
        assert len(shop.log.read_events()) == 50 * (statuses.count(200) + 1)


def test_one_worker_retrains_without_failing_requests(tmp_path, imported_directory, item_ids):
    directory = shutil.copytree(imported_directory, tmp_path / "shop")
    with Shop(directory) as shop:
        shop.train("ar")
    (directory / "reshelf.toml").write_text(FAST_PIPELINE_CONFIG)
    (directory / "retraining.done").touch()
    os.utime(directory / "retraining.done", (0, 0))
    with run_server(directory, "--workers", 2) as server:

        def fetch_model_version(pipeline):
            ranking = server.post("/v1/recommend", {"item": item_ids[0], "pipeline": pipeline})
            assert ranking["pipeline"] != "fallback"
            return ranking["model"]

        wait_until(
            lambda: (fetch_model_version("default"), fetch_model_version("ar")) == ("1", "2"), START_TIMEOUT_SECONDS
        )
        wait_until(lambda: server.get_metric("reshelf_retrainings_total", outcome="done") == 1)
        assert len(server.find_log_lines("trained default")) == 1

        # Workers exit when the server process is killed.
        os.kill(server.process.pid, signal.SIGKILL)
        wait_until(lambda: not is_listening(server.port))


def test_server_keeps_loaded_model_when_new_one_is_corrupt(server, item_ids):
    def fetch_model_version():
        return server.post("/v1/recommend", {"item": item_ids[0], "pipeline": "sr"})["model"]

    with Shop(server.directory) as shop:
        shop.train("sr")
        wait_until(lambda: server.find_log_lines("version 1 of sr serves"))
        assert fetch_model_version() == "1"
        for file in (server.directory / "models" / "sr").glob("**/*.npy"):
            file.write_bytes(b"corrupt")
        shop.log.append_record("model", "sr")
    wait_until(lambda: server.find_log_lines("is corrupt"))
    assert fetch_model_version() == "1"


def test_delete_route_erases_user_from_rankings_and_log(cluster):
    user, items = "ann/2@example.com", ["other", "private"]
    cluster.post("/v1/events", [{"type": "cart", "item": "private", "user": user}])
    assert cluster.post("/v1/rank", {"items": items, "user": user})["items"][0] == "private"
    assert cluster.http.delete(f"/v1/users/{quote(user, safe='')}").json() == {"events": 1}
    wait_until(lambda: cluster.post("/v1/rank", {"items": items, "user": user})["items"] == items)
    with Shop(cluster.directory) as shop:
        assert user not in shop.log.read_events()["user"]
    assert "ann" not in cluster.http.get("/metrics").text


def test_serve_command_exits_with_one_line_when_shop_cannot_open(tmp_path):
    (tmp_path / "reshelf.toml").write_text('[pipelines.mine]\nreranker = "magic"\n')
    server = Server(tmp_path)
    try:
        assert server.process.wait(START_TIMEOUT_SECONDS) == 1
    finally:
        server.kill()
    (line,) = server.read_output().splitlines()
    assert line.startswith("error: ") and "magic" in line
