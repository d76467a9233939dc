"""Small files that expand enormously are rejected, or read in bounded memory."""

import gzip
import json
import os
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

HEADER = ["time", "item", "user"]
ROW = ["2024-01-01", "a", "u"]
CSV = b"time,item,user\n2024-01-01,a,u\n"
RECORD = json.dumps(dict(zip(HEADER, ROW, strict=True))).encode()
IMPORT_UNDER_MEMORY_LIMIT = """
import json, resource, sys
from pathlib import Path
from reshelf import InputError
from reshelf.ingest.importer import import_files
from reshelf.store.event_log import EventLog

resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))
results = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        source = {"items" if "catalog" in path.name else "events": path}
        results[path.name] = f"kept {import_files(EventLog(Path(sys.argv[2], path.name)), **source).kept}"
    except InputError as error:
        results[path.name] = str(error)
print(json.dumps(results))
"""


def write_gzip(path, start, chunk, chunk_count):
    path.write_bytes(gzip.compress(start) + gzip.compress(chunk) * chunk_count)


def write_parquet(path, row_count, **columns):
    rows = pl.select(pl.repeat(value, row_count).alias(name) for name, value in zip(HEADER, ROW, strict=True))
    rows.with_columns(**columns).write_parquet(path)


def write_workbook(path, edit_sheet):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write_row(1, 0, ROW)
        edit_sheet(workbook, sheet)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers memory maps only on Linux")
def test_import_stays_under_memory_limit(tmp_path):
    (files := tmp_path / "files").mkdir()
    megabyte = b"x" * 2**20
    write_gzip(files / "array.json.gz", b'[{"item":"a"}', b",{}" * 300_000, 1_000)
    write_gzip(files / "element.json.gz", b"[[{}", b",{}" * 300_000, 1_000)
    write_gzip(files / "object.json.gz", b'{\n"batch":[{}\n', b",{}" * 300_000 + b"\n", 1_000)
    write_gzip(files / "line.jsonl.gz", RECORD + b'\n{"a":"', megabyte, 3_000)
    write_gzip(files / "values.jsonl.gz", RECORD + b'\n{"a":[{}', b",{}" * 300_000, 10)
    write_gzip(files / "keys.jsonl.gz", RECORD, b"".join(b'\n{"k%d":1}' % index for index in range(30_000)), 1)
    write_gzip(files / "line.csv.gz", CSV, megabyte, 3_000)
    write_gzip(files / "columns.csv.gz", b"time,item,user", b",x" * 50_000, 1)
    write_gzip(files / "sparse.csv.gz", CSV.replace(b"\n", b"," * 200 + b"\n", 1), b"\n" * 700_000, 1)
    write_gzip(files / "catalog.csv.gz", b"item,title\n", b"a,b\n" * 2**20, 100)
    write_gzip(files / "zeros.parquet.gz", b"PAR1", megabyte, 3_000)
    write_parquet(files / "strings.parquet", 100_000, query=pl.lit("x" * 30_000))
    write_parquet(files / "categorical.parquet", 100_000, query=pl.lit("x" * 30_000, pl.Categorical))
    write_parquet(files / "descriptions.parquet", 10_000, description=pl.lit("x" * 30_000))
    write_workbook(files / "stray.xlsx", lambda _, sheet: sheet.write(1_048_575, 701, "x"))
    write_workbook(
        files / "styled.xlsx", lambda workbook, sheet: sheet.write(1_048_575, 701, None, workbook.add_format())
    )
    write_workbook(files / "strings.xlsx", lambda _, sheet: sheet.write_column(2, 3, ["x" * 32_000] * 3_000))
    write_workbook(files / "zeros.xlsx", lambda *_: None)
    with zipfile.ZipFile(files / "zeros.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/media/padding", megabyte * 70)
    expected = {
        "array.json.gz": "no time column",
        "element.json.gz": "200,000 values",
        "object.json.gz": "convert it to JSON Lines",
        "line.jsonl.gz": "a line is longer",
        "values.jsonl.gz": "kept 1",
        "keys.jsonl.gz": "at most 2,000 columns",
        "line.csv.gz": "a line is longer",
        "columns.csv.gz": "at most 2,000 columns",
        "sparse.csv.gz": "kept 1",
        "catalog.csv.gz": "decompress or split",
        "zeros.parquet.gz": "expands to more than",
        "strings.parquet": "expands to more than 1,024 MiB",
        "categorical.parquet": "expands to more than 1,024 MiB",
        "descriptions.parquet": "kept 10000",
        "stray.xlsx": "1,048,576 rows and 702 columns",
        "styled.xlsx": "kept 1",
        "strings.xlsx": "expands to more than 64 MiB",
        "zeros.xlsx": "expands to more than 64 MiB",
    }

    command = [sys.executable, "-c", IMPORT_UNDER_MEMORY_LIMIT, files, tmp_path / "shops"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"POLARS_MAX_THREADS": "2"})

    assert result.returncode == 0, result.stderr
    actual = json.loads(result.stdout)
    assert {name: actual[name] for name in expected if expected[name] not in actual[name]} == {}
