"""The merge of catalog updates: for each field and attribute, the value with the latest effective time wins.

`resolve_update` assigns effective times, and depends on the order of arrival. `merge_update` applies resolved updates,
and depends on their order only where times are equal. In a resolved update, `time=None` marks initial values, whose
effective time is 0.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from reshelf.events.categories import normalize_category_path
from reshelf.events.schema import EVENT_COLUMNS, Item, to_datetime, to_micros

ITEM_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["item", "title", "description", "category", "brand", "color"], pl.String),
    **dict.fromkeys(["price", "list_price"], pl.Float64),
    **dict.fromkeys(["in_stock", "deleted"], pl.Boolean),
    "group": pl.String,
}
VALUE_FIELDS = tuple(name for name in Item.__struct_fields__ if name not in ("item", "time", "attributes"))
# Keeps the key of an attribute distinct from that of a field with the same name.
ATTRIBUTE_PREFIX = "attributes."


class MergedItem(NamedTuple):
    """An item's current values. `field_times` has the effective times, by key, that differ from `item.time`."""

    item: Item
    field_times: dict[str, int]

    def get_field_time(self, key: str) -> int:
        return self.field_times.get(key, get_effective_time(self.item))


class MergedCatalog:
    """The current items by id, after the updates added so far."""

    def __init__(self) -> None:
        self.items: dict[str, MergedItem] = {}

    def add_updates(self, updates: Iterable[Item], recorded: int) -> list[Item]:
        """Merge the updates of a log record that was written at `recorded`, and return them resolved."""
        resolved = []
        for update in updates:
            current = self.items.get(update.item)
            for part in resolve_update(current, update, recorded):
                current = self.items[update.item] = merge_update(current, part)
                resolved.append(part)
        return resolved


def resolve_update(current: MergedItem | None, update: Item, recorded: int) -> list[Item]:
    """Return `update` as one or two updates whose `time` is their effective time.

    A date after `recorded` is capped, so that it cannot block later updates. Without a date, the first value of a
    field is an initial value, and any other value takes effect at `recorded`.
    """
    if update.time is not None:
        return [update if to_micros(update.time) <= recorded else replace(update, time=to_datetime(recorded))]
    if current is None:
        return [update]
    keys = get_values(update).keys()
    existing_keys = keys & get_values(current.item).keys()
    if not existing_keys:
        return [update]
    # `recorded` can decrease between writers with different clocks, and an undated update must still win.
    time = max(recorded, *map(current.get_field_time, existing_keys))
    dated = replace(select_values(update, existing_keys), time=to_datetime(time))
    return [select_values(update, keys - existing_keys), dated] if keys - existing_keys else [dated]


def merge_update(current: MergedItem | None, update: Item) -> MergedItem:
    """Apply a resolved update. Of two values with equal effective times, that of `update` wins."""
    if current is None:
        return MergedItem(update, {})
    time, default_time = get_effective_time(update), get_effective_time(current.item)
    values, field_times = get_values(current.item), dict(current.field_times)
    for key, value in get_values(update).items():
        if key not in values or time >= field_times.get(key, default_time):
            values[key] = value
            if time != default_time:
                field_times[key] = time
    return MergedItem(_build_item(current.item, values), field_times)


def get_effective_time(update: Item) -> int:
    return 0 if update.time is None else to_micros(update.time)


def get_values(item: Item) -> dict[str, Any]:
    """Return the fields and attributes that are set, by key, without `item` and `time`."""
    values = {name: value for name in VALUE_FIELDS if (value := getattr(item, name)) is not None}
    return values | {ATTRIBUTE_PREFIX + name: value for name, value in item.attributes.items()}


def select_values(item: Item, keys: Collection[str]) -> Item:
    return _build_item(item, {key: value for key, value in get_values(item).items() if key in keys})


def build_item_frame(
    items: Sequence[Item], *, include_time: bool = False, include_attributes: bool = True
) -> pl.DataFrame:
    """Return a row for each item: all of `ITEM_COLUMNS`, then a string column for each attribute.

    Empty columns are kept, or an import would read an attribute such as `name` as the missing field `title`.
    """
    schema = ITEM_COLUMNS | ({"time": EVENT_COLUMNS["time"]} if include_time else {})
    columns = {name: [getattr(item, name) for item in items] for name in schema}
    paths = {path: normalize_category_path(path) for path in set(columns["category"]) if path}
    columns["category"] = [paths.get(path, path) for path in columns["category"]]
    attribute_names = {name for item in items for name in item.attributes} if include_attributes else set()
    for name in sorted(attribute_names - schema.keys()):
        schema[name], columns[name] = pl.String, [item.attributes.get(name) for item in items]
    return pl.DataFrame(columns, schema)


def _build_item(template: Item, values: dict[str, Any]) -> Item:
    """Return an item with `values`, and the id and time of `template`."""
    fields = {key: value for key, value in values.items() if not key.startswith(ATTRIBUTE_PREFIX)}
    attributes = {key.removeprefix(ATTRIBUTE_PREFIX): value for key, value in values.items() if key not in fields}
    return Item(template.item, **fields, time=template.time, attributes=attributes)
