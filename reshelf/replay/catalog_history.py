"""The catalog's history: the time at which each logged update takes effect in a replay."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from reshelf.events.item_updates import MergedCatalog, get_effective_time, get_values, select_values
from reshelf.events.schema import Item
from reshelf.store.event_log import Record

UNAVAILABLE_VALUES = {"in_stock": False, "deleted": True}


class CatalogChange(NamedTuple):
    time: int
    encoded_item: bytes  # MessagePack, because a large catalog as objects would take several times the memory

    @classmethod
    def from_item(cls, time: int, item: Item) -> "CatalogChange":
        return cls(time, msgspec.msgpack.encode(item))

    @property
    def item(self) -> Item:
        return msgspec.msgpack.decode(self.encoded_item, type=Item)


def build_catalog_history(records: Iterable[Record]) -> list[CatalogChange]:
    """Return the resolved updates, each with its effective time.

    An initial value in UNAVAILABLE_VALUES takes effect only when it was recorded, because earlier visitors could still
    purchase the item.
    """
    changes, catalog = [], MergedCatalog()
    for record in records:
        for update in catalog.add_updates(record.body, record.recorded):
            unavailable_keys = {name for name, value in UNAVAILABLE_VALUES.items() if getattr(update, name) is value}
            if update.time is not None or not unavailable_keys:
                changes.append(CatalogChange.from_item(get_effective_time(update), update))
                continue
            if other_keys := get_values(update).keys() - unavailable_keys:
                changes.append(CatalogChange.from_item(0, select_values(update, other_keys)))
            changes.append(CatalogChange.from_item(record.recorded, select_values(update, unavailable_keys)))
    return changes
