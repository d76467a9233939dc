"""Programs that fork, run by `test_forking.py` in a fresh interpreter: `fork_scenarios.py SCENARIO DIRECTORY`.

Children leave through `sys.exit`, so that finalizers and exit handlers run as they do in gunicorn's workers.
"""

import atexit
import os
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest

from reshelf import Shop
from reshelf.errors import ForkError

VIEW = {"type": "view", "item": "a", "user": "u"}
DEADLOCK_TIMEOUT_SECONDS = 120


def start_child(function):
    if pid := os.fork():
        return pid
    signal.alarm(DEADLOCK_TIMEOUT_SECONDS)
    function()
    sys.exit()


def wait_for_success(pid):
    assert os.waitpid(pid, 0)[1] == 0


def assert_open_fails(directory):
    with pytest.raises(ForkError, match="only after the fork"):
        Shop(directory)


@contextmanager
def hold_in_thread(lock):
    is_held, is_done = threading.Event(), threading.Event()

    def hold_lock():
        with lock:
            is_held.set()
            is_done.wait()

    threading.Thread(target=hold_lock, daemon=True).start()
    is_held.wait()
    yield
    is_done.set()


def fork_while_open(directory):
    shop = Shop(directory, background=True)
    shop.update_items([{"item": "a", "title": "boots"}])
    shop.observe([VIEW])
    shop.search("boots")
    observe, log = shop.observe, shop.log
    atexit.register(shop.close)

    def use_inherited_shop():
        for call in (lambda: observe([VIEW]), lambda: shop.rank(["a"]), lambda: shop.train(), log.compact):
            with pytest.raises(ForkError, match="only after the fork"):
                call()
        assert_open_fails(directory)
        shop.close()

    with hold_in_thread(log.journal.acquire_lock("files")):
        wait_for_success(start_child(use_inherited_shop))
    shop.observe([VIEW])
    shop.maintain(force=True)
    assert len(log.read_events()) == 2
    shop.close()
    wait_for_success(start_child(lambda: assert_open_fails(directory)))


def exit_after_parent_closes(directory):
    """The child's inherited connections must not delete the WAL of a writer that was killed since the fork."""
    reader, writer = os.pipe()

    def write_and_crash():
        os.read(reader, 1)
        shop = Shop(directory)
        shop.observe([VIEW])
        os._exit(0)

    crashing_pid = start_child(write_and_crash)
    shop = Shop(directory)
    shop.observe([VIEW])
    idle_reader, idle_writer = os.pipe()
    idle_pid = start_child(lambda: os.read(idle_reader, 1))
    shop.close()
    for pipe, pid in ((writer, crashing_pid), (idle_writer, idle_pid)):
        os.write(pipe, b"x")
        wait_for_success(pid)
    with Shop(directory) as shop:
        assert len(shop.log.read_events()) == 2


def fork_before_open(directory):
    def use_polars():
        pl.DataFrame({"key": [1, 2]}).group_by("key").len()

    def use_own_shop():
        with Shop(directory) as shop:
            shop.observe([VIEW])
            shop.maintain(force=True)
            assert shop.rank(["b", "a"], user="u").items == ["a", "b"]

    if sys.platform == "linux":
        with Shop(directory) as closed_shop:
            closed_shop.update_items([{"item": "a"}])
    for pid in [start_child(use_own_shop), start_child(lambda: (use_polars(), use_own_shop()))]:
        wait_for_success(pid)
    use_polars()
    if sys.platform == "linux":
        wait_for_success(start_child(lambda: assert_open_fails(directory)))
    with Shop(directory) as shop:
        assert len(shop.log.read_events()) == 2


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
