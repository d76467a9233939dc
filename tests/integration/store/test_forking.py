"""A forked process either works or gets ForkError, and leaves its parent's shop intact."""

import subprocess
import sys

from tests.integration.servers import ROOT


def run_scenario(name, directory):
    command = [sys.executable, "-m", "tests.integration.store.fork_scenarios", name, directory]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


def test_sqlite_shop_rejects_use_when_forked_after_open(tmp_path):
    run_scenario("fork_while_open", tmp_path)


def test_redis_shop_rejects_use_when_forked_after_open(directory):
    run_scenario("fork_while_open", directory)


def test_shop_keeps_events_when_forked_child_exits_last(tmp_path):
    run_scenario("exit_after_parent_closes", tmp_path)


def test_shop_opens_in_child_unless_parent_used_polars(tmp_path):
    run_scenario("fork_before_open", tmp_path)
