"""Expiry of events after `store.retention_days`."""

from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest

from reshelf import InputError
from reshelf.events.schema import to_micros
from reshelf.state import snapshots
from reshelf.store import compaction
from tests.store.helpers import ERASED_USER, NOON, build_view, configure_store, find_files_containing


def build_old_view(age_days, item, **fields):
    return build_view(item, time=datetime.now(UTC) - timedelta(days=age_days), **fields)


def test_retention_is_off_by_default(shop):
    shop.observe([build_old_view(5_000, "a")])
    shop.maintain(force=True)
    assert len(shop.log.read_events()) == 1


def test_retention_removes_old_events_from_files_state_and_recommendations(directory, open_shop, tmp_path):
    configure_store(directory, retention_days=30)
    shop = open_shop()
    shop.update_items([{"item": "kept", "title": "Boots"}])
    shop.import_files(
        pl.DataFrame([build_old_view(40, "kept", user=ERASED_USER), build_old_view(40, "expired", user=ERASED_USER)])
    )
    shop.observe([build_old_view(35, "expired", user=ERASED_USER), build_old_view(29, "kept")])
    shop.train("ar")
    assert "expired" in shop.recommend(user="u", pipeline="ar").items
    shop.maintain()
    assert shop.log.read_events().select("item", "user").rows() == [("kept", "u")]
    assert shop.recommend(user="u").items == shop.recommend(user="u", pipeline="ar").items == ["kept"]
    assert find_files_containing(tmp_path, ERASED_USER) == []
    assert len(shop.log.read_item_records()) == 1


def test_retention_bounds_state_size(directory, open_shop, monkeypatch):
    configure_store(directory, retention_days=10)
    shop, sizes = open_shop(), []
    for day in range(40):
        today = NOON + timedelta(days=day)
        for module in ("compaction", "event_log", "journal.sqlite", "journal.redis"):
            monkeypatch.setattr(f"reshelf.store.{module}.get_current_micros", partial(to_micros, today))
        shop.observe(
            [build_view(f"{day}-{n % 9}", user=f"{day}-{n}", session=f"{day}-{n}", time=today) for n in range(200)]
        )
        shop.maintain()
        state = shop._sync_state()
        buffer_size = sum(map(len, snapshots.allocate_buffers(state).values()))
        sizes.append((buffer_size, sum(map(len, state.id_maps)), len(shop.log.read_events())))
    for earlier, later in zip(zip(*sizes[10:25], strict=True), zip(*sizes[25:], strict=True), strict=True):
        assert max(later) <= 1.05 * max(earlier)
    assert 2_000 <= sizes[-1][2] <= 2_400
    assert len(shop.log.blob_store.list_names("segments")) <= 2 * compaction.MERGE_BATCH_SIZE


def test_open_rejects_invalid_retention_days(directory, open_shop):
    configure_store(directory, retention_days=0)
    with pytest.raises(InputError, match="retention_days"):
        open_shop()
