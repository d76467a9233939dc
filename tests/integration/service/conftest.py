import shutil

import pytest

from tests.integration.servers import START_TIMEOUT_SECONDS, run_server, wait_until


@pytest.fixture(scope="package")
def server(tmp_path_factory, imported_directory):
    """A shared server without an API key or a model, for tests that leave it usable."""
    with run_server(shutil.copytree(imported_directory, tmp_path_factory.mktemp("served") / "shop")) as running:
        yield running


@pytest.fixture(scope="session")
def item_ids(simulation):
    return simulation.items["item"].unique(maintain_order=True).to_list()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A server with two workers and an API key, on an initially empty shop."""
    with run_server(tmp_path_factory.mktemp("cluster") / "shop", "--workers", 2, key="secret") as running:
        wait_until(lambda: len(running.find_log_lines("ready")) == 2, START_TIMEOUT_SECONDS)
        yield running
