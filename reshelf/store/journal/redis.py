"""The journal that replicas share: the tail is a Redis Stream, and `journal.lua` has its atomic operations."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import chain
from typing import Any

import msgspec
import redis

from reshelf.errors import BusyError, StoreError, UnreachableError
from reshelf.events.schema import get_current_micros
from reshelf.store.journal.base import (
    FORMAT,
    AppendConflict,
    Journal,
    JournalRow,
    JournalStatus,
    ManifestUpdate,
    StaleJournalError,
    require_format,
)
from reshelf.store.journal.redis_client import RedisClient

KEYS = ("reshelf:shop", "reshelf:tail", "reshelf:manifest", "reshelf:ids", "reshelf:runs")

# A lock expires this long after its holder last renewed it.
LEASE_SECONDS = 15
REWRITE_TIMEOUT_SECONDS = 120

logger = logging.getLogger("reshelf")


class RedisJournal(Journal):
    def __init__(self, url: str, *, check_persistence: bool = True) -> None:
        self._client = RedisClient(url, check_persistence=check_persistence)
        source = files(__package__).joinpath("journal.lua").read_text()
        self._script = self._client.long_timeout_client.register_script(source)
        self._shop_id = ""
        self._seen = (0, b"")  # the highest head seen, and the `run_id` of the server that first reported it
        self._lock_tokens = threading.local()  # The tokens of the locks that each thread holds, by lock name.

    def __str__(self) -> str:
        return self._client.name

    def get_shop_id(self) -> str | None:
        with self._client.translate_errors():
            fields: Any = self._client.long_timeout_client.hmget(KEYS[0], ["identity", "format"])
            self._client.check_persistence()
        if fields[0] is None:
            return None
        require_format(int(fields[1]), self)
        self._shop_id = fields[0].decode()
        return self._shop_id

    def create(
        self, shop_id: str, head: int = 0, manifest_version: int = 0, manifest: Sequence[JournalRow] = ()
    ) -> None:
        """Create the journal. With `head`, `manifest_version` and `manifest`, it continues another journal."""
        self._shop_id = shop_id
        rows = chain.from_iterable((row.offset, _encode_content(*row[1:])) for row in manifest)
        self._run_operation("create", head, FORMAT, manifest_version, *rows)

    def get_status(self, *, fail_fast: bool = False) -> JournalStatus:
        (head, version, tail_bytes), tail_rows, first_entries = self._run_operation("get_status", fail_fast=fail_fast)
        tail_since = _decode_tail_row(*first_entries[0]).recorded if first_entries else 0
        return JournalStatus(int(head), int(version), tail_rows, int(tail_bytes), tail_since)

    def read_since(self, after: int, *, fail_fast: bool = False) -> list[JournalRow]:
        manifest, tail = self._run_operation("read_from", after + 1, fail_fast=fail_fast) or ((), ())
        return [*map(_decode_manifest_row, manifest), *(_decode_tail_row(*entry) for entry in tail)]

    def read_manifest(self) -> tuple[int, list[JournalRow]]:
        manifest_version, rows = self._run_operation("read_manifest")
        return int(manifest_version), list(map(_decode_manifest_row, rows))

    def append(
        self, kind: str, body: bytes, ids: Sequence[str] = (), manifest_version: int | None = None
    ) -> AppendConflict | None:
        with self._client.translate_errors(fail_fast=True):
            self._client.check_persistence()
            content = _encode_content(kind, get_current_micros(), body)
            known_ids = self._run_operation(
                "append", content, "" if manifest_version is None else manifest_version, *ids
            )
        return None if known_ids is None else AppendConflict({id_.decode() for id_ in known_ids})

    def mark_verified(self) -> None:
        self._run_operation("mark_verified")

    def commit(self, update: ManifestUpdate) -> None:
        actions = [
            *(("drop", offset, b"") for offset in update.drop),
            *(("put", row.offset, _encode_content(*row[1:])) for row in update.put),
            *(("add", 0, _encode_content(kind, get_current_micros(), body)) for kind, body in update.add),
        ]
        with self._client.translate_errors():
            self._client.check_persistence()
            limits = update.trim, update.min_head, update.min_manifest_version
            self._run_operation("commit", self._lock_tokens.files, *limits, *chain.from_iterable(actions))

    @contextmanager
    def acquire_lock(self, name: str, *, wait: bool = True) -> Iterator[None]:
        token, released = uuid.uuid4().hex, threading.Event()

        def swap_lock(expected_token: str, new_token: str) -> bool:
            return bool(self._run_operation("swap_lock", expected_token, new_token, LEASE_SECONDS * 1_000, lock=name))

        def renew_lease() -> None:
            while not released.wait(LEASE_SECONDS / 5):
                with suppress(StoreError):
                    swap_lock(token, token)

        while not swap_lock("", token):
            if not wait:
                raise BusyError(f"the lock {name!r} on {self} is held by another thread or process")
            time.sleep(0.02)
        setattr(self._lock_tokens, name, token)
        renewer = threading.Thread(target=renew_lease, name="reshelf-lease", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            released.set()
            renewer.join()
            swap_lock(token, "")

    def confirm_lock(self) -> None:
        token = self._lock_tokens.files
        if not self._run_operation("swap_lock", token, token, LEASE_SECONDS * 1_000):
            raise UnreachableError(f"lost the lock 'files' on {self}: its {LEASE_SECONDS} s lease expired")

    def purge_deleted_rows(self) -> None:
        client = self._client.long_timeout_client
        with self._client.translate_errors():
            try:
                self._rewrite_files(client.bgrewriteaof, "aof_last_bgrewrite_status")
                if client.config_get("save").get("save"):
                    self._rewrite_files(lambda: client.bgsave(schedule=False), "rdb_last_bgsave_status")
            except redis.ResponseError as error:
                logger.warning("%s keeps removed events in its own files until it rewrites them: %s", self, error)

    def close(self) -> None:
        self._client.close()

    def _run_operation(self, name: str, *arguments: Any, lock: str = "files", fail_fast: bool = False) -> Any:
        with self._client.translate_errors(fail_fast=fail_fast):
            client = self._client.short_timeout_client if fail_fast else self._client.long_timeout_client
            keys, seen = [*KEYS, f"reshelf:lock:{lock}"], self._seen
            is_stale, head, run_id, result = self._script(keys, [name, self._shop_id, *seen, *arguments], client)
        if is_stale:
            self._seen = seen[0], b"stale"  # Other processes may reuse the lost offsets, so the error must persist.
            raise StaleJournalError(
                f"{self} has lost records up to offset {seen[0]} that this process has seen: run `reshelf recover SHOP`"
            )
        if head > self._seen[0]:
            self._seen = head, run_id
        return result

    def _rewrite_files(self, start: Callable[[], object], status_field: str) -> None:
        self._wait_for_rewrites()
        try:
            start()
        except redis.ResponseError as error:
            if "in progress" not in str(error):  # A rewrite that started after the wait is sufficient.
                raise
        if self._wait_for_rewrites()[status_field] != "ok":
            raise StoreError(f"{self} failed to rewrite its files, which still contain the removed events")

    def _wait_for_rewrites(self) -> dict[str, Any]:
        deadline = time.monotonic() + REWRITE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            info: Any = self._client.long_timeout_client.info("persistence")
            if not info["aof_rewrite_in_progress"] + info["aof_rewrite_scheduled"] + info["rdb_bgsave_in_progress"]:
                return info
            time.sleep(0.02)
        raise StoreError(
            f"{self} is still rewriting its files after {REWRITE_TIMEOUT_SECONDS} s: they contain removed events"
        )


def _encode_content(kind: str, recorded: int, body: bytes) -> bytes:
    return msgspec.msgpack.encode((kind, recorded, body))


def _decode_manifest_row(member: bytes) -> JournalRow:
    offset, _, content = member.partition(b":")
    return JournalRow(int(offset), *msgspec.msgpack.decode(content))


def _decode_tail_row(entry_id: bytes, fields: list[bytes]) -> JournalRow:
    return JournalRow(int(entry_id.partition(b"-")[0]), *msgspec.msgpack.decode(fields[1]))
