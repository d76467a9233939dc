"""Each common variant of a table yields the same events, or an error that names the cause."""

import csv
import gzip
import io
from datetime import datetime

import pandas as pd
import pytest

from reshelf import InputError
from tests.ingest.helpers import EXPECTED_ROWS, FIELDS, HEADER, LINES, SAMPLE_CSV

SEMICOLON_CSV = SAMPLE_CSV.replace(",", ";")


def build_csv(format_time):
    rows = (f'"{format_time(row[0])}",{line.partition(",")[2]}' for row, line in zip(EXPECTED_ROWS, LINES, strict=True))
    return "\n".join([HEADER, *rows])


CSV_VARIANTS = {
    "clean": SAMPLE_CSV,
    "tabs": SAMPLE_CSV.replace(",", "\t"),
    "decimal commas": SEMICOLON_CSV.replace("1299.5", "1.299,50 €").replace("12.25", "12,25"),
    "thousands": SAMPLE_CSV.replace("1299.5", '"$1,299.50"'),
    "byte-order mark": "\ufeff" + SAMPLE_CSV,
    "utf-16": SAMPLE_CSV.replace(",", "\t").encode("utf-16"),
    "crlf": SAMPLE_CSV.replace("\n", "\r\n"),
    "cr": SAMPLE_CSV.replace("\n", "\r"),
    "empty rows": SAMPLE_CSV.replace("\n", "\n\n") + ",,,,,\n   \n",
    "title": "Orders, March\n\n" + SEMICOLON_CSV,
    "spaces": SAMPLE_CSV.replace(",", " , "),
    "spaces and quotes": "\n".join(
        ", ".join(f'"{cell}"' for cell in line.split(",")) for line in SAMPLE_CSV.splitlines()
    ),
    "decomposed accents": SAMPLE_CSV.replace("é", "e\u0301"),
    "gzip": gzip.compress(SAMPLE_CSV.encode()),
    "column and type aliases": SAMPLE_CSV.replace(HEADER, "Event Time,EVENT_TYPE,productId,user_id,UnitPrice,Qty")
    .replace("view", "PV")
    .replace("cart", "Add To Cart")
    .replace("purchase", "buy"),
    "iso": build_csv(datetime.isoformat),
    "offset": build_csv(lambda time: pd.Timestamp(time).tz_convert("America/St_Johns").isoformat()),
    "utc": build_csv(lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC"),
    "day first": build_csv(lambda time: f"{time:%d/%m/%Y %H:%M:%S}"),
    "month first": build_csv(lambda time: f"{time.month}/{time.day}/{time:%y %I:%M:%S %p}"),
    "month names": build_csv(lambda time: f"{time:%d %b %Y %H:%M:%S}"),
    "compact": build_csv(lambda time: f"{time:%Y%m%d%H%M%S}"),
    "seconds": build_csv(datetime.timestamp),
    "milliseconds": build_csv(lambda time: int(time.timestamp()) * 10**3),
    "microseconds": build_csv(lambda time: int(time.timestamp()) * 10**6),
    "nanoseconds": build_csv(lambda time: int(time.timestamp()) * 10**9),
    "separate date and time": "Date," + SAMPLE_CSV.replace(" ", ","),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_import_parses_csv_variant(cli_shop, variant):
    report = cli_shop.import_content(CSV_VARIANTS[variant])
    assert (report["rows"], report["kept"]) == (3, 3)
    assert cli_shop.export_events(*FIELDS) == EXPECTED_ROWS


CASES_BY_HINT = {
    "--encoding": (SAMPLE_CSV.encode("cp1252"), ["--encoding", "cp1252"]),
    "--time-format spreadsheet": (
        build_csv(lambda time: time.timestamp() / 86400 + 25569),
        ["--time-format", "spreadsheet"],
    ),
    "--map item=COLUMN": (SAMPLE_CSV.replace("item", "Artikel"), ["--map", "item=artikel"]),
    "--map time=COLUMN": ("\n".join(LINES), ["--map", "time=1,type=2,item=3,user=4,price=5", "--map", "quantity=6"]),
    "--type NAME=view": (
        SAMPLE_CSV.replace("view", "1").replace("cart", "2").replace("purchase", "3"),
        ["--type", "1=view", "--type", "2=cart", "--type", "3=purchase"],
    ),
}


@pytest.mark.parametrize("hint", CASES_BY_HINT)
def test_import_error_names_option_that_resolves_it(cli_shop, hint):
    content, options = CASES_BY_HINT[hint]
    with pytest.raises(InputError, match=hint):
        cli_shop.import_content(content)
    cli_shop.import_content(content, *options)
    assert cli_shop.export_events(*FIELDS) == EXPECTED_ROWS


@pytest.mark.parametrize("batch_count", ["one", "many"])
def test_import_reports_outcome_of_every_row(cli_shop, batch_count, request):
    if batch_count == "many":
        request.getfixturevalue("small_batches")
    day = "2024-01-01T00:00:00Z"
    rows = [
        (f'{day},search,,u,,"two\nlines"', None),
        (f'{day},search,,u,,5" pipe', None),
        (f"{day},scroll,,u,,", None),
        ("", None),
        ("=1+1,view,a,u,,", "time: '=1+1' is not a valid time"),
        ("2999-01-01,view,a,u,,", "time: '2999-01-01' is before 1970 or more than a day in the future"),
        (f"{day},,a,u,,", "type: missing"),
        (f"{day},view,,u,,", "item: missing"),
        (f"{day},view,1.23457E+18,u,,", "item: '1.23457E+18' was rounded"),
        (f"{day},view,a,NA,,", "user, session, anonymous_id:"),
        (f"{day},view,a,u,cheap,", "price: 'cheap' is not a number"),
        (f"{day},view,a,u,-1,", "price: '-1' is not a number"),
        (f"{day},view,a,u,1,50,boots", "more cells"),
    ] * 3
    report = cli_shop.import_content("time,type,item,user,price,query\n" + "\n".join(row for row, _ in rows))
    assert [report[name] for name in ("rows", "kept", "ignored", "rejected")] == [36, 6, 3, 27]
    assert report["ignored_kinds"] == {"scroll": 3}
    assert {query for (query,) in cli_shop.export_events("query")} == {"two\nlines", '5" pipe'}
    lines = (cli_shop.workspace / "events.csv").read_text().splitlines()
    rejected = list(csv.DictReader(io.StringIO((cli_shop.workspace / report["rejected_file"]).read_text())))
    for actual, (row, reason) in zip(rejected, [pair for pair in rows if pair[1]], strict=True):
        assert lines[int(actual["line"]) - 1] == row
        assert actual["reason"].startswith(reason)
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in actual.values())


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "empty"),
        (SAMPLE_CSV + '2024-01-01,view,"a,u\n' + LINES[0], [], "line 5: a quote is never closed"),
        (gzip.compress(SAMPLE_CSV.encode())[:-20], [], "ended before"),
        (b"PAR1 and no more", [], "events.csv"),
        (b"PK\x03\x04 and no more", [], "workbook"),
        (SAMPLE_CSV.replace("price", "Item"), [], "--map item=3"),
        ("time,item,user\nnever,a,u\n", [], "line 2: time: 'never'"),
        ("time,item,user\n24-01-13,a,u\n", [], "may start with the year"),
        (SAMPLE_CSV, ["--map", "price=cost"], "no file has such a column"),
        (SAMPLE_CSV, ["--map", "cost=price"], "FIELD=COLUMN"),
        (SAMPLE_CSV, ["--type", "a=b"], "--type"),
        (SAMPLE_CSV, ["--timezone", "Mars/Olympus"], "--timezone"),
    ],
)
def test_import_raises_one_line_error_when_input_is_invalid(cli_shop, content, options, message):
    with pytest.raises(InputError, match=message) as error:
        cli_shop.import_content(content, *options)
    assert "\n" not in str(error.value)
    assert not cli_shop.directory.exists()
