"""The example package, registered through its entry points, in the CLI and the server."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.integration.servers import ROOT, run_server

EXAMPLE_DIRECTORY = ROOT / "examples/plugin"


@pytest.fixture
def plugin_environment(tmp_path):
    """The package and its metadata on PYTHONPATH, as pip would install them, with one broken entry point."""
    site_directory = tmp_path / "site"
    shutil.copytree(EXAMPLE_DIRECTORY / "shop_plugins", site_directory / "shop_plugins")
    groups = tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["reshelf.sources"]["broken"] = "absent:Source"
    lines = [line for group, paths in groups.items() for line in (f"[{group}]", *map(" = ".join, paths.items()))]
    metadata_directory = site_directory / "shop_plugins-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: shop-plugins\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))}


def test_entry_point_serves_until_it_is_uninstalled(imported_directory, tmp_path, plugin_environment):
    directory, pipeline = shutil.copytree(imported_directory, tmp_path / "shop"), "long_sessions+budget"
    command = [sys.executable, "-m", "reshelf", "train", directory, "--pipeline", pipeline]
    subprocess.run(command, env=os.environ | plugin_environment, cwd=ROOT, check=True)

    with run_server(directory, env=plugin_environment) as server:
        actual = server.post("/v1/recommend", {"pipeline": pipeline, "explain": True})
        assert (actual["pipeline"], actual["model"], len(actual["explanations"])) == (pipeline, "1", 10)
        response = server.http.post("/v1/recommend", json={"pipeline": "broken"})
        assert response.status_code == 400
        assert "No module named 'absent'" in response.text

    with run_server(directory) as server:
        assert server.post("/v1/recommend", {"pipeline": pipeline})["pipeline"] == "rules"
        assert server.find_log_lines("'budget' is not a reranker")
