"""Runs `reshelf serve` on 127.0.0.1: `with run_server(directory) as server: server.post(path, body)`."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
START_TIMEOUT_SECONDS = 300  # The first start compiles the kernels.


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=30):
    """Poll `condition()` until it is truthy, and return its result. Fails after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {seconds} s"
        time.sleep(0.05)
    return result


class Server:
    """`arguments` follow `reshelf serve DIRECTORY`. `http` is a client that sends the API `key`, if any."""

    def __init__(self, directory, *arguments, key=None, port=None, env=None):
        self.directory, self.port = directory, port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._output = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "reshelf", "serve", str(directory), "--port", str(self.port), *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | {"RESHELF_API_KEY": key or ""} | (env or {}),
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.read_output()
            with suppress(httpx.TransportError):
                return self.http.get("/ready").is_success

        wait_until(is_ready, START_TIMEOUT_SECONDS)
        return self

    def post(self, path, body):
        """Assert that the request succeeds, and return its decoded response."""
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def get_metric(self, name, **labels):
        """Return the sum of the samples that have `name` and `labels`."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def read_output(self):
        return Path(self._output.name).read_text()

    def find_log_lines(self, message):
        lines = self.read_output().splitlines()
        records = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return [record for record in records if message in record["message"]]

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """Send SIGKILL to the server and all of its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def run_server(directory, *arguments, **options):
    server = Server(directory, *arguments, **options)
    try:
        yield server.wait_until_ready()
    finally:
        server.http.close()
        try:
            server.stop()
        finally:
            server.kill()
