"""Fault injection. The application runs in the test's process, so that it can be patched."""

import asyncio
import logging
import threading
import time

import pytest
from prometheus_client import REGISTRY

from reshelf import Shop
from reshelf.ranking.pipeline import Pipeline
from reshelf.search.engines.clients import MAX_CONNECTIONS
from reshelf.search.searcher import Searcher
from reshelf.service import json_logging
from reshelf.service.http import api_routes
from reshelf.service.runtime import group_commit
from reshelf.store.event_log import EventLog

VIEW = {"type": "view", "item": "a", "user": "u"}


@pytest.fixture
def blocked_disk(monkeypatch):
    """Blocks writes until `unblocked` is set. `group_sizes` records the event count of each write."""
    unblocked, group_sizes, append = threading.Event(), [], EventLog.append

    def wait_and_append(log, events, request_sizes=()):
        group_sizes.append(len(events))
        assert unblocked.wait(60)
        return append(log, events, request_sizes)

    monkeypatch.setattr(EventLog, "append", wait_and_append)
    yield unblocked, group_sizes
    unblocked.set()


pytestmark = pytest.mark.anyio


async def test_ranking_failure_returns_original_order_and_logs_no_visitor(http, monkeypatch, caplog):
    monkeypatch.setattr(Pipeline, "build_candidate_set", lambda *_, **__: {}["ann@example.com"])
    initial_count = REGISTRY.get_sample_value("reshelf_fallbacks_total")
    response = await http.post("/v1/rank", json={"items": ["b", {"item": "a"}, "b"], "user": "ann@example.com"})
    assert (response.json()["items"], response.json()["pipeline"]) == (["b", "a"], "fallback")
    assert (await http.post("/v1/recommend", json={})).json()["pipeline"] == "fallback"
    assert REGISTRY.get_sample_value("reshelf_fallbacks_total") == initial_count + 2
    record = next(record for record in caplog.records if record.levelno == logging.ERROR)
    line = json_logging.JsonFormatter().format(record)
    assert "KeyError" in line and "ann@" not in line


async def test_blocked_disk_does_not_block_ranking_and_queued_events_share_commit(http, blocked_disk, tmp_path):
    unblocked, group_sizes = blocked_disk
    ranking = await http.post("/v1/rank", json={"items": ["a", "b"], "user": "u", "shown": 1})
    batches = [[VIEW | {"id": str(number // 2)}] for number in range(20)]
    writes = [asyncio.ensure_future(http.post("/v1/events", json=batch)) for batch in batches]
    done, _ = await asyncio.wait(writes, timeout=0.5)
    assert (await http.post("/v1/rank", json={"items": ["a"]})).is_success
    assert not done
    unblocked.set()
    assert [response.json()["accepted"] for response in await asyncio.gather(*writes)] == [1, 0] * 10
    assert group_sizes == [2, 20]
    with Shop(tmp_path) as shop:
        assert shop.log.read_events()["list"].drop_nulls().to_list() == [ranking.json()["list"]] * 2


async def test_events_route_returns_503_when_write_queue_is_full(http, blocked_disk, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_QUEUED_EVENTS", 3)
    writes = [asyncio.ensure_future(http.post("/v1/events", json=[VIEW] * 3)) for _ in range(3)]
    rejected = await next(asyncio.as_completed(writes))
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
    blocked_disk[0].set()
    await asyncio.gather(*writes)


async def test_events_route_returns_503_when_too_many_bytes_await_validation(http, monkeypatch):
    monkeypatch.setattr(api_routes, "MAX_PENDING_BYTES", 1)
    responses = await asyncio.gather(*(http.post("/v1/events", json=[VIEW] * 1_000) for _ in range(2)))
    assert [response.status_code for response in responses] == [200, 503]
    assert (await http.post("/v1/events", json=[VIEW] * 1_000)).json()["accepted"] == 1_000


async def test_rank_route_returns_503_when_queue_wait_is_too_long(http, monkeypatch):
    build = Pipeline.build_candidate_set
    monkeypatch.setattr(Pipeline, "build_candidate_set", lambda *arguments: time.sleep(0.03) or build(*arguments))
    for _ in range(20):
        await http.post("/v1/rank", json={"items": ["a"]})
    burst = [asyncio.ensure_future(http.post("/v1/rank", json={"items": ["a"]})) for _ in range(60)]
    statuses = [(await response).status_code for response in asyncio.as_completed(burst)]
    assert 5 <= statuses.count(200) <= 25
    assert set(statuses[5:35]) == {503}  # Rejections do not wait in the queue.
    assert (await http.post("/v1/rank", json={"items": ["a"]})).is_success


async def test_search_route_returns_503_when_queue_wait_is_too_long(http, monkeypatch):
    unblocked, search = threading.Event(), Searcher.search
    monkeypatch.setattr(Searcher, "search", lambda *arguments: unblocked.wait(60) and search(*arguments))
    queued = [asyncio.ensure_future(http.post("/v1/search", json={"query": "a"})) for _ in range(2 * MAX_CONNECTIONS)]
    await asyncio.sleep(0.1)
    await asyncio.sleep(0.6)  # Starts once all requests are queued.
    rejected = await http.post("/v1/search", json={"query": "a"})
    unblocked.set()
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
    assert {response.status_code for response in await asyncio.gather(*queued)} == {200}
    assert (await http.post("/v1/search", json={"query": "a"})).is_success
