"""The archive's copy of the manifest, which detects a journal that was restored from an older copy.

It is updated under the lock `files`, after each commit and before any segment is deleted. The journal may therefore be
ahead of the checkpoint after a crash, but is behind it only after data loss.
"""

import logging
from collections.abc import Iterable

import msgspec

from reshelf.errors import StoreError
from reshelf.store import segments
from reshelf.store.blob_store import BlobStore
from reshelf.store.journal.base import Journal, JournalRow, StaleJournalError
from reshelf.store.records import FILE_KINDS, REMOVAL_KINDS, Record

CHECKPOINT_FILE_NAME = "checkpoint"  # MessagePack, versioned by `format` in shop.json.
QUARANTINE_DIRECTORY = "quarantine"

logger = logging.getLogger("reshelf")


class Checkpoint(msgspec.Struct):
    manifest_version: int = msgspec.field(default=0, name="edition")
    compacted_offset: int = 0  # The tail's rows up to this offset are in segments, or were erased.
    rows: list[JournalRow] = []  # of the manifest
    snapshots: list[str] = []  # The names of the snapshots that are valid for this log.

    @classmethod
    def from_journal(cls, journal: Journal) -> "Checkpoint":
        """Copy the journal's manifest. The caller holds the lock `files`."""
        status = journal.get_status()
        manifest_rows, tail_rows = split_rows(journal.read_since(0))
        return cls(status.manifest_version, tail_rows[0].offset - 1 if tail_rows else status.head, manifest_rows)

    def save(self, blob_store: BlobStore) -> None:
        blob_store.write(CHECKPOINT_FILE_NAME, msgspec.msgpack.encode(self))


def read_checkpoint(blob_store: BlobStore) -> Checkpoint | None:
    content = blob_store.read(CHECKPOINT_FILE_NAME)
    try:
        return None if content is None else msgspec.msgpack.decode(content, type=Checkpoint)
    except msgspec.DecodeError as error:
        raise StoreError(
            f"{CHECKPOINT_FILE_NAME} in {blob_store} is corrupt ({error}): delete it, and it is rebuilt"
        ) from None


def split_rows(rows: Iterable[JournalRow]) -> tuple[list[JournalRow], list[JournalRow]]:
    """Return the manifest's rows and the tail's rows, each sorted by offset."""
    manifest_rows: list[JournalRow] = []
    tail_rows: list[JournalRow] = []
    for row in sorted(rows):
        (manifest_rows if row.kind in FILE_KINDS + REMOVAL_KINDS else tail_rows).append(row)
    return manifest_rows, tail_rows


def get_file_names(rows: Iterable[JournalRow]) -> set[str]:
    return {Record.from_row(row).body.name for row in rows if row.kind in FILE_KINDS}


def verify_journal(journal: Journal, blob_store: BlobStore, checkpoint: Checkpoint) -> None:
    """Raise `StaleJournalError` if the journal is behind the checkpoint, and `StoreError` if their histories differ.

    No lock is needed if `checkpoint` was read before the call, because the journal only advances.
    """
    (manifest_version, rows), head = journal.read_manifest(), journal.get_status().head
    if manifest_version < checkpoint.manifest_version or head < checkpoint.compacted_offset:
        raise StaleJournalError(
            f"{journal} (manifest version {manifest_version}, offset {head}) is behind its archive {blob_store} "
            f"(manifest version {checkpoint.manifest_version}, offset {checkpoint.compacted_offset}): "
            "run `reshelf recover SHOP`"
        )
    if not (new_rows := set(rows) - set(checkpoint.rows)):
        return
    missing_names = get_file_names(new_rows) - set(blob_store.list_names(segments.SEGMENT_DIRECTORY))
    is_diverged = manifest_version == checkpoint.manifest_version
    # A concurrent merge also deletes segments, but it changes the manifest version first.
    if is_diverged or (missing_names and journal.get_status().manifest_version == manifest_version):
        raise StoreError(
            f"{blob_store} lacks segments or erasures that {journal} lists: restore the matching archive or, "
            "to continue from this archive, delete the journal and run `reshelf recover SHOP`"
        )


def verify_without_checkpoint(journal: Journal, blob_store: BlobStore, checkpoint: Checkpoint) -> list[str]:
    """Raise `StaleJournalError` unless the segments agree with `checkpoint`, which was just copied from the journal.

    Returns the names of unlisted imports. They store no offsets, so they may be uncommitted or newer than the journal.
    """
    listed_names, stored_names = get_file_names(checkpoint.rows), list_segments(blob_store)
    head, reader = journal.get_status().head, segments.SegmentStore(blob_store)
    last_offsets = {name: max(reader.read_offsets(name), default=0) for name in sorted(stored_names - listed_names)}
    if missing_names := listed_names - stored_names:
        problem = f"it lists {len(missing_names)} missing segments, such as {min(missing_names)}"
    elif newer_names := [name for name, offset in last_offsets.items() if offset > head]:
        problem = f"it does not list {len(newer_names)} newer segments, such as {newer_names[0]}"
    else:  # An interrupted compaction or merge leaves only rows that the journal has.
        return [name for name, offset in last_offsets.items() if not offset]
    raise StaleJournalError(f"{journal} is behind its archive {blob_store}: {problem}: run `reshelf recover SHOP`")


def quarantine_imports(blob_store: BlobStore, names: Iterable[str]) -> None:
    """Move unlisted imports out of the directory in which compaction would delete them."""
    for name in names:
        source, target = f"{segments.SEGMENT_DIRECTORY}/{name}", f"{QUARANTINE_DIRECTORY}/{name}"
        blob_store.write(target, blob_store.map_file(source))
        blob_store.remove(source)
        logger.warning(
            "%s in %s is from an import that was interrupted or is newer than the journal: repeat the import. "
            "The next erasure or expiry deletes the file",
            target,
            blob_store,
        )


def list_segments(blob_store: BlobStore) -> set[str]:
    return {name for name in blob_store.list_names(segments.SEGMENT_DIRECTORY) if name.endswith(".parquet")}
