"""Migration of a shop from SQLite to the Redis server in `store.url` and the archive in `store.archive`."""

from contextlib import closing
from pathlib import Path
from typing import cast

from reshelf.api.config import CONFIG_FILE_NAME, StoreConfig
from reshelf.errors import InputError
from reshelf.store import checkpoint, model_store, segments
from reshelf.store.blob_store import BlobStore
from reshelf.store.compaction import SNAPSHOT_DIRECTORY
from reshelf.store.event_log import EventLog
from reshelf.store.factory import METADATA_FILE_NAME, create_blob_store, create_redis_journal, read_shop_id
from reshelf.store.journal.sqlite import SqliteJournal, has_sqlite_log

ARCHIVE_DIRECTORIES = (
    checkpoint.QUARANTINE_DIRECTORY,
    segments.SEGMENT_DIRECTORY,
    model_store.MODEL_DIRECTORY,
    SNAPSHOT_DIRECTORY,
)


def migrate_to_redis(directory: Path) -> str:
    """Move the journal and the archive, and return a description of their location. Safe to repeat if interrupted."""
    config = StoreConfig.from_directory(directory)
    if config.url is None:
        raise InputError(f'store.url: expected "redis://HOST:6379" in {directory / CONFIG_FILE_NAME}, got no value')
    if not has_sqlite_log(directory):
        raise InputError(f"{directory} has no SQLite journal to move")
    blob_store = create_blob_store(directory, config)
    with closing(create_redis_journal(config)) as target, closing(EventLog(directory, StoreConfig())) as log:
        source = cast(SqliteJournal, log.journal)
        with source.acquire_lock("files"), source.acquire_lock(model_store.MODEL_DIRECTORY):
            target_shop_id, is_relocated = target.get_shop_id(), not blob_store.is_located_at(directory)
            if target_shop_id is not None and not (target_shop_id == log.shop_id and source.is_sealed()):
                raise InputError(f"store.url: expected an empty database, but {target} already has a shop")
            if read_shop_id(blob_store) not in (None, log.shop_id):
                raise InputError(f"store.archive: expected an empty location, but {blob_store} has another shop")
            if target_shop_id is None:
                # Copy most files before sealing the journal, while a running server can still append.
                copied_names = _copy_files(log.blob_store, blob_store, set()) if is_relocated else set()
                source.seal()
                log.flush_tail()
                if is_relocated:
                    _copy_files(log.blob_store, blob_store, copied_names - {checkpoint.CHECKPOINT_FILE_NAME})
                target.create(log.shop_id, source.get_status().head, *source.read_manifest())
            # Later erasures would not reach a copy that is left in `directory`.
            for name in ARCHIVE_DIRECTORIES if is_relocated else ():
                log.blob_store.remove(name)
            source.delete_files()
            if is_relocated:
                log.blob_store.remove(checkpoint.CHECKPOINT_FILE_NAME)
        return f"{target}, with its files in {blob_store}"


def _copy_files(source: BlobStore, target: BlobStore, copied_names: set[str]) -> set[str]:
    """Copy the archive's files, except `copied_names`. Return the names of all its files."""
    names = [
        METADATA_FILE_NAME,
        *(name for directory in ARCHIVE_DIRECTORIES for name in source.list_files(directory)),
        checkpoint.CHECKPOINT_FILE_NAME,
    ]
    for name in names:
        if name not in copied_names:
            source.copy_file(name, target)
    return set(names)
