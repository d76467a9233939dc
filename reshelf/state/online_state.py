"""The online state: the materialized view of the log, from which all features are computed."""

from collections.abc import Callable, Sequence
from itertools import filterfalse

import numpy as np
import polars as pl

from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Records
from reshelf.events.item_updates import get_effective_time
from reshelf.events.schema import Item
from reshelf.state.catalog import CATEGORY, PRICE_LEVEL, Catalog
from reshelf.state.counters import INTERACTIONS, Counters
from reshelf.state.erased_ids import mask_erased_ids
from reshelf.state.id_maps import IdMaps
from reshelf.state.price_history import fill_missing_prices
from reshelf.state.prices import apply_catalog_prices
from reshelf.state.served_lists import ServedListCache
from reshelf.state.session_index import SessionIndex
from reshelf.state.updates import apply_events
from reshelf.store.event_log import EventLog
from reshelf.store.records import REMOVAL_KINDS, Removal

# A kernel holds the GIL, so a long replay is split into short calls.
EVENT_BATCH_SIZE = 5_000


class OnlineState:
    """The catalog, counters and sessions as of one offset in the log. It changes only by applying log records.

    Attributes:
        offset: The offset of the last record applied.
        is_outdated: Whether it needs a rebuild: it counts events that the log has removed, or has skipped an import.
        items_by_category: The item indices of each category term, in the order in which they joined the category.
    """

    def __init__(self, id_maps: IdMaps | None = None) -> None:
        self.offset = 0
        self.is_outdated = False
        self.id_maps = id_maps or IdMaps.create_empty()
        self.catalog = Catalog()
        self.counters = Counters.create_empty()
        self.session_index = SessionIndex.create_empty()
        self.served_lists = ServedListCache()
        self.items_by_category: dict[int, list[int]] = {}
        self._reserve_capacity()

    def apply_log(
        self,
        log: EventLog,
        *,
        fail_fast: bool = False,
        is_cancelled: Callable[[], bool] | None = None,
        max_import_events: int | None = None,
    ) -> list[str]:
        """Apply the records after `offset`, and return the pipelines whose model changed in them.

        `is_cancelled` is polled after each record. An import of over `max_import_events` events is skipped.
        """
        retrained_pipelines, was_empty = [], self.offset == 0
        for record in log.read_since(self.offset, max_import_events, fail_fast=fail_fast):
            if record.kind == "events":
                # `unseen` events change no counter, and they are most of a served search's events.
                events = self.id_maps.encode_events([event for event in record.body if event.type != "unseen"])
                self.apply_events(events[np.lexsort((events["type"], events["time"]))] if len(events) > 1 else events)
                self.served_lists.apply_events(record.body)
            elif record.kind == "segment":
                frame = record.body.filter(pl.col("type") != "unseen")
                events = self.id_maps.encode_frame(frame.sort("offset", "time", "type", maintain_order=True))
                for start in range(0, len(events), EVENT_BATCH_SIZE):
                    self.apply_events(events[start : start + EVENT_BATCH_SIZE])
                self.served_lists.apply_frame(record.body)
            elif record.kind == "items":
                self.apply_item_updates(record.body, record.recorded)
            elif record.kind == "model":
                retrained_pipelines.append(record.body)
            elif record.kind == "skipped":
                self.is_outdated = True
            elif record.kind in REMOVAL_KINDS and record.body.events and not was_empty:
                self._mask_erased_ids(record.body, log.shop_id)
            self.offset = record.offset
            if is_cancelled and is_cancelled():
                break
        return retrained_pipelines

    def apply_events(self, events: Records) -> None:
        """Apply ENCODED_EVENT_DTYPE records, growing the arrays as needed."""
        if self._reserved_sizes != self.id_maps.sizes:
            self._reserve_capacity()
        while True:
            applied_count = apply_events(events, self.catalog.item_arrays, self.counters, self.session_index)
            if applied_count == len(events):
                return
            events = events[applied_count:]
            self._reserve_capacity()

    def apply_item_updates(self, changes: Sequence[Item], recorded: int | None = None) -> None:
        """Apply the catalog updates of a log record written at `recorded`. If it is None, they are already resolved."""
        items: dict[int, Item] = {}
        updates: list[Item] = []
        for change in changes:
            item_index = self.id_maps.items.get_or_insert(change.item)
            items[item_index], resolved = self.catalog.merge_update(item_index, change, recorded)
            updates += resolved
        item_indices = np.array(list(items), np.int32)
        self._reserve_capacity()
        old_categories = self.catalog.item_arrays.attributes[item_indices, CATEGORY]
        was_listed = self.catalog.item_arrays.status["is_listed"][item_indices]

        # An item's interaction counts move with it to its new brand or category.
        self._update_attribute_counters(item_indices, -1)
        self.catalog.encode_items(item_indices, list(items.values()))
        self._reserve_capacity()
        self._update_attribute_counters(item_indices, +1)
        self._update_category_index(item_indices, old_categories, was_listed)

        update_items = self.id_maps.items.find_indices([update.item for update in updates])
        times = np.array([get_effective_time(update) for update in updates], np.int64)
        prices = np.array([update.price for update in updates], np.float32)
        merged_items = (items[index] for index in update_items.tolist())
        merged_prices = np.array([(item.price, item.list_price) for item in merged_items], np.float32)
        apply_catalog_prices(self.catalog.item_arrays, update_items, times, prices, merged_prices)

    def fill_prices(self, *histories: Records) -> None:
        """Fill in the missing prices of HISTORY_EVENT_DTYPE arrays, in place."""
        item_arrays = self.catalog.item_arrays
        for events in histories:
            if len(events):
                fill_missing_prices(item_arrays.status, item_arrays.price_history, events)

    def _mask_erased_ids(self, removal: Removal, shop_id: str) -> None:
        self.is_outdated = True
        self.id_maps = self.id_maps._replace(
            users=mask_erased_ids(self.id_maps.users, shop_id, removal.users, removal.anonymous_ids),
            sessions=mask_erased_ids(self.id_maps.sessions, shop_id, removal.sessions),
        )

    def _update_category_index(self, item_indices: Ints, old_categories: Ints, was_listed: Records) -> None:
        new_categories = self.catalog.item_arrays.attributes[item_indices, CATEGORY]
        is_added = ~was_listed | (new_categories != old_categories)
        is_moved = is_added & was_listed
        moved_items, source_categories = item_indices[is_moved].tolist(), old_categories[is_moved].tolist()
        if len(moved_items) == 1:  # Several times as fast as filtering a long list.
            self.items_by_category[source_categories[0]].remove(moved_items[0])
        else:
            has_moved = set(moved_items).__contains__
            for category in set(source_categories):
                self.items_by_category[category] = list(filterfalse(has_moved, self.items_by_category[category]))
        for item, category in zip(item_indices[is_added].tolist(), new_categories[is_added].tolist(), strict=True):
            self.items_by_category.setdefault(category, []).append(item)

    def _update_attribute_counters(self, item_indices: Ints, sign: int) -> None:
        """Add the items' interaction counts to their attributes' counters (`sign` +1), or subtract them (-1)."""
        counts = sign * self.counters.items[item_indices, INTERACTIONS]
        for terms in self.catalog.item_arrays.attributes[item_indices, :PRICE_LEVEL].T:
            np.add.at(self.counters.attributes, terms[terms != NONE], counts[terms != NONE])

    def _reserve_capacity(self) -> None:
        item_count, user_count, session_id_count, query_count = self._reserved_sizes = self.id_maps.sizes
        self.catalog.reserve(item_count)
        self.counters = self.counters.reserve(item_count, len(self.catalog.terms))
        self.session_index = self.session_index.reserve(session_id_count, user_count, item_count, query_count)
