"""The SQLite backend. `integration/store/test_redis_backend.py` repeats the backend-neutral tests on Redis."""

import sqlite3
from contextlib import closing

import pytest

from tests.store.fixtures import imported_shop, log, open_log, open_shop, shop  # noqa: F401


class SqliteJournalCopy:
    """Saves and restores the journal without the archive, even while shops are open."""

    def __init__(self, database_path, copy_path):
        self.database_path, self.copy_path = database_path, copy_path

    def save(self):
        copy_database(self.database_path, self.copy_path)

    def restore(self):
        copy_database(self.copy_path, self.database_path)

    def delete_journal(self):
        for path in self.database_path.parent.glob("log.sqlite*"):
            path.unlink()


def copy_database(source_path, target_path):
    with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(target_path)) as target:
        source.backup(target)


@pytest.fixture
def directory(tmp_path):
    """An empty shop directory."""
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


@pytest.fixture
def journal_copy(directory, tmp_path_factory):
    return SqliteJournalCopy(directory / "log.sqlite", tmp_path_factory.mktemp("copy") / "journal")
