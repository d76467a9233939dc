"""Times `reshelf serve` with wrk, against a plain FastAPI route that echoes the same bodies.

    python -m benchmarks.http_load [--events 100000] [--seconds 3] [--workers 1] [--reuse]

The shop is simulated. With --reuse, the previous run's trained shop is served, and a run takes about a minute.
"""

import argparse
import copy
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fastapi import FastAPI

from tests.integration.servers import ROOT, START_TIMEOUT_SECONDS, find_free_port, is_listening, run_server, wait_until

BODY_COUNT = 500
CONNECTION_COUNT = 16
STREAM_PAUSE_MS = 4
# Long enough for two maintenance cycles, which compact the logged lists.
LOGGED_RUN_SECONDS = 11

WRK_SCRIPT = """
local requests, index = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
  if arguments[2] ~= "0" then delay = function() return tonumber(arguments[2]) end end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
        errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


class Timing(NamedTuple):
    per_second: float
    median: float  # ms
    p99: float  # ms
    errors: float


def create_echo_app() -> FastAPI:
    app = FastAPI()

    @app.post("/v1/rank")
    async def echo_body(body: dict[str, Any]) -> dict[str, Any]:
        return body

    return app


def create_stub_app() -> Any:
    """Create the service with ranking stubbed out, to measure its own overhead."""
    from reshelf import Ranking, Shop
    from reshelf.service.app import create_app
    from reshelf.service.options import ServerOptions

    scores = [random.random() for _ in range(10_000)]
    Shop.handle_rank = lambda _, request, sink=None: Ranking(request.items, scores[: len(request.items)], "none")
    return create_app(ServerOptions(Path(os.environ["EMPTY_SHOP"])))


@contextmanager
def serve_app(factory: str) -> Iterator[str]:
    port = find_free_port()
    command = [sys.executable, "-m", "granian", f"benchmarks.http_load:{factory}", "--factory", "--interface=asgi"]
    command += ["--host=127.0.0.1", f"--port={port}", "--no-log", "--no-ws", "--http=1"]
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | {"EMPTY_SHOP": directory})
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            process.wait()


class LoadGenerator:
    """Builds request bodies for varied visitors and items, and sends them with wrk."""

    def __init__(self, directory: Path, work_directory: Path, seconds: int) -> None:
        from reshelf import Shop

        with Shop(directory) as shop:
            events = shop.log.read_events()
        self._items = events["item"].drop_nulls().unique(maintain_order=True).to_list()
        self._visitors = events.select("user", "session").tail(len(events) // 5).sample(BODY_COUNT, seed=1).to_dicts()
        self._work_directory, self.seconds = work_directory, seconds
        (work_directory / "load.lua").write_text(WRK_SCRIPT)

    def build_rank_bodies(self, length: int, **fields: Any) -> list[Any]:
        rng = random.Random(length)
        items = self._items + [f"new {index}" for index in range(length - len(self._items))]
        return [{"items": rng.sample(items, length), **visitor, **fields} for visitor in self._visitors]

    def build_recommend_bodies(self) -> list[Any]:
        return [{"k": 10, **visitor} for visitor in self._visitors]

    def build_event_batches(self, length: int) -> list[Any]:
        rng = random.Random(length)
        return [
            [
                {"type": "view", "item": rng.choice(self._items), "session": f"s{rng.random():.4f}"}
                for _ in range(length)
            ]
            for _ in range(BODY_COUNT)
        ]

    def start_wrk(
        self, url: str, bodies: list[Any], connections: int = CONNECTION_COUNT, pause_ms: int = 0
    ) -> subprocess.Popen:
        with tempfile.NamedTemporaryFile("w", dir=self._work_directory, delete=False) as file:
            file.writelines(json.dumps(body) + "\n" for body in bodies)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{self.seconds}", "-sload.lua", url]
        command += ["--", file.name, str(pause_ms)]
        return subprocess.Popen(command, cwd=self._work_directory, stdout=subprocess.PIPE, text=True)

    def run_wrk(self, url: str, bodies: list[Any], connections: int = CONNECTION_COUNT) -> Timing:
        return read_timing(self.start_wrk(url, bodies, connections))


def read_timing(wrk: subprocess.Popen) -> Timing:
    timing = Timing(*map(float, wrk.communicate()[0].splitlines()[-1].split()))
    if timing.errors:
        print(f"  {timing.errors:,.0f} requests failed, so the next result is invalid")
    return timing


def prepare_shop(events: int, reuse: bool) -> Path:
    from reshelf import Shop
    from reshelf.events.simulator import simulate

    directory = ROOT / "build" / f"http-load-{events}"
    if not (reuse and directory.exists()):
        shutil.rmtree(directory, ignore_errors=True)
        with Shop(directory) as shop:
            simulation = simulate(events, seed=1)
            shop.import_files(simulation.events, simulation.items)
            shop.train()
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=3, help="the duration of each measurement")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--reuse", action="store_true")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk on the PATH.")
    trained_directory = prepare_shop(options.events, options.reuse)
    # Not in /tmp, where fsync may be free.
    with tempfile.TemporaryDirectory(dir=trained_directory.parent) as work_directory:
        directory = shutil.copytree(trained_directory, Path(work_directory, "shop"))
        load = LoadGenerator(directory, Path(work_directory), options.seconds)
        if sys.platform == "linux":
            measure_scaling(load, directory)
        with run_server(directory, "--workers", options.workers) as server:
            wait_until(lambda: len(server.find_log_lines("ready")) == options.workers)
            measure_throughput(load, server.url)
            measure_latency(load, server.url)
            measure_ingestion(load, server.url)
            counts = {name: server.get_metric("reshelf_rankings_total", pipeline=name) for name in ("default", "rules")}
            print(f"Rankings by pipeline: {counts}; fallbacks: {server.get_metric('reshelf_fallbacks_total')}")


def get_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure_scaling(load: LoadGenerator, directory: Path) -> None:
    print(f"Rankings of 100 items per second, {CONNECTION_COUNT} connections; wrk shares the {os.cpu_count()} cores")
    rates = []
    for count in (1, 2):
        with run_server(directory, "--workers", count) as server:
            wait_until(lambda: len(server.find_log_lines("ready")) == count, START_TIMEOUT_SECONDS)  # noqa: B023
            workers = [line["process"] for line in server.find_log_lines("ready")]
            initial_times = list(map(get_cpu_seconds, workers))
            rates.append(load.run_wrk(f"{server.url}/v1/rank", load.build_rank_bodies(100)).per_second)
            cpu_times = [get_cpu_seconds(pid) - initial for pid, initial in zip(workers, initial_times, strict=True)]
        cores = " and ".join(f"{seconds / load.seconds:.2f}" for seconds in cpu_times)
        print(f"  {f'--workers {count}':<32}{rates[-1]:8,.0f}  {rates[-1] / rates[0]:.2f}×, on {cores} cores")


def measure_throughput(load: LoadGenerator, url: str) -> None:
    print(f"Requests per second, {CONNECTION_COUNT} connections")
    with serve_app("create_echo_app") as echo_url, serve_app("create_stub_app") as stub_url:
        for length in (100, 25, 300, 1000):
            bodies = load.build_rank_bodies(length)
            echo_rate, rate = (load.run_wrk(f"{base}/v1/rank", bodies).per_second for base in (echo_url, url))
            comparison = f"{rate / echo_rate:4.0%} of the echo's {echo_rate:,.0f}"
            print(f"  {f'rank, {length} items':<32}{rate:8,.0f}  {comparison}")
            if length == 100:
                stub_rate = load.run_wrk(f"{stub_url}/v1/rank", bodies).per_second
                overhead = f"{stub_rate / echo_rate:4.0%} of the echo's; {1e6 / stub_rate:.0f} µs per request"
                print(f"  {'the same, without the ranking':<32}{stub_rate:8,.0f}  {overhead}")
    rate = load.run_wrk(f"{url}/v1/recommend", load.build_recommend_bodies()).per_second
    print(f"  {'recommend 10':<32}{rate:8,.0f}")


def measure_latency(load: LoadGenerator, url: str) -> None:
    def print_timing(name: str, timing: Timing) -> None:
        print(f"  {name:<32}{timing.median:8.2f}  p99 {timing.p99:5.2f}, {timing.p99 / idle.p99:.1f}× the idle p99")

    print("Median milliseconds, one connection")
    idle = load.run_wrk(f"{url}/v1/rank", load.build_rank_bodies(100), 1)
    print_timing("rank, 100 items", idle)
    stream = load.start_wrk(f"{url}/v1/events", load.build_event_batches(5), 1, STREAM_PAUSE_MS)
    loaded = load.run_wrk(f"{url}/v1/rank", load.build_rank_bodies(100), 1)
    print_timing(f"during {5 * read_timing(stream).per_second:,.0f} events per second", loaded)
    print_timing("recommend 10", load.run_wrk(f"{url}/v1/recommend", load.build_recommend_bodies(), 1))
    long_load = copy.copy(load)
    long_load.seconds = max(load.seconds, LOGGED_RUN_SECONDS)
    logged = long_load.run_wrk(f"{url}/v1/rank", load.build_rank_bodies(100, shown=24), 1)
    print_timing("rank, 100 items, logged", logged)


def measure_ingestion(load: LoadGenerator, url: str) -> None:
    print(f"Events synced per second, {CONNECTION_COUNT} connections")
    for length in (1, 100):
        timing = load.run_wrk(f"{url}/v1/events", load.build_event_batches(length))
        print(f"  {f'{length} per request':<32}{length * timing.per_second:8,.0f}")


if __name__ == "__main__":
    main()
