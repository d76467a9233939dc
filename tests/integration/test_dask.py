"""Replays on a Dask cluster give the same results as in one process."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

from reshelf import ReshelfError, Shop
from reshelf.candidates import dataset

CONFIG = """
[pipelines.default]
sources = { recent = {}, graph = {}, ar = {} }
reranker = { method = "lambdamart", max_cases = 300, trees = 10 }
"""


@pytest.fixture(scope="module")
def client():
    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler_options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def shop(untrained_shop):
    (untrained_shop.directory / "reshelf.toml").write_text(CONFIG)
    with Shop(untrained_shop.directory) as shop:
        yield shop


def set_shard_size_on_workers(client, interaction_count):
    client.run(exec, f"from reshelf.candidates import dataset; dataset.SHARD_INTERACTION_COUNT = {interaction_count}")


def test_feature_rows_equal_local_rows_when_pairs_are_counted_in_shards(shop, client, monkeypatch):
    default_size = dataset.SHARD_INTERACTION_COUNT
    monkeypatch.setattr(dataset, "SHARD_INTERACTION_COUNT", 1_500)
    set_shard_size_on_workers(client, 1_500)
    actual = shop.feature_rows("next", max_cases=300, cluster=client.scheduler.address)
    set_shard_size_on_workers(client, default_size)
    assert any(client.get_events("worker-client")), "no task submitted shard subtasks"
    assert_frame_equal(actual, shop.feature_rows("next", max_cases=300), check_exact=True)


@pytest.mark.parametrize("options", [{"history": 10}, {"frozen": True}])
def test_evaluation_equals_local_evaluation(shop, client, options):
    expected = shop.evaluate(sample=0.3, **options)
    actual = shop.evaluate(sample=0.3, cluster=client.scheduler.address, **options)
    assert_frame_equal(actual.cases, expected.cases, check_row_order=False)


def test_feature_rows_equal_local_rows_when_worker_is_killed(shop, client):
    pid_by_worker = client.run(os.getpid)
    with ThreadPoolExecutor() as executor:
        future = executor.submit(shop.feature_rows, "lists", cluster=client.scheduler.address)
        while not (busy_workers := [w for w, keys in client.has_what().items() if keys and client.processing()[w]]):
            assert not future.done(), future.exception()
            time.sleep(0.01)
        os.kill(pid_by_worker[busy_workers[0]], signal.SIGKILL)
        assert not future.done()
    assert_frame_equal(future.result(), shop.feature_rows("lists"), check_exact=True)


@pytest.mark.parametrize("file_name", ["shop.py", "cooccurrence.py"])
def test_train_rejects_worker_when_its_source_code_differs(shop, client, monkeypatch, file_name):
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path.name == file_name))
    with pytest.raises(ReshelfError, match="does not have the same version"):
        shop.train(cluster=client.scheduler.address)


def test_train_command_reports_unreachable_scheduler(shop):
    with socket.socket() as reserved_socket:  # It is bound but does not listen, so connections are refused.
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        command = [sys.executable, "-m", "reshelf", "train", shop.directory, "--cluster", address]
        process = subprocess.run(command, capture_output=True, text=True)
    expected_error = f"error: cluster: cannot connect to a Dask scheduler at {address!r}\n"
    assert (process.returncode, process.stderr) == (1, expected_error)


def test_evaluate_names_cluster_extra_when_dask_is_missing(shop, monkeypatch):
    monkeypatch.delitem(sys.modules, "reshelf.training.distributed.connection", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ReshelfError, match=r"reshelf\[cluster\]"):
        shop.evaluate(cluster="")
