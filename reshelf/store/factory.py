"""Opening a shop's journal and archive, and verifying that both belong to the same shop."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reshelf.api.config import StoreConfig
from reshelf.errors import InputError, StoreError
from reshelf.store.blob_store import BlobStore
from reshelf.store.checkpoint import Checkpoint, list_segments
from reshelf.store.journal.base import Journal, require_format
from reshelf.store.journal.sqlite import SqliteJournal, has_sqlite_log

if TYPE_CHECKING:
    from reshelf.store.journal.redis import RedisJournal

METADATA_FILE_NAME = "shop.json"
# Format 2 adds the checkpoint and `anonymous_id`. A reader of format 1 would drop that column when it merges segments.
FORMAT = 2


class ShopMetadata(msgspec.Struct):
    format: int
    shop_id: str = msgspec.field(name="identity")


def open_store(directory: Path, config: StoreConfig) -> tuple[Journal, BlobStore, str]:
    """Return the journal, the archive and the shop id. If journal and archive are both empty, creates a new shop."""
    blob_store = _open_blob_store(directory, config)
    if config.url is None and read_shop_id(blob_store) and not has_sqlite_log(directory):
        raise StoreError(
            f"{directory} has a shop's files but no journal: restore log.sqlite, set store.url, "
            f"or run `reshelf recover {directory}`"
        )
    with _open_journal(directory, config) as journal:
        return journal, blob_store, _create_or_verify_shop(journal, blob_store)


def open_store_for_recovery(directory: Path, config: StoreConfig) -> tuple[Journal, BlobStore]:
    """Open an existing archive and its journal, which is created empty if it was lost."""
    blob_store = _open_blob_store(directory, config)
    if (shop_id := read_shop_id(blob_store)) is None:
        raise InputError(f"{blob_store} has no {METADATA_FILE_NAME}, so there is no shop to recover")
    with _open_journal(directory, config) as journal:
        with journal.acquire_lock("create"):
            if journal.get_shop_id() is None:
                journal.create(shop_id)
        _create_or_verify_shop(journal, blob_store)
        return journal, blob_store


def upgrade_format(blob_store: BlobStore) -> None:
    """Raise the format in shop.json. The caller has written a checkpoint, which is all that format 1 lacks."""
    if (metadata := _read_metadata(blob_store)) and metadata.format < FORMAT:
        blob_store.write(METADATA_FILE_NAME, msgspec.json.encode(ShopMetadata(FORMAT, metadata.shop_id)))


def create_blob_store(directory: Path, config: StoreConfig) -> BlobStore:
    location = (config.archive or "").removeprefix("file://")
    if "://" not in location:
        return BlobStore(directory / Path(location).expanduser())
    with _require_redis_extra():
        from reshelf.store.fsspec_blob_store import FsspecBlobStore
    return FsspecBlobStore(location)


def create_redis_journal(config: StoreConfig) -> "RedisJournal":
    with _require_redis_extra():
        from reshelf.store.journal.redis import RedisJournal
    return RedisJournal(config.url or "", check_persistence=config.check_persistence)


def read_shop_id(blob_store: BlobStore) -> str | None:
    return metadata.shop_id if (metadata := _read_metadata(blob_store)) else None


def _open_blob_store(directory: Path, config: StoreConfig) -> BlobStore:
    if directory.is_file():
        raise InputError(f"SHOP: expected a directory, got the file {directory}; the shop is the first argument")
    if config.url is not None and has_sqlite_log(directory):
        raise InputError(f"store.url is set, but {directory} has a SQLite journal: run `reshelf move {directory}`")
    return create_blob_store(directory, config)


@contextmanager
def _open_journal(directory: Path, config: StoreConfig) -> Iterator[Journal]:
    """Yield the journal, and close it only if the block raises."""
    journal = SqliteJournal(directory) if config.url is None else create_redis_journal(config)
    try:
        yield journal
    except BaseException:
        journal.close()
        raise


def _read_metadata(blob_store: BlobStore) -> ShopMetadata | None:
    if (content := blob_store.read(METADATA_FILE_NAME)) is None:
        return None
    try:
        metadata = msgspec.json.decode(content, type=ShopMetadata)
    except msgspec.DecodeError as error:
        raise StoreError(f"{METADATA_FILE_NAME} in {blob_store} is corrupt: {error}") from None
    require_format(metadata.format, blob_store, FORMAT)
    return metadata


def _create_or_verify_shop(journal: Journal, blob_store: BlobStore) -> str:
    """Return the shop id, after creating the shop if journal and archive are both empty."""
    # Compaction deletes the segments that the manifest does not list, so a mismatched journal would destroy the log.
    if journal.get_shop_id() is None:
        with journal.acquire_lock("create"):
            if journal.get_shop_id() is None and read_shop_id(blob_store) is None:
                new_shop_id = uuid.uuid4().hex
                if list_segments(blob_store):
                    raise StoreError(
                        f"{blob_store} has segments but no {METADATA_FILE_NAME}: restore it, or use an empty directory"
                    )
                Checkpoint().save(blob_store)
                blob_store.write(METADATA_FILE_NAME, msgspec.json.encode(ShopMetadata(FORMAT, new_shop_id)))
                journal.create(new_shop_id)
    if (shop_id := journal.get_shop_id()) is None:
        raise StoreError(
            f"{blob_store} has a shop, but the journal {journal} is empty: restore it, or run `reshelf recover SHOP`"
        )
    if (archive_shop_id := read_shop_id(blob_store)) is None:
        raise StoreError(
            f"{journal} has a shop, but {blob_store} has no {METADATA_FILE_NAME}: replicas must share one store.archive"
        )
    if archive_shop_id != shop_id:
        raise StoreError(
            f"{journal} belongs to another shop than {blob_store}: expected shop id {archive_shop_id}, got {shop_id}"
        )
    return shop_id


@contextmanager
def _require_redis_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"replicas need the package {error.name}: pip install 'reshelf[redis]'") from None
