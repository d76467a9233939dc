"""Behaviour that is specific to Redis. `test_redis_backend.py` runs the backend-neutral tests."""

import logging
import signal
import traceback
from contextlib import ExitStack

import pytest

from reshelf import ReshelfError, Shop
from reshelf.errors import StoreError
from reshelf.events.schema import Event, to_frame
from reshelf.state import snapshots
from reshelf.store.journal import redis_client
from tests.integration.servers import run_server, wait_until
from tests.integration.store.load_generator import LoadGenerator, lower_maintenance_thresholds
from tests.integration.store.redis_process import PASSWORD
from tests.store.helpers import NOON, build_view, configure_store


@pytest.fixture
def directory(tmp_path, redis):
    """A shop on Redis whose archive is its own directory."""
    (tmp_path / "shop").mkdir()
    configure_store(tmp_path / "shop", url=redis.url)
    return tmp_path / "shop"


def try_call(operation):
    """Return the result of `operation()`, or None if it raises `StoreError`."""
    try:
        return operation()
    except StoreError:
        return None


def test_replicas_stay_consistent_through_kill_redis_restart_and_scale_out(tmp_path, redis):
    stack, visitor_indices = ExitStack(), iter(range(1_000))

    def start_replica(name):
        (tmp_path / name).mkdir()
        configure_store(tmp_path / name, url=redis.url, archive=str(tmp_path / "shared"))
        return stack.enter_context(run_server(tmp_path / name, env=lower_maintenance_thresholds(tmp_path)))

    def get_top_item(server, user):
        return server.post("/v1/rank", {"items": ["x", "seen"], "user": user, "pipeline": "recent"})["items"][0]

    def assert_writes_are_visible(*pair):
        for writer, reader in [pair, pair[::-1]] * 10:
            user = f"visitor-{next(visitor_indices)}"
            writer.post("/v1/events", [{"type": "view", "item": "seen", "user": user}])
            assert get_top_item(reader, user) == "seen"

    with stack:
        first, second = start_replica("first"), start_replica("second")
        with LoadGenerator([first.url, second.url]) as load:
            assert_writes_are_visible(first, second)
            load.wait_for_batches(30)
            first.kill()
            load.wait_for_batches(30)

            for _ in range(3):
                redis.close()
                assert second.http.post("/v1/events", json=[build_view("a", time=None)]).status_code == 503
                assert (get_top_item(second, "visitor-0"), get_top_item(second, "unknown-user")) == ("seen", "x")
                assert second.post("/v1/rank", {"items": ["a"], "user": "u", "shown": 1})["items"] == ["a"]
                redis.start()
                load.wait_for_batches(20)

            third = start_replica("third")
            load.urls[0] = third.url
            assert_writes_are_visible(second, third)
            load.wait_for_batches(30)
        request = {"user": "user-1", "time": "2030-01-01T00:00:00Z"}
        assert second.post("/v1/recommend", request) == third.post("/v1/recommend", request)
        assert second.get_metric("reshelf_fallbacks_total") == 0
        assert PASSWORD not in first.read_output() + second.read_output() + third.read_output()
    with Shop(tmp_path / "first") as shop:
        load.verify_log(shop.log)
        assert shop.log.get_manifest().files and snapshots.find_usable_snapshots(shop.log)


def test_requests_fail_fast_after_first_timeout(shop, open_shop, redis, monkeypatch):
    other = open_shop()
    shop.observe([build_view("a")])
    expected = shop.recommend(user="u", time=NOON)
    redis.process.send_signal(signal.SIGSTOP)
    assert shop.recommend(user="u", time=NOON) == expected
    with monkeypatch.context() as patch:
        patch.setattr(shop.log.journal, "_script", lambda *_: pytest.fail("the suspended server was queried again"))
        assert shop.recommend(user="u", time=NOON) == expected
        with pytest.raises(StoreError, match="cannot use Redis"):
            shop.observe([build_view("b")])
    redis.process.send_signal(signal.SIGCONT)
    other.observe([build_view("c", 1)])
    wait_until(lambda: shop.recommend(user="u", time=NOON).items == ["c", "a"])


def test_arms_agree_between_replicas_and_during_outage(directory, open_shop, redis):
    with (directory / "reshelf.toml").open("a") as config_file:
        config_file.write('[experiment]\nname = "test"\narms.a.pipeline = "original"\narms.b.pipeline = "rules"\n')
    first, second = open_shop(), open_shop()
    arms = [first.rank(["a"], session=f"s{index}", shown=1).arm for index in range(12)]
    first.observe([build_view("a", time=None, user=f"u{index}", session=f"s{index}") for index in range(12)])
    assert [second.rank(["a"], user=f"u{index}").arm for index in range(12)] == arms
    first.observe([build_view("a")])
    second.synchronize()
    redis.close()
    assert [second.rank(["a"], user=f"u{index}").arm for index in range(12)] == arms
    assert len(set(arms)) == 2


