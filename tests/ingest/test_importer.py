"""Imports are idempotent and atomic, and exports are lossless."""

import random
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

from reshelf import InputError, Shop
from reshelf.events.schema import Event, Item
from reshelf.ingest.importer import import_files
from reshelf.store.event_log import EventLog

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
VIEWS_CSV = "time,type,item,user\n2024-01-01 10:00,view,a,u\n2024-01-01 10:00,view,a,u\n2024-01-01 12:00,view,b,u\n"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_single_import", [True, False])
def test_import_matches_multiset_union_when_files_overlap(cli_shop, small_batches, seed, is_single_import):
    rng = random.Random(seed)
    files = []
    for _ in range(3):
        start = 1_700_000_000 + rng.randrange(4)
        rows = [
            (start + rng.randrange(6), rng.choice("ab"), "u", rng.choice([None, None, str(rng.randrange(20))]))
            for _ in range(60)
        ]
        files.append(sorted(rows, key=lambda row: row[0], reverse=rng.random() < 0.5) if seed else rows)
    without_id, first_with_id = Counter(), {}
    for rows in files:
        without_id |= Counter(row for row in rows if row[3] is None)
        first_with_id = {row[3]: row for row in reversed(rows) if row[3]} | first_with_id

    frames = [pl.DataFrame(rows, ["time", "item", "user", "id"], orient="row") for rows in files]
    log = EventLog(cli_shop.directory)
    for sources in [frames] if is_single_import else frames:
        import_files(log, sources)
    actual = log.read_events().select(pl.col("time").dt.epoch("s"), "item", "user", "id").rows()
    assert Counter(actual) == without_id + Counter(first_with_id.values())
    assert import_files(log, frames).duplicates == 180


def test_shop_serves_imported_frames_immediately(cli_shop):
    lines = pl.DataFrame({"when": NOON, "sku": ["a", "b", "a"], "order_id": [1, 1, 2]}).to_pandas()
    with Shop(cli_shop.directory) as shop:
        catalog = pl.DataFrame({"item": ["a", "b"], "in_stock": [True, False]})
        assert shop.import_files(lines, catalog, columns={"time": "when"}).kept == 3
        assert shop.check().types == {"purchase": 3}
        assert shop.rank(["b", "a"]).items == ["a"]


def test_import_skips_events_that_were_observed_live(cli_shop):
    EventLog(cli_shop.directory).append([Event("view", NOON, "b", "u"), Event("cart", NOON, "b", "u", id="1")])
    assert cli_shop.import_content(VIEWS_CSV)["duplicates"] == 1
    assert cli_shop.import_content("id,time,type,item,user\n1,2024-02-01,cart,b,u\n")["duplicates"] == 1


def test_import_rejects_new_file_when_ids_are_row_numbers(cli_shop):
    def build_month_csv(number):
        return "id,time,item,user\n" + "".join(f"{row},2024-0{number}-01,a,u\n" for row in (1, 2, 3))

    cli_shop.import_content(build_month_csv(1))
    assert cli_shop.import_content(build_month_csv(1))["duplicates"] == 3
    with pytest.raises(InputError, match="--map id="):
        cli_shop.import_content(build_month_csv(2))
    assert cli_shop.import_content(build_month_csv(2), "--map", "id=")["kept"] == 3


def test_export_round_trips_events_and_items(cli_shop, other_cli_shop):
    served_fields = {"list": "l", "query": " red  boots", "placement": "search"}
    served_fields |= {"pipeline": "default", "arm": "b", "model": "3"}
    log = EventLog(cli_shop.directory)
    log.append(
        [
            Event(
                "impression",
                NOON,
                "NULL",
                "NA",
                price=0.1,
                position=1,
                engine_rank=2,
                engine_score=-0.3,
                **served_fields,
            ),
            Event("unseen", NOON, "a ", "1.0", list_price=7, position=2, engine_rank=1, **served_fields),
            Event("refund", NOON, "a", session="s", quantity=2, order="o", id="007"),
        ]
    )
    log.append_record("items", [Item("a", "Boots", price=5, in_stock=False, attributes={"size": "09", "name": "x"})])
    log.append_record("items", [Item("a", price=6), Item("b", deleted=True, time=NOON, group="g")])
    cli_shop.import_content(VIEWS_CSV)
    files = [cli_shop.workspace / "all.parquet", "--items", cli_shop.workspace / "catalog.parquet"]
    assert cli_shop.run_json("export", *files) == {"events": 6, "items": 3}

    other_cli_shop.run_json("import", *files)
    assert other_cli_shop.export_events().equals(cli_shop.export_events())
    assert other_cli_shop.export_items() == cli_shop.export_items()
    for shop in (cli_shop, other_cli_shop):
        report = shop.run_json("import", *files)
        assert (report["kept"], report["items"]) == (0, 0)


