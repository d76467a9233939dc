from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
# Text that each notebook's output must contain.
EXPECTED_OUTPUTS = {
    "success-factors": "times as often",
    "next-purchase": "new targets",
    "search-personalization": "You viewed this",
}


def read_notebook(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


@pytest.fixture
def notebook_runner(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    return lambda notebook: str([cell.get("outputs") for cell in nbclient.execute(notebook, cwd=tmp_path).cells])


def test_notebooks_are_tested_and_stored_without_outputs():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == set(EXPECTED_OUTPUTS)
    assert not [cell for name in EXPECTED_OUTPUTS for cell in read_notebook(name).cells if cell.get("outputs")]


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_notebook_runs_on_simulated_shop(notebook_runner, name):
    output = notebook_runner(read_notebook(name))
    assert EXPECTED_OUTPUTS[name] in output
    assert "ipywidgets" not in output


def test_notebook_leaves_log_unchanged_when_shop_directory_is_set(notebook_runner, empty_shop, simulation):
    empty_shop.import_files(simulation.events.filter(type="view"), simulation.items)
    notebook, expected_events = read_notebook("search-personalization"), empty_shop.log.read_events()
    notebook.cells[1].source = f"SHOP_DIRECTORY = {str(empty_shop.directory)!r}"
    assert "This log has no shown lists" in notebook_runner(notebook)
    assert empty_shop.log.read_events().equals(expected_events)
