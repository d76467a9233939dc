"""Ties the lifetime of the server's child processes to their parent."""

import multiprocessing
import os
import signal
import threading


def exit_with_parent() -> None:
    """Ignore SIGINT, which the parent handles, and exit if the parent is killed, so that no orphan holds the port."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
