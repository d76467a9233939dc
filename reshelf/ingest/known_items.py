"""Deduplication of imported catalog rows against the item updates in the log."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from reshelf.events.item_updates import MergedCatalog, get_effective_time, get_values, select_values
from reshelf.events.schema import Item
from reshelf.store.event_log import Record


class KnownItems:
    """The merged catalog and its update history, by item id."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._catalog = MergedCatalog()
        self._updates: dict[str, list[Item]] = defaultdict(list)
        for record in records:
            self.add_updates(record.body, record.recorded)

    def add_updates(self, items: Sequence[Item], recorded_time: int) -> None:
        # Keep both forms: a re-imported file has the updates as submitted, and an export has them resolved.
        for update in (*items, *self._catalog.add_updates(items, recorded_time)):
            self._updates[update.item].append(update)

    def select_changes(self, items: Sequence[Item]) -> list[Item]:
        """Return the rows that are not duplicates, grouped by item."""
        rows_by_item = defaultdict(list)
        for item in items:
            rows_by_item[item.item].append(item)
        return [row for item_id, rows in rows_by_item.items() for row in self._filter_new_rows(item_id, rows)]

    def select_additions(self, items: Sequence[Item]) -> list[Item]:
        """Return the items, reduced to the fields that the catalog lacks."""
        additions = []
        for item in items:
            if (current := self._catalog.items.get(item.item)) is None:
                additions.append(item)
            elif missing_keys := get_values(item).keys() - get_values(current.item).keys():
                additions.append(select_values(item, missing_keys))
        return additions

    def _filter_new_rows(self, item_id: str, rows: list[Item]) -> list[Item]:
        if (current := self._catalog.items.get(item_id)) is None:
            return rows
        if all(row.time is None for row in rows):
            values = {key: value for row in rows for key, value in get_values(row).items()}
            return [] if values.items() <= get_values(current.item).items() else rows
        # The rows are the item's history, in which an undated row holds initial values.
        stored_fingerprints = set(map(_get_fingerprint, self._updates[item_id]))
        return [row for row in rows if _get_fingerprint(row) not in stored_fingerprints]


def _get_fingerprint(update: Item) -> Hashable:
    return get_effective_time(update), frozenset(get_values(update).items())
