"""The kernel cache, on a minimal copy of the package: one kernel whose helper is in another file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reshelf

HELPER_TEMPLATE = "from reshelf.core.jit import kernel_helper\n@kernel_helper\ndef get_value():\n    return {}\n"
KERNEL_SOURCE = """
from reshelf.core.jit import kernel
from reshelf.helper import get_value
@kernel
def run():
    return get_value()
"""
MAIN_SOURCE = """
import json
from reshelf.probe import run
print(json.dumps([run(), bool(run.stats.cache_hits), run.stats.cache_path]))
"""
CACHE_ROOT = f"reshelf-kernels-{os.geteuid()}"


def install_package(directory, value, *, is_read_only=False):
    package = directory / "reshelf"
    (package / "core").mkdir(parents=True, exist_ok=True)
    for name in ("__init__.py", "errors.py", "core/__init__.py", "core/jit.py", "core/kernel_cache.py"):
        shutil.copy(Path(reshelf.__file__).parent / name, package / name)
    (package / "helper.py").write_text(HELPER_TEMPLATE.format(value))
    (package / "probe.py").write_text(KERNEL_SOURCE)
    if is_read_only:  # Unlike permissions, a file at the cache directory's path also blocks root.
        (package / "__pycache__").touch()
    return directory


def run_kernel(directory, prelude="", **variables):
    """Return the kernel's result, whether it came from the cache, and the cache's directory."""
    environment = {"HOME": "/dev/null/home", "TMPDIR": directory.parent} | variables
    command = [sys.executable, "-B", "-c", prelude + MAIN_SOURCE]
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment, stderr=subprocess.PIPE))


def test_kernel_cache_recompiles_and_removes_old_entry_when_helper_changes(tmp_path):
    installation = install_package(tmp_path / "site", 1)
    *_, old_directory = run_kernel(installation)
    assert run_kernel(installation) == [1, True, old_directory]
    install_package(installation, 2)
    assert run_kernel(installation)[:2] == [2, False]
    assert not Path(old_directory).exists()


def test_kernel_cache_removes_only_entries_of_deleted_installations(tmp_path):
    first, second = (install_package(tmp_path / name, 1) for name in ("first", "second"))
    shared = {"NUMBA_CACHE_DIR": tmp_path / "cache"}
    directories = [Path(run_kernel(installation, **shared)[2]) for installation in (first, second)]
    assert set((tmp_path / "cache" / CACHE_ROOT).iterdir()) == set(directories)
    shutil.rmtree(first)
    run_kernel(second, **shared)
    assert [directory.exists() for directory in directories] == [False, True]


def test_kernel_cache_uses_temporary_directory_only_while_it_is_private(tmp_path):
    installation, root = install_package(tmp_path / "site", 1, is_read_only=True), tmp_path / CACHE_ROOT
    assert Path(run_kernel(installation)[2]).parent == root
    assert run_kernel(installation)[:2] == [1, True]
    root.chmod(0o777)
    assert run_kernel(installation) == [1, False, None]
    root.chmod(0o700)
    tmp_path.chmod(0o777)
    assert run_kernel(installation) == [1, False, None]


@pytest.mark.skipif(os.geteuid() != 0, reason="changing a directory's owner needs root")
def test_kernel_cache_skips_directory_of_another_user(tmp_path):
    (tmp_path / CACHE_ROOT).mkdir(0o700)
    os.chown(tmp_path / CACHE_ROOT, 12345, -1)
    assert run_kernel(install_package(tmp_path / "site", 1, is_read_only=True)) == [1, False, None]


def test_kernel_runs_when_disk_fills_up_after_import(tmp_path):
    prelude = "import resource, reshelf.probe; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert run_kernel(install_package(tmp_path / "site", 1), prelude)[:2] == [1, False]


def test_kernel_cache_leaves_other_packages_in_numba_cache(tmp_path):
    installation = install_package(tmp_path / "site", 1)
    (installation / "other.py").write_text("import numba\n@numba.njit(cache=True)\ndef run():\n    return 0\n")
    run_kernel(installation, "import reshelf.probe, other; other.run()")
    assert len(list(installation.glob("__pycache__/other.run-*.nbi"))) == 1
