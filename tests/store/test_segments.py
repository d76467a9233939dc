"""Reading many segments."""

import resource
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from reshelf.ingest.exporter import export_files
from reshelf.store import blob_store, compaction, segments
from tests.store.helpers import build_view


@pytest.fixture(autouse=True)
def mapped_segments(monkeypatch):
    monkeypatch.setattr(blob_store, "MIN_MAPPED_BYTES", 0)
    monkeypatch.setattr(compaction, "MERGE_WEIGHT_LIMIT", 1)


def test_open_descriptors_do_not_grow_with_segment_count(shop, open_shop, tmp_path):
    events = [build_view("ab"[index % 2], index, user=f"u{index // 2}", id=f"e{index}") for index in range(48)]
    for event in events:
        shop.observe([event])
        shop.log.compact()
    shop = open_shop()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 24, limits[1]))
    try:
        assert sorted(shop.recommend().items) == ["a", "b"]
        assert shop.check().events == 48
        assert shop.train("ar").version == "1"
        assert shop.import_files(pl.DataFrame(events)).duplicates == 48
        assert export_files(shop.log, tmp_path / "events.parquet") == {"events": 48}
        assert shop.forget("u1") == 2
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_scan_matches_eager_queries_after_its_files_are_deleted(shop, monkeypatch):
    monkeypatch.setattr(segments, "ROWS_PER_BATCH", 2)
    for start in (0, 5):
        shop.observe([build_view(str(index), index, user=f"u{index % 2}") for index in range(start, start + 5)])
        shop.log.compact()
    scan, expected = shop.log.scan_events(), shop.log.scan_events().collect()
    assert expected["item"].to_list() == list("0123456789")
    shop.forget("u1")
    for query in (
        lambda rows: rows.head(7).filter(user="u1"),
        lambda rows: rows.filter(user="u1", type="view").head(4).select("time", "item"),
        lambda rows: rows.tail(3),
        lambda rows: rows.select(pl.len()),
    ):
        for engine in ("in-memory", "streaming"):
            assert_frame_equal(query(scan).collect(engine=engine), query(expected))