def test_pagination_continues_on_another_replica(imported_shop, open_shop, simulation):
    other, query = open_shop(), simulation.items["title"].str.split(" ").list.last().mode().min()
    visitor = {"user": "u", "session": "s"}
    expected = imported_shop.search(query, 10, **visitor).items
    assert imported_shop.search(query, 5, shown=5, **visitor).items == expected[:5]
    imported_shop.observe([build_view(expected[-1], time=None, session="s")])
    imported_shop.log.compact()
    assert other.search(query, 5, offset=5, **visitor).items == expected[5:]
    assert other.rank(expected, **visitor).items[0] == expected[-1]


def test_append_is_not_retried_when_response_is_lost(open_shop, redis, monkeypatch):
    monkeypatch.setattr(redis_client, "LONG_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(redis_client, "PERSISTENCE_CHECK_INTERVAL_SECONDS", 60)
    shop = open_shop()
    shop.observe([build_view("a")])
    redis.process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreError):
        shop.observe([build_view("b")])
    redis.process.send_signal(signal.SIGCONT)
    wait_until(lambda: try_call(lambda: shop.observe([build_view("c")])))
    assert shop.log.read_events()["item"].to_list() in (["a", "c"], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("name", "value"), [("appendonly", "no"), ("appendfsync", "everysec"), ("maxmemory-policy", "allkeys-lru")]
)
def test_persistence_check_rejects_unsafe_settings(open_shop, redis, monkeypatch, name, value):
    monkeypatch.setattr(redis_client, "PERSISTENCE_CHECK_INTERVAL_SECONDS", 0)
    running_shop = open_shop()
    redis.client.config_set(name, value)
    for operation in (open_shop, lambda: running_shop.observe([build_view("a")])):
        with pytest.raises(StoreError, match=f"needs `{name} "):
            operation()
    assert running_shop.recommend().items == []


def test_persistence_check_must_be_disabled_when_config_command_is_denied(directory, open_shop, redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    with pytest.raises(StoreError, match="check_persistence = false"):
        open_shop()
    with (directory / "reshelf.toml").open("a") as config_file:
        config_file.write("check_persistence = false\n")
    assert open_shop().observe([build_view("a")]).accepted == open_shop().forget("u") == 1


def test_append_fails_until_compaction_when_redis_is_out_of_memory(shop, redis):
    batch = [build_view("x" * 500)] * 200
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 3_000_000)
    accepted = sum(bool(try_call(lambda: shop.observe(batch))) for _ in range(40))
    assert 0 < accepted < 40
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] - 1_000_000)
    shop.maintain()
    wait_until(lambda: try_call(lambda: shop.observe([build_view("a")])))
    assert len(shop.log.read_events()) == 200 * accepted + 1


def test_import_neither_commits_nor_deletes_when_lease_has_expired(log, open_log, redis):
    other, other_import = open_log(), ExitStack()
    with pytest.raises(StoreError, match="lease expired"), log.begin_import() as transaction:
        transaction.add_events(to_frame([Event("view", NOON, "late", "u")]))
        redis.client.delete("reshelf:lock:files")
        other_import.enter_context(other.begin_import()).add_events(to_frame([Event("view", NOON, "next", "u")]))
    other_import.close()
    assert log.read_events()["item"].to_list() == ["next"]


def test_open_creates_no_new_shop_when_redis_has_lost_its_data(shop, open_shop, redis):
    shop.observe([build_view("a")])
    shop.maintain(force=True)
    redis.client.flushall()
    assert shop.recommend().items == ["a"]
    for operation in (open_shop, lambda: shop.observe([build_view("b")]), shop.log.compact):
        with pytest.raises(StoreError):
            operation()
    assert len(shop.log.blob_store.list_names("segments")) == 1


def test_open_rejects_replica_without_shared_archive(shop, redis, tmp_path):
    (tmp_path / "unshared").mkdir()
    configure_store(tmp_path / "unshared", url=redis.url)
    with pytest.raises(StoreError, match=r"share one store\.archive"):
        Shop(tmp_path / "unshared")


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "redis://:hunter2@{address}"},
        {"url": "redis://someone:hunter2@{address}/0"},
        {"url": "redis://{address}?password=hunter2"},
        {"url": "redis://{address}/hunter2@{address}"},
        {"url": "redis://{address}#hunter2@{address}"},
        {"url": "redis://127.0.0.1:hunter2"},
        {"url": "http://:hunter2@{address}"},
        {"url": "redis://{address}?colour=hunter2"},
        {"url": "{url}", "archive": "nosuch://me:hunter2@{address}/shop"},
    ],
)
def test_errors_and_logs_omit_password(tmp_path, redis, caplog, settings):
    caplog.set_level(logging.DEBUG, "reshelf")
    address = f"127.0.0.1:{redis.port}"
    configure_store(tmp_path, **{key: value.format(address=address, url=redis.url) for key, value in settings.items()})
    with pytest.raises(ReshelfError) as raised:
        Shop(tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert "\n" not in str(raised.value)


def test_open_reads_password_from_environment(tmp_path, redis, monkeypatch):
    monkeypatch.setenv("RESHELF_REDIS_PASSWORD", PASSWORD)
    configure_store(tmp_path, url=f"valkey://127.0.0.1:{redis.port}/3")
    with Shop(tmp_path) as shop:
        assert shop.observe([build_view("a")]).accepted == 1
    assert list(redis.client.info("keyspace")) == ["db3"]
