"""Opening a shop whose journal and archive do not match."""

import pytest

from reshelf import Shop
from reshelf.errors import StoreError


def test_open_rejects_archive_of_another_shop(log, open_log):
    log.blob_store.write("shop.json", b'{"format": 1, "identity": "another"}')
    with pytest.raises(StoreError, match="another shop"):
        open_log()


def test_open_rejects_newer_format(log, open_log):
    log.blob_store.write("shop.json", f'{{"format": 3, "identity": "{log.shop_id}"}}'.encode())
    with pytest.raises(StoreError, match="upgrade"):
        open_log()


def test_open_fails_and_keeps_segments_when_sqlite_file_is_missing(untrained_shop):
    untrained_shop.close()
    (untrained_shop.directory / "log.sqlite").unlink()
    with pytest.raises(StoreError, match="restore log"):
        Shop(untrained_shop.directory)
    assert list(untrained_shop.directory.glob("segments/*.parquet"))
