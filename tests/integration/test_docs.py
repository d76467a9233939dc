"""Run the examples in the README and docs/, each page in its own directory, and check the links."""

import pkgutil
import re
import shlex
import shutil
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from reshelf import Shop
from reshelf.api.config import ShopConfig
from reshelf.api.registry import allow_imports
from reshelf.cli import app
from reshelf.events.simulator import simulate
from reshelf.ranking.pipeline import Pipeline
from tests.integration.servers import run_server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.M | re.S)

SMALL_PIPELINE = """
[pipelines.default]
sources = { recent = {}, trending = { candidates = 30 } }
reranker = { method = "lambdamart", max_cases = 300, trees = 25 }
"""
SIZE_REDUCTIONS = {
    "--trials 50": "--trials 2",
    "--events 50000": "--events 2000",
    "events=50_000": "events=2_000",
    "events=5_000": "events=500",
    "simulate(20_000)": "simulate(2_000)",
    "max_cases=20_000": "max_cases=100",
}
# These examples need a server, a public data set or a value from the reader. Only their options and syntax are checked.
NOT_RUNNABLE = re.compile(r"reshelf (serve|index|move) |Elasticsearch\(|cluster[= ]|ga4|\bSHOP\b")


def get_code_blocks(page):
    return [(language, textwrap.dedent(code)) for _, language, code in CODE_BLOCK.findall(page.read_text())]


def get_page_id(page):
    return str(page.relative_to(ROOT))


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def simulation():
    return simulate(8_000, end=datetime(2025, 3, 10, tzinfo=UTC))


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, simulation):
    directory = tmp_path_factory.mktemp("examples")
    simulation.events.write_csv(directory / "events.csv")
    simulation.items.write_csv(directory / "products.csv")
    (directory / "my-shop").mkdir()
    (directory / "my-shop/reshelf.toml").write_text(SMALL_PIPELINE)
    with Shop(directory / "my-shop") as shop:
        shop.import_files(simulation.events, simulation.items)
        shop.train()
    return directory


def check_config(text, directory):
    (directory / "reshelf.toml").write_text(text)
    pipelines = ShopConfig.from_directory(directory).pipelines
    with allow_imports():
        for name in pipelines:
            Pipeline.from_name(name, pipelines)


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    if NOT_RUNNABLE.search(line):
        options = {option for parameter in get_command(app).commands[arguments[0]].params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", line)) <= options
    else:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", [page for page in PAGES if get_code_blocks(page)], ids=get_page_id)
def test_page_examples_run(page, example_directory, simulation, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples"))
    for language, code in get_code_blocks(page):
        for original, reduced in SIZE_REDUCTIONS.items():
            code = code.replace(original, reduced)
        if language == "toml":
            check_config(code, tmp_path)
        elif language == "python":
            program = compile(code, str(page), "exec")
            if not NOT_RUNNABLE.search(code):
                with Shop("my-shop") as shop:
                    exec(
                        program,
                        {"__name__": "__main__", "shop": shop, "frame": simulation.events.rename({"item": "Artikel"})},
                    )
        else:
            for line in re.findall(r"^reshelf .*", code, re.M):
                run_command(line)


def test_curl_examples_succeed(tmp_path):
    text = "\n".join(page.read_text() for page in PAGES)
    requests = re.findall(r"^curl localhost:8000(\S+) -d '(.*)'$", text, re.M)
    assert 0 < len(requests) == len(re.findall(r"^ *curl ", text, re.M))
    with run_server(tmp_path / "my-shop") as server:
        for path, body in requests:
            headers = {"Content-Type": "application/x-www-form-urlencoded"}  # curl's default with -d
            response = server.http.post(path, content=body, headers=headers)
            assert response.status_code == 200, response.text
            assert not response.json().get("rejected")
            assert response.json().get("pipeline") != "fallback"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in get_anchors(target)


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({get_page_id(page)}" not in readme] == []


def test_cli_reference_lists_every_command():
    actual = re.findall(r"^\| `([a-z]+)[ `]", (ROOT / "docs/reference/cli.md").read_text(), re.M)
    assert set(actual) == set(get_command(app).commands)


def test_plugin_guide_shows_code_of_example_package():
    guide = (ROOT / "docs/guides/extend.md").read_text()
    for name in ("rating", "long_sessions", "budget"):
        assert (ROOT / f"examples/plugin/shop_plugins/{name}.py").read_text() in guide


def test_architecture_request_trace_names_existing_functions():
    steps = re.findall(r"^\| \d.*\| `(\S+)\.py` \| `(\S+)` \|$", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert len(steps) > 10
    for path, function in steps:
        assert callable(pkgutil.resolve_name(f"reshelf.{path.replace('/', '.')}:{function}"))
