"""A real Valkey or Redis server on 127.0.0.1, with the persistence settings that replicas require."""

import os
import shutil
import subprocess
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.integration.requirements import skip_or_fail
from tests.integration.servers import find_free_port, wait_until

PASSWORD = "s3cret-pw"


def find_server_executable():
    path = os.environ.get("RESHELF_TEST_REDIS_SERVER") or shutil.which("valkey-server") or shutil.which("redis-server")
    if not path:
        skip_or_fail("needs a server: set RESHELF_TEST_REDIS_SERVER to the output of .ci/install-redis")
    return path


class RedisProcess:
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=Retry(NoBackoff(), 0))
        directory.mkdir()
        self.start()

    def start(self):
        settings = {"bind": "127.0.0.1", "port": self.port, "dir": self.directory, "requirepass": PASSWORD}
        # Uncompressed, so that tests can search its files for bytes.
        settings |= {"appendonly": "yes", "appendfsync": "always", "rdbcompression": "no"}
        arguments = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
        self.process = subprocess.Popen([find_server_executable(), *arguments], stdout=subprocess.DEVNULL)

        def is_ready():
            assert self.process.poll() is None
            with suppress(redis.ConnectionError):
                return self.client.ping()

        wait_until(is_ready)

    def close(self):
        """Kill the server with SIGKILL."""
        self.process.kill()
        self.process.wait()
        self.client.close()