@pytest.mark.parametrize("error_type", [InputError, KeyboardInterrupt])
def test_import_leaves_shop_unchanged_when_it_fails(cli_shop, small_batches, monkeypatch, error_type):
    cli_shop.import_content(VIEWS_CSV)
    before, files = cli_shop.export_events(), set(cli_shop.directory.rglob("*.parquet"))
    events_path = cli_shop.write_file("good.csv", "time,item,user\nnever,a,u\n" + "2024-02-01,a,u\n" * 100)

    def raise_error(self):
        raise error_type

    monkeypatch.setattr("reshelf.ingest.reader.Reader.require_mapped_columns", raise_error)
    with pytest.raises(error_type):
        import_files(
            EventLog(cli_shop.directory), events_path, cli_shop.write_file("items.csv", "item,title\na,Boots\n")
        )
    assert cli_shop.export_events().equals(before)
    assert cli_shop.export_items() == []
    assert {*cli_shop.directory.rglob("*.parquet"), *cli_shop.directory.rglob("*.csv")} == files


def test_import_creates_no_shop_when_file_is_missing(cli_shop):
    with pytest.raises(InputError, match="no such file"):
        cli_shop.run_json("import", "nothing.csv")
    assert not cli_shop.directory.exists()


def test_import_parses_catalog_and_rejects_invalid_rows(cli_shop):
    content = (
        "Spring range\nID;Name;Category;Price;Availability;Size\n"
        "007;Boots;Shoes > Winter;59,90;in stock;09\n8;Hat;;5;0;\n;Nameless;;;;\n9;Cap;;5;perhaps;\nTotal;;;69,90;;\n"
    )
    report = cli_shop.run_json("import", "--items", cli_shop.write_file("items.csv", content))
    assert (report["items"], report["rejected_items"]) == (2, 3)
    assert cli_shop.export_items() == [
        {"item": "007", "title": "Boots", "category": "Shoes/Winter", "price": 59.9, "in_stock": True, "size": "09"},
        {"item": "8", "title": "Hat", "price": 5, "in_stock": False},
    ]


def test_import_stores_only_changed_items(cli_shop):
    def import_price(price):
        path = cli_shop.write_file("items.csv", f"item,price\na,{price}\nb,1\n")
        return cli_shop.run_json("import", "--items", path)["items"]

    assert [import_price(5), import_price(5), import_price(6), import_price(5)] == [2, 0, 1, 1]


def test_import_fills_only_missing_catalog_fields_from_events(cli_shop):
    catalog = cli_shop.write_file("items.jsonl", [{"item": "a", "brand": "Acme", "tags": ["x", "y"]}])
    events = "time,item,user,brand,category_code\n2024-01-01,a,u,acme inc,\n2024-01-02,a,u,,home.lamps\n"
    assert cli_shop.import_content(events, "--items", catalog)["described_items"] == 1
    assert cli_shop.import_content(events)["described_items"] == 0
    assert cli_shop.export_items() == [
        {"item": "a", "brand": "Acme", "tags": "x, y"},
        {"item": "a", "category": "home/lamps"},
    ]


@pytest.mark.parametrize("content", ["no,known,columns\n1,2,3\n", "time,user,item\nnever,u,a\n"])
def test_first_import_deletes_created_files_when_it_fails(cli_shop, content):
    file = cli_shop.write_file("bad.csv", content)
    for directory in (cli_shop.workspace / "new" / "shop", cli_shop.workspace):
        cli_shop.directory = directory
        with pytest.raises(InputError):
            cli_shop.run_json("import", file)
        assert list(cli_shop.workspace.iterdir()) == [file]
    assert cli_shop.import_content("time,user,item\n2025-03-01,u,a\n")["kept"] == 1


def test_failed_first_import_keeps_shop_when_it_is_open_elsewhere(cli_shop, monkeypatch):
    other_shops = []

    def raise_error(*_, **__):
        other_shops.append(Shop(cli_shop.directory))
        raise InputError("no")

    monkeypatch.setattr("reshelf.ingest.importer.import_files", raise_error)
    with pytest.raises(InputError):
        cli_shop.import_content("anything")
    with other_shops[0] as shop:
        shop.observe([{"type": "view", "item": "a", "user": "u"}])
    assert cli_shop.export_events("item") == [("a",)]
