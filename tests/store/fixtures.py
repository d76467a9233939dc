"""Fixtures on top of `directory`, which is a SQLite shop in this package and a Redis shop in `integration/store/`."""

from contextlib import ExitStack, closing

import pytest

from reshelf import Shop
from reshelf.store.event_log import EventLog


@pytest.fixture
def open_shop(directory):
    """A function that opens a new `Shop` on `directory`, as another process would."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Shop(directory)))


@pytest.fixture
def open_log(directory):
    """A function that opens a new `EventLog` on `directory`, as another process would."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(EventLog(directory)))


@pytest.fixture
def log(open_log):
    return open_log()


@pytest.fixture
def shop(open_shop):
    return open_shop()


@pytest.fixture
def imported_shop(shop, simulation):
    shop.import_files(simulation.events, simulation.items)
    return shop
