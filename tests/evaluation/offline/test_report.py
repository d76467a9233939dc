"""`reshelf analyze` and the files that it writes."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from reshelf import InputError, Shop
from reshelf.cli import app
from tests.evaluation.offline.helpers import POPULAR_BASELINE


def test_evaluate_command_prints_table_and_writes_escaped_files(small_shop, tmp_path):
    name = "<b>$x$[red]"
    (small_shop.directory / "reshelf.toml").write_text(f'[pipelines."{name}"]\nreranker = "remind"')
    arguments = ["evaluate", str(small_shop.directory), "--pipeline", name, "--cut", "2025-03-10"]
    stdout = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")]).stdout
    assert all(
        text in stdout for text in (name, "as shown", POPULAR_BASELINE, "Too few cases", "interactions with the order")
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;$x$" in page and "<b>" not in page and "http" not in page.replace("http-equiv", "")
    assert name in pl.read_parquet(tmp_path / "out/cases.parquet")["pipeline"]
    stored = json.loads((tmp_path / "out/evaluation.json").read_text())
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["scores"] == stored["scores"]


def test_evaluation_text_reports_tie_and_data_quality_issues(tmp_path, simulation):
    (tmp_path / "reshelf.toml").write_text("pipelines.twin.sources.recent = {}")
    with Shop(tmp_path) as shop:
        shop.import_files(simulation.events.with_columns(pl.col("time").dt.date()), simulation.items)
        actual = shop.evaluate(["recent", "twin"], tasks="next")
    assert "It scores the same as" in str(actual)
    assert "no time of day" in str(actual)
    with pytest.raises(InputError, match="'lists' is not one of next"):
        actual.table("lists")
