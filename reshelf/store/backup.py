"""Consistent backups of a shop that is in use."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import tomlkit

from reshelf.api.config import CONFIG_FILE_NAME
from reshelf.core.files import fsync_path
from reshelf.errors import InputError
from reshelf.store import model_store, segments
from reshelf.store.blob_store import BlobStore
from reshelf.store.checkpoint import Checkpoint, get_file_names, split_rows
from reshelf.store.event_log import EventLog, write_tail_segments
from reshelf.store.factory import METADATA_FILE_NAME
from reshelf.store.journal import sqlite
from reshelf.store.journal.base import ManifestUpdate


def create_backup(log: EventLog, destination: Path) -> None:
    """Write the log, models and configuration to `destination` as a SQLite shop, with shop.json last."""
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(_iter_entries(destination))):
        raise InputError(f"DESTINATION: expected a new or empty directory, got {destination}")
    if destination.is_relative_to(log.directory.resolve()):
        raise InputError(f"DESTINATION: expected a directory outside the shop {log.directory}, got {destination}")
    destination.parent.mkdir(parents=True, exist_ok=True)
    parent = destination if destination.exists() else destination.parent
    with tempfile.TemporaryDirectory(".draft", f".{destination.name}.", parent) as temporary_directory:
        temporary_path = Path(temporary_directory, "shop")
        blob_store = BlobStore(temporary_path)
        _copy_log(log, blob_store, temporary_path)
        with log.journal.acquire_lock(model_store.MODEL_DIRECTORY):
            for name in log.blob_store.list_files(model_store.MODEL_DIRECTORY):
                log.blob_store.copy_file(name, blob_store)
        _copy_config(log.directory, temporary_path)
        if parent == destination:  # It may be a mount point, which a rename cannot replace.
            for path in sorted(temporary_path.iterdir(), key=lambda path: path.name == METADATA_FILE_NAME):
                path.replace(destination / path.name)
        else:
            shutil.copymode(log.directory, temporary_path)
            temporary_path.replace(destination)
    fsync_path(parent)


def _iter_entries(directory: Path) -> Iterator[Path]:
    return (path for path in directory.iterdir() if path.name != "lost+found")  # A new ext4 volume has it.


def _copy_log(log: EventLog, blob_store: BlobStore, directory: Path) -> None:
    with log.lock_manifest() as manifest:  # Appends continue; compaction, imports and erasures wait.
        manifest_rows, tail_rows = split_rows(log.journal.read_since(0))
        for name in get_file_names(manifest_rows):
            log.blob_store.copy_file(f"{segments.SEGMENT_DIRECTORY}/{name}", blob_store)
    log.blob_store.copy_file(METADATA_FILE_NAME, blob_store)
    rows = manifest_rows + write_tail_segments(segments.SegmentStore(blob_store), tail_rows)
    head = max((row.offset for row in rows), default=0)
    with closing(sqlite.SqliteJournal(directory)) as journal:
        journal.create(log.shop_id)
        journal.commit(ManifestUpdate(put=rows, min_head=head, min_manifest_version=manifest.version))
        Checkpoint.from_journal(journal).save(blob_store)
    # If the backup is copied over a crashed shop, this keeps SQLite from applying that shop's write-ahead log.
    blob_store.write(f"{sqlite.SQLITE_FILE_NAME}-wal", b"")


def _copy_config(directory: Path, temporary_path: Path) -> None:
    """Omit `store.url` and `store.archive`: with them, opening the backup would open the live shop."""
    if (path := directory / CONFIG_FILE_NAME).exists():
        document = tomlkit.parse(path.read_text("utf-8-sig"))
        for key in ("url", "archive"):
            document.get("store", {}).pop(key, None)
        BlobStore(temporary_path).write(CONFIG_FILE_NAME, tomlkit.dumps(document).encode())
        shutil.copymode(path, temporary_path / CONFIG_FILE_NAME)  # `search.url` can hold a password.
