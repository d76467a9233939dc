import shutil

import pytest

from reshelf import Shop
from reshelf.events.simulator import simulate


@pytest.fixture(scope="session")
def simulation():
    return simulate(15_000, seed=1)


@pytest.fixture(scope="session")
def imported_directory(tmp_path_factory, simulation):
    """A shop that holds the simulation and no model. Tests copy it before they write."""
    directory = tmp_path_factory.mktemp("imported") / "shop"
    with Shop(directory) as shop:
        shop.import_files(simulation.events, simulation.items)
    return directory


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory, imported_directory):
    """The same with `default` trained. Tests copy it before they write."""
    directory = shutil.copytree(imported_directory, tmp_path_factory.mktemp("trained") / "shop")
    with Shop(directory) as shop:
        shop.train()
    return directory


@pytest.fixture
def empty_shop(tmp_path):
    with Shop(tmp_path / "empty") as shop:
        yield shop


@pytest.fixture
def untrained_shop(tmp_path, imported_directory):
    with Shop(shutil.copytree(imported_directory, tmp_path / "untrained")) as shop:
        yield shop


@pytest.fixture
def trained_shop(tmp_path, trained_directory):
    with Shop(shutil.copytree(trained_directory, tmp_path / "trained")) as shop:
        yield shop
