"""Snapshots of the online state, so that a restart replays only the end of the log.

A snapshot always equals a replay of the log up to its offset, so any of them may be deleted. It is a ZIP file with a
member for each array, id map and plain value, found by traversing the state's attributes.
"""

import hashlib
import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from reshelf.core.id_map import IdMap
from reshelf.core.ragged_array import as_bytes
from reshelf.errors import StoreError
from reshelf.state.online_state import OnlineState
from reshelf.store.compaction import SNAPSHOT_DIRECTORY, SNAPSHOT_GROWTH_RATIO, SNAPSHOT_MIN_GROWTH
from reshelf.store.event_log import EventLog

FORMAT_VERSION = 1

# Serialization is chunked, so that request threads can acquire the GIL between chunks.
CHUNK_BYTES = 2**20
ID_BATCH_SIZE = 20_000

logger = logging.getLogger("reshelf")


class Snapshot(NamedTuple):
    offset: int
    weight: int  # the total weight of the log's segments when it was written
    layout: str  # a digest of the shop id and of the code that wrote it

    @property
    def name(self) -> str:
        return f"{SNAPSHOT_DIRECTORY}/{self.offset}-{self.weight}-{self.layout}.zip"

    def is_stale(self, weight: int) -> bool:
        return weight - self.weight >= max(SNAPSHOT_MIN_GROWTH, SNAPSHOT_GROWTH_RATIO * weight)


class _IdListView(NamedTuple):
    """The first `length` ids of an `IdMap`, without a copy: its list is append-only."""

    ids: list[str]
    length: int


Buffers = dict[str, np.ndarray]
StateCopy = dict[str, np.ndarray | _IdListView | bytes]


def find_usable_snapshots(log: EventLog) -> list[Snapshot]:
    """Return the snapshots that this code wrote since the log's last removal, newest first."""
    # A snapshot that the checkpoint does not list may be from a history that a restore has discarded.
    listed_names = checkpoint.snapshots if (checkpoint := log.verify_journal()) else []
    listed = [snapshot for snapshot in _list_snapshots(log) if snapshot.name in listed_names]
    layout = _compute_layout_digest(log)
    first, last = log.get_manifest().last_removal_offset, log.journal.get_status().head
    usable = (snapshot for snapshot in listed if snapshot.layout == layout and first <= snapshot.offset <= last)
    return sorted(usable, reverse=True)


def is_snapshot_due(log: EventLog) -> bool:
    """Return whether the log has grown enough since the newest usable snapshot to need another."""
    return next(iter(find_usable_snapshots(log)), Snapshot(0, 0, "")).is_stale(log.get_manifest().weight)


def load_snapshot(log: EventLog) -> OnlineState | None:
    """Return the state in the newest usable snapshot, or None. Corrupt snapshots are deleted."""
    for snapshot in find_usable_snapshots(log):
        try:
            with log.blob_store.open(snapshot.name) as file, zipfile.ZipFile(file) as archive:
                return _restore_fields(OnlineState(), "state", partial(_read_member, archive))
        except FileNotFoundError:  # A newer snapshot may have replaced it.
            return load_snapshot(log) if snapshot not in find_usable_snapshots(log) else None
        except Exception as error:  # Corruption raises many exception types, and the log has all the data.
            logger.warning("cannot read %s (%r); rebuilding the state from the log", snapshot.name, error)
            _delete_snapshot(log, snapshot)
    return None


def allocate_buffers(state: OnlineState) -> Buffers:
    """Preallocate memory for `copy_state`. Page faults take far longer than the copy, and this needs no lock."""
    arrays = ((path, value) for path, value in iter_leaves(state, "state") if isinstance(value, np.ndarray))
    return {path: np.ones(array.nbytes, np.uint8) for path, array in arrays}


def copy_state(state: OnlineState, buffers: Buffers | None) -> StateCopy:
    """Return the state's leaves by path. If `buffers` is None, arrays are shared and the state must not change."""
    state_copy: StateCopy = {}
    for path, value in iter_leaves(state, "state"):
        if isinstance(value, IdMap):
            state_copy[path] = _IdListView(value.ids, len(value))
        elif not isinstance(value, np.ndarray):
            state_copy[path] = msgspec.msgpack.encode(value)
        elif buffers is None:
            state_copy[path] = value
        else:
            has_buffer = path in buffers and len(buffers[path]) == value.nbytes
            copy = buffers[path] if has_buffer else np.empty(value.nbytes, np.uint8)
            copy[:] = as_bytes(value)
            state_copy[path] = copy.view(value.dtype).reshape(value.shape)
    return state_copy


