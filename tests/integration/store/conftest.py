"""The Redis backend, for the fixtures that `tests/store/conftest.py` defines on SQLite."""

import shutil
from contextlib import closing

import pytest

from tests.integration.store.redis_process import RedisProcess
from tests.store.fixtures import imported_shop, log, open_log, open_shop, shop  # noqa: F401
from tests.store.helpers import configure_store


class RedisJournalCopy:
    """Saves and restores the server's files without the archive, even while shops are open."""

    def __init__(self, server, copy_path):
        self.server, self.copy_path = server, copy_path

    def save(self):
        shutil.copytree(self.server.directory, self.copy_path)

    def restore(self):
        self.server.close()
        shutil.rmtree(self.server.directory)
        shutil.copytree(self.copy_path, self.server.directory)
        self.server.start()

    def delete_journal(self):
        self.server.client.flushall()


@pytest.fixture
def redis(tmp_path):
    with closing(RedisProcess(tmp_path / "redis")) as server:
        yield server


@pytest.fixture
def directory(tmp_path, redis):
    """An empty shop directory, with its journal on Redis and its archive behind fsspec."""
    (tmp_path / "shop").mkdir()
    configure_store(tmp_path / "shop", url=redis.url, archive=f"local://{tmp_path}/archive")
    return tmp_path / "shop"


@pytest.fixture
def journal_copy(redis, tmp_path_factory):
    return RedisJournalCopy(redis, tmp_path_factory.mktemp("copy") / "journal")
