"""Imports of public datasets, in their original formats."""

from pathlib import Path

import polars as pl
import pytest

EXPORTS_DIRECTORY = Path(__file__).parents[4] / "shared/data/exports"
requires_exports = pytest.mark.skipif(not EXPORTS_DIRECTORY.is_dir(), reason="../shared/data/exports does not exist")


@requires_exports
@pytest.mark.parametrize(
    ("name", "expected_types"),
    [
        ("rees46.csv.gz", {"view": 17_056, "cart": 165, "purchase": 214}),
        ("online_retail.csv.gz", {"purchase": 58_860, "refund": 1_140}),
        ("diginetica_views.csv.gz", {"view": 12_391}),
        ("yoochoose.tsv.gz", {"view": 13_568}),
    ],
)
def test_import_reads_public_dataset_without_options(cli_shop, name, expected_types):
    cli_shop.run_json("import", EXPORTS_DIRECTORY / name)
    assert cli_shop.run_json("check")["types"] == expected_types
    assert cli_shop.run_json("import", EXPORTS_DIRECTORY / name)["kept"] == 0


@requires_exports
def test_import_preserves_event_order_within_diginetica_session(cli_shop):
    path = EXPORTS_DIRECTORY / "diginetica_views.csv.gz"
    cli_shop.run_json("import", path)
    raw = pl.read_csv(path, separator=";", null_values="NA", infer_schema_length=None)
    expected = raw.filter(session_id=1).sort("timeframe")["item_id"].cast(pl.String)
    assert cli_shop.export_events().filter(session="1")["item"].to_list() == expected.to_list()


@requires_exports
def test_suggested_mapping_resolves_finding_in_ga4_sample(cli_shop, other_cli_shop):
    path = EXPORTS_DIRECTORY / "ga4_events_20210101.parquet"
    (finding,) = cli_shop.run_json("import", path)["findings"]
    assert "--map item=item_name" in finding["fix"]
    assert other_cli_shop.run_json("import", path, "--map", "item=item_name")["findings"] == []
