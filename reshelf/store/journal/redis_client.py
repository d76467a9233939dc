"""Connections to Redis or Valkey: no retries, a short timeout for requests, and no credentials in any message."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from reshelf.core.forking import bind_to_process, mark_closed
from reshelf.errors import InputError, StoreError, UnreachableError

PASSWORD_VARIABLE = "RESHELF_REDIS_PASSWORD"

SHORT_TIMEOUT_SECONDS, LONG_TIMEOUT_SECONDS = 0.5, 10
# After a faster failure, such as a refused connection, each request tries again. A slower one starts the probe thread.
SLOW_FAILURE_SECONDS = 0.02
PROBE_INTERVAL_SECONDS = 0.05
PERSISTENCE_CHECK_INTERVAL_SECONDS = 1

# Without these, an acknowledged event can be lost.
REQUIRED_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}

logger = logging.getLogger("reshelf")


class RedisClient:
    def __init__(self, url: str, *, check_persistence: bool) -> None:
        bind_to_process(self)
        options = _parse_options(url)
        address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self.name = f"Redis at {address}/{options.get('db', 0)}"
        self.short_timeout_client = _create_client(options, SHORT_TIMEOUT_SECONDS)
        self.long_timeout_client = _create_client(options, LONG_TIMEOUT_SECONDS)
        self._next_check_time = 0.0 if check_persistence else float("inf")
        self._last_error: str | None = None
        self._is_probing, self._closed = False, threading.Event()

    def close(self) -> None:
        self._closed.set()
        for client in (self.short_timeout_client, self.long_timeout_client):
            client.connection_pool.disconnect()
        mark_closed(self)

    @contextmanager
    def translate_errors(self, *, fail_fast: bool = False) -> Iterator[None]:
        """Raise Redis errors as `UnreachableError`.

        A circuit breaker: after a slow connection failure, `fail_fast` calls raise immediately until a probe succeeds.
        """
        if fail_fast and self._is_probing:
            raise UnreachableError(self._last_error or f"{self.name} is unreachable")
        start = time.monotonic()
        try:
            yield
        except redis.RedisError as error:
            message = f"cannot use {self.name}: {error}"
            if self._last_error is None and fail_fast:  # Ranking suppresses the error, so it is logged here.
                logger.warning("%s", message)
            self._last_error = message
            is_unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError)
            if is_unreachable and time.monotonic() - start > SLOW_FAILURE_SECONDS and not self._is_probing:
                self._is_probing = True
                threading.Thread(target=self._probe_server, name="reshelf-probe", daemon=True).start()
            raise UnreachableError(message) from None
        if self._last_error is not None:
            self._last_error = None
            logger.info("%s is reachable again", self.name)

    def check_persistence(self) -> None:
        """Verify `REQUIRED_SETTINGS` periodically: a server can be restarted or reconfigured while a replica runs."""
        if time.monotonic() < self._next_check_time:
            return
        try:
            settings: Any = self.long_timeout_client.config_get(*REQUIRED_SETTINGS)
        except redis.ResponseError:
            settings = {}
        if not settings:
            required = ", ".join(f"`{name} {value}`" for name, value in REQUIRED_SETTINGS.items())
            raise StoreError(
                f"{self.name} denies CONFIG GET: ensure {required}, then set store.check_persistence = false"
            )
        unmet = [f"`{name} {value}`" for name, value in REQUIRED_SETTINGS.items() if settings.get(name) != value]
        if unmet:
            raise StoreError(f"{self.name} could lose acknowledged events: it needs {', '.join(unmet)}")
        self._next_check_time = time.monotonic() + PERSISTENCE_CHECK_INTERVAL_SECONDS

    def _probe_server(self) -> None:
        while self._is_probing and not self._closed.is_set():
            with suppress(redis.RedisError, OSError, ValueError):
                self._is_probing = not self.short_timeout_client.ping()
            self._closed.wait(PROBE_INTERVAL_SECONDS)


def _parse_options(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        # With an unescaped / ? or # in it, a part of the password would be parsed as the host.
        if "@" in parts.path + parts.query + parts.fragment or (parts.hostname and parts.path.strip("/0123456789")):
            raise ValueError
        options = dict(parse_url(url.replace("valkey", "redis", 1) if url.startswith("valkey") else url))
        redis.ConnectionPool(**options).make_connection()  # Opens no socket, but rejects unknown options.
    except (ValueError, TypeError, redis.RedisError):
        raise InputError(
            "store.url: expected redis://[USER:PASSWORD@]HOST[:PORT][/DB], with the password percent-encoded"
        ) from None
    return {"password": os.environ.get(PASSWORD_VARIABLE) or None} | options


def _create_client(options: dict[str, Any], timeout_seconds: float) -> redis.Redis:
    # A write that is retried after a lost response would be stored twice.
    options = options | {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    options |= {"socket_timeout": timeout_seconds, "socket_connect_timeout": timeout_seconds}
    return redis.Redis(connection_pool=redis.ConnectionPool(**options))
