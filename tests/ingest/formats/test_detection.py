import gzip

import polars as pl
import pytest

from reshelf.ingest.importer import import_files
from reshelf.store.event_log import EventLog
from tests.ingest.helpers import EXPECTED_ROWS, FIELDS, HEADER, LINES


@pytest.mark.parametrize("source_format", ["polars", "lazy", "pandas", "indexed", "parquet", "jsonl", "json"])
def test_import_reads_frames_and_typed_files(cli_shop, source_format):
    source = frame = pl.DataFrame(EXPECTED_ROWS, FIELDS, orient="row")
    if source_format in ("parquet", "jsonl", "json"):
        source = cli_shop.workspace / f"events.{source_format}"
        writers = {"parquet": frame.write_parquet, "jsonl": frame.write_ndjson, "json": frame.write_json}
        writers[source_format](source)
    elif source_format != "polars":
        frames = {"lazy": frame.lazy(), "pandas": frame.to_pandas(), "indexed": frame.to_pandas().set_index("time")}
        source = frames[source_format]
    assert import_files(EventLog(cli_shop.directory), source).kept == 3
    assert cli_shop.export_events(*FIELDS) == EXPECTED_ROWS


def test_import_expands_directories_and_globs(cli_shop, other_cli_shop):
    for number, line in enumerate(LINES):
        cli_shop.write_file(f"logs/{number}.csv.gz", gzip.compress(f"{HEADER}\n{line}\n".encode()))
    cli_shop.write_file("logs/_SUCCESS", "")
    catalog = cli_shop.write_file("logs/items.csv", "sku,name\n007,Boots\n")
    assert cli_shop.run_json("import", cli_shop.workspace / "logs", "--items", catalog)["items"] == 1
    other_cli_shop.run_json("import", cli_shop.workspace / "logs/*.gz")
    assert cli_shop.export_events(*FIELDS) == other_cli_shop.export_events(*FIELDS) == EXPECTED_ROWS
