"""Copies the catalog to a search index, or from one."""

from collections.abc import Callable

import msgspec

from reshelf.api.responses import Receipt
from reshelf.errors import InputError
from reshelf.search.engines.remote import RemoteEngine
from reshelf.search.searcher import Searcher


class IndexReport(msgspec.Struct):
    """The result of `index_catalog` or `read_index`.

    Attributes:
        index: The index name, or None for the embedded engine.
        items: The number of items indexed or read.
        rejected: The number of documents that are not valid items.
        first_reason: The item id and validation error of the first rejected document.
    """

    index: str | None
    items: int = 0
    rejected: int = 0
    first_reason: str | None = None


def index_catalog(searcher: Searcher, *, force: bool = False) -> IndexReport:
    """Write the catalog to the first configured index. Only `force` overwrites one that Reshelf did not create.

    Raises:
        InputError: The catalog is empty, or the index requires `force`.
        EngineError: The engine is unreachable or rejects a document.
    """
    items = searcher.get_catalog_items()
    if not items:
        raise InputError("the catalog is empty: add it with `reshelf import SHOP --items FILE`, or use --read")
    engine, index = searcher.get_engine(), None
    if isinstance(engine, RemoteEngine):
        engine.index_items(items, force=force)
        index = searcher.config.indices[0]
    return IndexReport(index, sum(not item.deleted for item in items))


def read_index(searcher: Searcher, update_items: Callable[..., Receipt]) -> IndexReport:
    """Pass the documents of the first configured index to `update_items`, skipping invalid ones.

    Raises:
        InputError: `search.url` is unset.
        EngineError: The engine is unreachable or cannot read the whole index.
    """
    if searcher.config.url is None:
        raise InputError("--read requires a search server: pass --search-url, or set search.url in reshelf.toml")
    engine, report = searcher.get_engine(), IndexReport(searcher.config.indices[0])
    assert isinstance(engine, RemoteEngine)
    for items in engine.iter_item_batches():
        receipt = update_items(items, strict=False)
        report.items += receipt.accepted
        report.rejected += len(receipt.rejected)
        if receipt.rejected and report.first_reason is None:
            report.first_reason = f"{items[receipt.rejected[0].index]['item']}: {receipt.rejected[0].reason}"
    return report