def save_snapshot(log: EventLog, offset: int, state_copy: StateCopy, *, wait: bool) -> None:
    """Write the snapshot and delete the older ones, unless events have been removed since `offset`."""
    with log.lock_manifest(wait=wait) as manifest:
        if not manifest.last_removal_offset <= offset <= log.journal.get_status().head:
            return
        if offset > (checkpoint := log.update_checkpoint()).compacted_offset:
            log.flush_tail()  # The checkpoint then covers `offset`, so a journal that loses those records is detected.
            manifest = log.get_manifest()
        snapshot = Snapshot(offset, manifest.weight, _compute_layout_digest(log))
        with log.blob_store.open_writer(snapshot.name) as file, zipfile.ZipFile(file, "w") as archive:
            for path, value in state_copy.items():
                with archive.open(path, "w", force_zip64=True) as member:
                    _write_member(member, value)
        # During an upgrade, two versions of Reshelf each keep their own.
        other_layouts = (other for other in _list_snapshots(log) if other.layout != snapshot.layout)
        fresh_names = {other.name for other in other_layouts if not other.is_stale(manifest.weight)}
        retained_names = {snapshot.name, *fresh_names.intersection(checkpoint.snapshots)}
        log.update_checkpoint(sorted(retained_names))
        stored_names = {f"{SNAPSHOT_DIRECTORY}/{name}" for name in log.blob_store.list_names(SNAPSHOT_DIRECTORY)}
        for name in stored_names - retained_names:
            log.blob_store.remove(name)


def _list_snapshots(log: EventLog) -> list[Snapshot]:
    matches = (re.fullmatch(r"(\d+)-(\d+)-(\w+)\.zip", name) for name in log.blob_store.list_names(SNAPSHOT_DIRECTORY))
    return [Snapshot(int(match[1]), int(match[2]), match[3]) for match in matches if match]


def _delete_snapshot(log: EventLog, snapshot: Snapshot) -> None:
    try:
        log.blob_store.remove(snapshot.name)
    except StoreError as error:
        logger.warning("%s", error)


def _compute_layout_digest(log: EventLog) -> str:
    return hashlib.sha256(_compute_code_digest() + log.shop_id.encode()).hexdigest()[:16]


@cache
def _compute_code_digest() -> bytes:
    """Hash the arrays' dtypes and the source code that fills them, so that no version needs a manual increment."""
    shapes = [
        (path, value.dtype.descr, value.shape[1:]) if isinstance(value, np.ndarray) else path
        for path, value in iter_leaves(OnlineState(), "state")
    ]
    package_directory = Path(__file__).parents[1]
    paths = (path for name in ("core", "events", "state") for path in sorted((package_directory / name).glob("*.py")))
    sources = [path.read_bytes() for path in paths]
    return hashlib.sha256(repr((FORMAT_VERSION, shapes)).encode() + b"".join(sources)).digest()


def _get_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a named tuple or object, or None if `value` is a leaf."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    return vars(value) if hasattr(value, "__dict__") and not isinstance(value, IdMap) else None


def iter_leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each array, id map and plain value under `value`."""
    if (fields := _get_fields(value)) is None:
        yield path, value
    else:
        for name, field in fields.items():
            yield from iter_leaves(field, f"{path}/{name}")


def _restore_fields(template: Any, path: str, read_leaf: Callable[[str, Any], Any]) -> Any:
    """Return `template` with each leaf replaced by `read_leaf(path, leaf)`."""
    if (fields := _get_fields(template)) is None:
        return read_leaf(path, template)
    fields = {name: _restore_fields(field, f"{path}/{name}", read_leaf) for name, field in fields.items()}
    if isinstance(template, tuple):
        return type(template)(**fields)
    vars(template).update(fields)
    return template


def _write_member(member: IO[bytes], value: np.ndarray | _IdListView | bytes) -> None:
    if isinstance(value, bytes):
        member.write(value)
    elif isinstance(value, _IdListView):
        for start in range(0, value.length, ID_BATCH_SIZE):
            member.write(msgspec.json.encode(value.ids[start : min(start + ID_BATCH_SIZE, value.length)]) + b"\n")
    else:
        member.write(msgspec.json.encode(value.shape) + b"\n")
        # Spare capacity is zeros. It is omitted, and so takes no resident memory after loading either.
        chunks = _split_chunks(value)
        while chunks and not chunks[-1].any():
            chunks.pop()
        for chunk in chunks:
            member.write(chunk.data)


def _read_member(archive: zipfile.ZipFile, path: str, template: Any) -> Any:
    with archive.open(path) as member:  # The CRC is verified on reaching the end.
        if isinstance(template, IdMap):
            reserved_count, template.ids = len(template), []
            for ids in map(msgspec.json.decode, member.read().splitlines()):
                skipped_count = max(reserved_count - len(template), 0)
                template.index_by_id.update(zip(ids[skipped_count:], count(len(template) + skipped_count)))
                template.ids += ids
            return template
        if not isinstance(template, np.ndarray):
            value = msgspec.msgpack.decode(member.read())
            return type(template)(value) if isinstance(template, tuple | set) else value
        # The dtype comes from `template`: .npy files lose `align`, which would make Numba recompile every kernel.
        array = np.zeros(msgspec.json.decode(member.readline()), template.dtype)
        for chunk in _split_chunks(array):
            if content := member.read(len(chunk)):
                chunk[:] = np.frombuffer(content, np.uint8)
        if member.read(1):
            raise ValueError(f"{path}: expected at most {array.nbytes} bytes for shape {array.shape}, got more")
        return array


def _split_chunks(array: np.ndarray) -> list[np.ndarray]:
    flat = as_bytes(array)
    return [flat[start : start + CHUNK_BYTES] for start in range(0, len(flat), CHUNK_BYTES)]
