"""A stream of events for real servers, with a record of the events that they acknowledged."""

import itertools
import os
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx

from tests.integration.servers import ROOT

# Runs at the start of each worker process, so that every maintenance task runs many times a second.
SITECUSTOMIZE = """
import sys
if "--multiprocessing-fork" in sys.orig_argv:
    from reshelf.store import compaction
    compaction.MAX_TAIL_ROWS, compaction.MERGE_BATCH_SIZE = 2, 3
    compaction.SNAPSHOT_MIN_GROWTH, compaction.SNAPSHOT_GROWTH_RATIO = 100, 0
    from reshelf.state import manager
    manager.MAINTENANCE_INTERVAL_SECONDS = 0.01
    from reshelf.store.journal import redis
    redis.LEASE_SECONDS = 2
"""


def lower_maintenance_thresholds(tmp_path):
    """Return the environment variables for a server that runs `SITECUSTOMIZE`."""
    site_directory = tmp_path / "site"
    site_directory.mkdir(exist_ok=True)
    (site_directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {"PYTHONPATH": os.pathsep.join([str(site_directory), str(ROOT)])}


class LoadGenerator:
    """Four threads post batches of five events to `urls`, round-robin. Odd senders set ids and retry failures."""

    def __init__(self, urls):
        self.urls, self.acknowledged, self.statuses = urls, [], Counter()
        self._stop = threading.Event()
        self._senders = [threading.Thread(target=self._send_batches, args=(index,)) for index in range(4)]

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for sender in self._senders:
            sender.join()

    def wait_for_batches(self, batch_count):
        target_count, deadline = len(self.acknowledged) + 5 * batch_count, time.monotonic() + 60
        while len(self.acknowledged) < target_count:
            assert time.monotonic() < deadline, self.statuses
            time.sleep(0.005)

    def verify_log(self, log):
        stored = Counter(log.read_events()["order"].drop_nulls())
        assert [key for key in self.acknowledged if key not in stored] == []
        assert [key for key, count in stored.items() if count > 1] == []
        assert set(Counter(key.rpartition("/")[0] for key in stored).values()) == {5}  # Batches are atomic.
        assert set(self.statuses) <= {200, 503}

    def _send_batches(self, sender):
        with httpx.Client(timeout=30, trust_env=False) as http:
            url_indices = itertools.count(sender)
            for batch in itertools.count():
                keys = [f"{sender}/{batch}/{index}" for index in range(5)]
                events = [
                    {"type": "view", "item": key[-1], "user": f"user-{batch % 50}", "order": key}
                    | ({"id": key} if sender % 2 else {})
                    for key in keys
                ]
                while not self._post_events(http, self.urls[next(url_indices) % len(self.urls)], events):
                    if self._stop.wait(0.05) or not sender % 2:
                        break
                else:
                    self.acknowledged += keys
                if self._stop.wait(0.005):
                    return

    def _post_events(self, http, url, events):
        status = None
        with suppress(httpx.TransportError):
            status = http.post(f"{url}/v1/events", json=events).status_code
            self.statuses[status] += 1
            http.post(f"{url}/v1/rank", json={"items": ["1", "2"]})
        return status == 200
