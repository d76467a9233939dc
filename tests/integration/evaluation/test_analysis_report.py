"""`reshelf analyze` and the files that it writes."""

import csv
import html
import json
import re

import polars as pl
import pytest
from typer.testing import CliRunner

from reshelf import InputError, Shop
from reshelf.cli import app

UNSAFE_TEXT = "=HYPERLINK(1)<script>"


def run_analyze(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def analysis_output(tmp_path_factory, simulation):
    """The output directory and JSON for a shop with markup and formulas in its ids, and an incomplete catalog."""
    directory = tmp_path_factory.mktemp("report")
    events = simulation.events.with_columns(pl.col("item", "user", "query").str.replace("^", UNSAFE_TEXT))
    items = simulation.items.with_columns(pl.col("item", "brand", "category").str.replace("^", UNSAFE_TEXT))
    with Shop(directory / "shop") as shop:
        shop.import_files(events, items.slice(20))
    return directory / "out", json.loads(run_analyze(directory / "shop", "--out", directory / "out", "--json"))


def test_report_is_self_contained_and_starts_with_findings(analysis_output):
    output_directory, result = analysis_output
    page = (output_directory / "report.html").read_text("utf-8")
    summary = html.unescape(page[: page.index("<h2>")])
    assert len(result["findings"]) >= 3
    assert all(finding["sentence"] in summary for finding in result["findings"])
    assert "These are associations" in summary
    sources = re.findall(r'(?:src|href)="(.{5})', page)
    assert len(sources) >= 4
    assert set(sources) == {"data:"}


def test_report_displays_confounded_verdict_by_its_statistical_term(analysis_output):
    output_directory, result = analysis_output
    assert "may be a stand-in" in {row["verdict"] for row in result["tables"]["effects"] if row["segment"] == "all"}
    page = (output_directory / "report.html").read_text("utf-8")
    assert ">possibly confounded<" in page and "stand-in" not in page


def test_weights_table_has_documented_columns(analysis_output):
    columns = set(analysis_output[1]["tables"]["weights"][0])
    assert {"gain_ratio", "chi_squared", "information_gain"} <= columns


def test_report_and_csv_files_treat_shop_text_as_text(analysis_output):
    output_directory, result = analysis_output
    page = (output_directory / "report.html").read_text("utf-8")
    assert html.escape(UNSAFE_TEXT) in page
    assert "<script" not in page
    assert {path.stem for path in output_directory.glob("*.csv")} == set(result["tables"])
    for name, rows in result["tables"].items():
        _, *lines = csv.reader((output_directory / f"{name}.csv").read_text("utf-8").splitlines())
        assert len(lines) == len(rows) > 0
        assert not [cell for line in lines for cell in line if re.match(r"[=+@\t\r]|-(?!\d)", cell)]


def test_descriptive_tables_match_log_counts(analysis_output, simulation):
    tables = {name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in analysis_output[1]["tables"].items()}
    shown, clicks = (simulation.events.filter(type=event_type) for event_type in ("impression", "click"))
    assert tables["funnel"].filter(segment="all")["rows"][:2].to_list() == [len(shown), len(clicks)]
    assert tables["funnel"].filter(step="shown")["rows"].sum() == 2 * len(shown)

    discounted_counts = [len(events.filter(pl.col("price") < pl.col("list_price"))) for events in (shown, clicks)]
    actual = tables["conversion"].filter(segment="all", label="clicked", comparison="on discount").row(0, named=True)
    assert actual["rate_low"] < actual["rate"] == pytest.approx(discounted_counts[1] / discounted_counts[0])
    assert actual["other_rate"] == pytest.approx(
        (len(clicks) - discounted_counts[1]) / (len(shown) - discounted_counts[0])
    )
    assert actual["ratio"] == pytest.approx(actual["rate"] / actual["other_rate"])
    assert actual["share_of_rows"] == pytest.approx(discounted_counts[0] / len(shown))
    assert actual["share_of_successes"] == pytest.approx(discounted_counts[1] / len(clicks))

    viewed = simulation.events.filter(type="view").group_by("session").agg(pl.col("item").n_unique())["item"]
    items, categories, *_ = tables["focus"].filter(segment="all").to_dicts()
    assert items["per_visit"] == pytest.approx(viewed.filter(viewed > 1).mean())
    assert categories["per_visit_high"] < categories["by_chance"]


def test_analyze_command_reports_too_few_cases_when_sample_is_small(untrained_shop):
    stdout = run_analyze(untrained_shop.directory, "--max-rows", 100, "--seed", 3)
    assert "too few cases for any finding" in stdout
    assert "at random with seed 3" in stdout
    assert "too few cases" in (untrained_shop.directory / "analysis" / "report.html").read_text("utf-8")


def test_analyze_command_rejects_missing_directory_without_creating_it(tmp_path):
    with pytest.raises(InputError, match="is not a shop"):
        run_analyze(tmp_path / "shpo")
    assert not list(tmp_path.iterdir())


def test_analyze_derives_reminders_from_clicks_when_log_has_no_views(empty_shop, simulation):
    empty_shop.import_files(simulation.events.filter(pl.col("type").is_in(["impression", "click"])))
    analysis = empty_shop.analyze()
    assert analysis.table("conversion", "clicked").filter(comparison="viewed before")["ratio_low"].item() > 1
    assert "no view events" in str(analysis)
    for arguments in (("effect",), ("effects", "click"), ("effects", "clicked", "old")):
        with pytest.raises(InputError, match=f"'{arguments[-1]}' is not one of"):
            analysis.table(*arguments)
