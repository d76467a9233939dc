"""Each data quality issue is detected when it is injected into a valid log, with no false positives."""

import polars as pl
import pytest

from reshelf.ingest.importer import import_files
from reshelf.store.event_log import EventLog

SESSION_EVENTS = [("impression", 0), ("click", 5), ("view", 6), ("view", 60), ("purchase", 90)]
VALID_EVENTS = pl.DataFrame(
    [
        (1_700_006_400 + session * 7_200 + second, event_type, f"i{session % 7}", f"u{session % 9}")
        for session in range(60)
        for event_type, second in SESSION_EVENTS
    ],
    ["time", "type", "item", "user"],
    orient="row",
)
CATALOG = pl.DataFrame({"item": [f"i{number}" for number in range(7)], "brand": "Acme"})
TIME, TYPE = pl.col("time"), pl.col("type")
BOT_EVENTS = pl.select(
    time=pl.int_range(150) // 2 + 1_700_010_000, type=pl.lit("view"), item=pl.lit("i1"), user=pl.lit("b")
)
MISMATCHED_ID_EVENTS = VALID_EVENTS.with_columns(
    item=pl.when(TYPE == "purchase").then("sku-" + pl.col("item")).otherwise("item")
)

CASES_BY_KIND = {
    "gaps": (VALID_EVENTS.filter(~TIME.is_between(1_700_092_800, 1_700_265_599)), CATALOG, "2023-11-16 to 2023-11-17"),
    "bots": (pl.concat([VALID_EVENTS, BOT_EVENTS]), CATALOG, "made 150 in 74 seconds"),
    "unmatched_purchases": (MISMATCHED_ID_EVENTS, MISMATCHED_ID_EVENTS.select("item"), "60 of 60 purchases"),
    "missing_items": (VALID_EVENTS, CATALOG[1:], "1 item, such as 'i0'"),
    "no_catalog": (VALID_EVENTS, None, "no catalog"),
    "views_before_clicks": (VALID_EVENTS.with_columns(TIME + 2 * (TYPE == "click")), CATALOG, "60 of 60 clicks"),
    "dates_only": (VALID_EVENTS.with_columns(TIME // 86_400 * 86_400), CATALOG, "no time of day"),
}


def test_check_reports_no_findings_when_log_is_valid(cli_shop):
    import_files(EventLog(cli_shop.directory), VALID_EVENTS, CATALOG)
    result = cli_shop.run_json("check")
    assert result["findings"] == []
    assert [result[name] for name in ("events", "users", "sessions", "items")] == [300, 9, 60, 7]
    assert all(objective["supported"] for objective in result["jobs"].values())
    supported = {name for name, factor in result["factors"].items() if factor["supported"]}
    assert supported == {"reminders", "trends", "brand", "earlier visits"}
    assert "No data quality issues found" in cli_shop.run_command("check")


@pytest.mark.parametrize("kind", CASES_BY_KIND)
def test_check_reports_only_injected_issue(cli_shop, kind):
    events, catalog, expected_text = CASES_BY_KIND[kind]
    import_files(EventLog(cli_shop.directory), events, catalog)
    (finding,) = cli_shop.run_json("check")["findings"]
    assert finding["kind"] == kind
    assert expected_text in finding["message"]


def test_import_command_prints_findings(cli_shop):
    assert "There is no catalog" in cli_shop.run_command(
        "import", cli_shop.write_file("events.csv", VALID_EVENTS.write_csv())
    )


def test_check_supports_only_purchase_objective_when_log_has_only_purchases(cli_shop):
    import_files(EventLog(cli_shop.directory), VALID_EVENTS.filter(type="purchase"))
    assert [name for name, objective in cli_shop.run_json("check")["jobs"].items() if objective["supported"]] == [
        "purchase"
    ]


def test_check_examines_latest_events_when_log_exceeds_sample_size(cli_shop, monkeypatch):
    monkeypatch.setattr("reshelf.evaluation.data_quality.checks.SAMPLE_EVENTS", 100)
    import_files(EventLog(cli_shop.directory), VALID_EVENTS.reverse(), CATALOG)
    result = cli_shop.run_json("check")
    assert (result["events"], result["examined"], result["sessions"]) == (300, 100, 20)


def test_check_reports_no_events_when_log_is_empty(cli_shop):
    cli_shop.run_json("import", "--items", cli_shop.write_file("items.csv", "item\na\n"))
    assert "no events" in cli_shop.run_command("check")


@pytest.mark.parametrize(("event_type", "expected"), [("click", True), ("view", False)])
def test_check_reports_slow_session_as_bot_when_it_has_100_clicks(empty_shop, event_type, expected):
    events = pl.select(time=1_700_000_000 + 60 * pl.int_range(100), item=pl.lit("a"), session=pl.lit("s"))
    empty_shop.import_files(events, type=event_type)
    assert ("bots" in [finding.kind for finding in empty_shop.check().findings]) == expected
