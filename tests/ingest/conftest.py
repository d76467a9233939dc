import pytest

from tests.ingest.helpers import CliShop


@pytest.fixture
def cli_shop(tmp_path):
    return CliShop(tmp_path / "first")


@pytest.fixture
def other_cli_shop(tmp_path):
    return CliShop(tmp_path / "second")


@pytest.fixture
def small_batches(monkeypatch):
    """Lower the size limits, so that a few rows span several chunks, batches and segments."""
    monkeypatch.setattr("reshelf.ingest.formats.delimited.CHUNK_CHARACTERS", 300)
    monkeypatch.setattr("reshelf.ingest.formats.delimited.HEADER_SEARCH_ROWS", 2)
    monkeypatch.setattr("reshelf.ingest.formats.detection.BATCH_ROWS", 17)
    monkeypatch.setattr("reshelf.ingest.importer.SEGMENT_ROWS", 25)
