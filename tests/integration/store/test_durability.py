"""The SQLite store under a real server: kills, and concurrent commands."""

import os
import random
import subprocess
import sys
import time
from contextlib import closing

from reshelf import Shop
from reshelf.store.event_log import EventLog
from tests.integration.servers import ROOT, find_free_port, run_server, wait_until
from tests.integration.store.load_generator import LoadGenerator, lower_maintenance_thresholds
from tests.store.helpers import find_files_containing

# Each kill needs a restart of the server, so only the full run uses 20.
KILL_COUNT = 20 if os.environ.get("RESHELF_REQUIRE_SERVERS") == "1" else 4


def run_command(*arguments):
    result = subprocess.run([sys.executable, "-m", "reshelf", *map(str, arguments)], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stderr


def wait_for_new_file(directory, pattern):
    known_paths, deadline = set(directory.glob(pattern)), time.monotonic() + 60
    while set(directory.glob(pattern)) <= known_paths:
        assert time.monotonic() < deadline, f"no {pattern} was written"
        time.sleep(0.0002)


def test_server_loses_and_duplicates_no_event_when_killed(tmp_path):
    directory, port, rng = tmp_path / "shop", find_free_port(), random.Random(0)
    # While a segment is being written, just before it is committed, during a snapshot, and at an arbitrary time.
    kill_patterns = ["segments/.*.draft", "segments/*.parquet", "snapshots/.*.draft", None] * (KILL_COUNT // 4)
    with LoadGenerator([f"http://127.0.0.1:{port}"]) as load:
        for pattern in kill_patterns:
            with run_server(directory, port=port, env=lower_maintenance_thresholds(tmp_path)) as server:
                load.wait_for_batches(rng.randint(5, 20))
                if pattern:
                    wait_for_new_file(directory, pattern)
                server.kill()

    with Shop(directory) as shop:
        load.verify_log(shop.log)
        shop.log.compact()
        assert len(shop.log.blob_store.list_names("segments")) == len(shop.log.get_manifest().files)
        request = {"user": "user-1", "time": shop.log.read_events()["time"].max()}
        expected = shop.recommend(**request)
        shop.log.blob_store.remove("snapshots")
    with Shop(directory) as shop:
        assert shop.recommend(**request) == expected


def test_running_server_reflects_import_train_and_forget_commands(tmp_path, simulation):
    directory, export_path = tmp_path / "shop", tmp_path / "events.parquet"
    simulation.events.write_parquet(export_path)
    with (
        run_server(directory, env=lower_maintenance_thresholds(tmp_path)) as server,
        LoadGenerator([server.url]) as load,
    ):
        server.post("/v1/events", [{"type": "view", "item": "a", "user": "anna-7f3k9"}])
        load.wait_for_batches(10)
        run_command("import", directory, export_path)
        item = simulation.events["item"].drop_nulls().mode().min()
        wait_until(lambda: set(server.post("/v1/recommend", {"k": 50})["items"]) & set(simulation.items["item"]))
        run_command("train", directory, "--pipeline", "ar")
        assert server.post("/v1/recommend", {"item": item, "pipeline": "ar"})["model"] == "1"
        run_command("forget", directory, "anna-7f3k9")
        ranking = server.post("/v1/rank", {"items": ["b", "a"], "user": "anna-7f3k9", "pipeline": "recent"})
        assert ranking["items"][0] == "b"
        load.wait_for_batches(10)
        assert server.get_metric("reshelf_fallbacks_total") == 0
    assert set(load.statuses) == {200}
    assert find_files_containing(directory, "anna-7f3k9") == []
    with closing(EventLog(directory)) as log:
        stored = log.read_events()
    assert stored["order"].str.contains("/").sum() == len(load.acknowledged) == len(stored) - len(simulation.events)
