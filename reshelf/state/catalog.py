"""The catalog in memory: each item's prices and flags, and its attributes and title as term indices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from reshelf.core.id_map import NONE, IdMap
from reshelf.core.jit import Doubles, Floats, Ints, Longs, Records, kernel, kernel_helper
from reshelf.core.prefetch import prefetch
from reshelf.core.ragged_array import ensure_capacity
from reshelf.events.categories import split_category_path
from reshelf.events.item_updates import MergedItem, merge_update, resolve_update
from reshelf.events.schema import Item

NEVER = -1

ITEM_STATUS_DTYPE = np.dtype(
    [
        ("first_seen", "i8"),
        ("observed_until", "i8"),  # the highest time that events of two visitors have reached
        ("price", "f4"),  # the catalog's, or else estimated from events
        ("list_price", "f4"),
        ("catalog_price", "f4"),  # as counted in `category_prices`
        ("price_count", "i1"),  # points in `price_history`
        ("has_catalog_price", "?"),
        ("has_catalog_list_price", "?"),
        ("is_price_confirmed", "?"),  # more than one visitor has reported the estimate
        ("is_listed", "?"),  # in the catalog
        ("is_hidden", "?"),  # out of stock or deleted
    ],
    align=True,
)
INITIAL_ITEM_STATUS = (NEVER, NEVER, np.nan, np.nan, np.nan, 0, False, False, False, False, False)

PRICE_POINT_DTYPE = np.dtype([("time", "i8"), ("price", "f4")])
MAX_PRICE_POINTS = 8
PRICE_REPORT_DTYPE = np.dtype([("time", "i8"), ("user", "i4"), ("session", "i4"), ("price", "f4")])
PRICE_REPORT_COUNT = 10

# The columns of `ItemArrays.attributes`. Attribute values, title tokens and custom attributes are all terms, with
# indices from the one map `Catalog.terms`, so that no two collide.
BRAND, COLOR, CATEGORY, LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4, GROUP, PRICE_LEVEL = range(9)
ATTRIBUTE_COUNT = 9
CATEGORY_LEVEL_COUNT = 4
MAX_TITLE_TOKENS = 12
MAX_CUSTOM_ATTRIBUTES = 12

# The first term indices are the price levels: steps of about 50% around the mean log price of the item's category.
PRICE_LEVEL_COUNT = 64
LOG_PRICE_STEP = 0.4


class ItemArrays(NamedTuple):
    """One row for each item index, except where a field is by term index."""

    status: Records  # ITEM_STATUS_DTYPE
    attributes: Ints  # ATTRIBUTE_COUNT term indices; NONE if unset
    title_tokens: Ints  # term indices, padded with NONE
    custom_attributes: Ints  # term indices, padded with NONE
    price_history: Records  # MAX_PRICE_POINTS columns; see price_history.py
    price_reports: Records  # PRICE_REPORT_COUNT columns; see prices.py
    document_frequency: Ints  # by term: the number of items that have it. At NONE: the number of listed items
    category_prices: Doubles  # by category term: the sum of its items' log prices, and their count


class Catalog:
    def __init__(self) -> None:
        self.terms = IdMap(reserved=PRICE_LEVEL_COUNT)
        self.item_arrays = ItemArrays(
            status=np.zeros(0, ITEM_STATUS_DTYPE),
            attributes=np.zeros((0, ATTRIBUTE_COUNT), np.int32),
            title_tokens=np.zeros((0, MAX_TITLE_TOKENS), np.int32),
            custom_attributes=np.zeros((0, MAX_CUSTOM_ATTRIBUTES), np.int32),
            price_history=np.zeros((0, MAX_PRICE_POINTS), PRICE_POINT_DTYPE),
            price_reports=np.zeros((0, PRICE_REPORT_COUNT), PRICE_REPORT_DTYPE),
            document_frequency=np.zeros(PRICE_LEVEL_COUNT, np.int32),
            category_prices=np.zeros((PRICE_LEVEL_COUNT, 2)),
        )
        # MessagePack by item index, because half a million objects would take several times the memory.
        self.entries: dict[int, bytes] = {}  # in the order of their last change
        self.field_times: dict[int, bytes] = {}  # `MergedItem.field_times`, where not empty
        self.change_count = 0

    def get_item(self, item_index: int) -> Item | None:
        return msgspec.msgpack.decode(self.entries[item_index], type=Item) if item_index in self.entries else None

    def find_term(self, attribute: int, text: str | None) -> int:
        """Return the term index of the value `text` of an attribute such as BRAND, or NONE if no item ever had it."""
        return self.terms.find_index(_format_attribute_term(attribute, text))

    def reserve(self, item_count: int) -> None:
        """Grow the arrays to hold `item_count` items and all of `terms`."""
        status, *by_item, document_frequency, category_prices = self.item_arrays
        if item_count > len(status) or len(self.terms) > len(document_frequency):
            self.item_arrays = ItemArrays(
                ensure_capacity(status, item_count, INITIAL_ITEM_STATUS),
                *(ensure_capacity(array, item_count) for array in by_item),
                *(ensure_capacity(array, len(self.terms)) for array in (document_frequency, category_prices)),
            )

    def merge_update(self, item_index: int, update: Item, recorded: int | None) -> tuple[Item, list[Item]]:
        """Store an update, and return the merged item and the resolved updates.

        `recorded` is the time of the log record, or None if `update` is already resolved.
        """
        current = None
        if (item := self.get_item(item_index)) is not None:
            field_times = self.field_times.get(item_index)
            current = MergedItem(item, msgspec.msgpack.decode(field_times) if field_times else {})
        resolved = [update] if recorded is None else resolve_update(current, update, recorded)
        for part in resolved:
            current = merge_update(current, part)
        assert current is not None
        self.entries.pop(item_index, None)
        self.entries[item_index] = msgspec.msgpack.encode(current.item)
        if current.field_times:
            self.field_times[item_index] = msgspec.msgpack.encode(current.field_times)
        self.change_count += 1
        return current.item, resolved

    def encode_items(self, item_indices: Ints, items: Sequence[Item]) -> None:
        """Write the terms, catalog prices and flags of `items`, which must be distinct, into `item_arrays`."""
        rows = np.array([self._encode_item(item) for item in items], np.int32)
        self.reserve(0)
        self._update_term_statistics(item_indices, -1)
        arrays, status = self.item_arrays, self.item_arrays.status
        attributes, title_tokens, custom_attributes = np.hsplit(rows, [PRICE_LEVEL, PRICE_LEVEL + MAX_TITLE_TOKENS])
        arrays.attributes[item_indices, :PRICE_LEVEL] = attributes
        arrays.title_tokens[item_indices], arrays.custom_attributes[item_indices] = title_tokens, custom_attributes
        status["catalog_price"][item_indices] = np.array([item.price for item in items], np.float32)
        status["is_hidden"][item_indices] = [bool(item.deleted) or item.in_stock is False for item in items]
        status["is_listed"][item_indices] = True
        self._update_term_statistics(item_indices, +1)

    def _encode_item(self, item: Item) -> list[int]:
        """Return the term indices of the attributes before PRICE_LEVEL, the title tokens and the custom attributes."""
        get_index = self.terms.get_or_insert
        path = split_category_path(item.category or "")
        depths = range(1, CATEGORY_LEVEL_COUNT + 1)
        levels = ["/".join(path[:depth]) if depth <= len(path) else None for depth in depths]
        texts = (item.brand, item.color, "/".join(path), *levels, item.group)
        tokens = [get_index(token) for token in tokenize_text(item.title or "")[:MAX_TITLE_TOKENS]]
        attributes = sorted(item.attributes.items())[:MAX_CUSTOM_ATTRIBUTES]
        custom_terms = [get_index(f"{name}={value.casefold()}") for name, value in attributes if value]
        return [
            *(get_index(_format_attribute_term(attribute, text)) for attribute, text in enumerate(texts)),
            *tokens + [NONE] * (MAX_TITLE_TOKENS - len(tokens)),
            *custom_terms + [NONE] * (MAX_CUSTOM_ATTRIBUTES - len(custom_terms)),
        ]

    def _update_term_statistics(self, item_indices: Ints, sign: int) -> None:
        """Add the items to `document_frequency` and `category_prices` (`sign` +1), or subtract them (-1)."""
        arrays = self.item_arrays
        tables = (arrays.attributes[:, :PRICE_LEVEL], arrays.title_tokens, arrays.custom_attributes)
        terms = np.hstack([table[item_indices] for table in tables])
        np.add.at(arrays.document_frequency, terms[terms != NONE], sign)
        arrays.document_frequency[NONE] += sign * arrays.status["is_listed"][item_indices].sum()
        priced_items = item_indices[arrays.status["catalog_price"][item_indices] > 0]
        log_prices = np.log(arrays.status["catalog_price"][priced_items], dtype=np.float64)
        sums = sign * np.column_stack([log_prices, np.ones(len(log_prices))])
        np.add.at(arrays.category_prices, arrays.attributes[priced_items, CATEGORY], sums)


def tokenize_text(text: str) -> list[str]:
    """Return the distinct case-folded tokens of a title or query, in order."""
    return list(dict.fromkeys(re.findall(r"\w+", text.casefold())))


def _format_attribute_term(attribute: int, text: str | None) -> str | None:
    return f"{attribute}:{text.strip().casefold()}" if text else None


@kernel_helper
def compute_price_level(item_arrays: ItemArrays, item: int, price: float) -> int:
    """Return the term index of the level of `price` within the item's category, or NONE unless `price` is positive."""
    if not price > 0:
        return NONE
    category = item_arrays.attributes[item, CATEGORY]
    mean_log_price = item_arrays.category_prices[category, 0] / max(item_arrays.category_prices[category, 1], 1.0)
    steps = np.floor((np.log(price) - mean_log_price) / LOG_PRICE_STEP + 0.5)
    return int(min(max(steps + PRICE_LEVEL_COUNT // 3, 1.0), PRICE_LEVEL_COUNT - 1.0))


OFFER_DTYPE = np.dtype([("item", "i4"), ("price", "f4"), ("list_price", "f4"), ("score", "f4")])


@kernel
def build_offers(item_arrays: ItemArrays, items: Ints) -> Records:
    """Return an OFFER_DTYPE record for each item index, with its latest known prices and a NaN score."""
    offers = np.empty(len(items), OFFER_DTYPE)
    for item in items:  # The feature kernels read these rows next.
        for table in (item_arrays.attributes, item_arrays.title_tokens, item_arrays.custom_attributes):
            prefetch(table, item * table.shape[1])
            prefetch(table, (item + 1) * table.shape[1] - 1)
    for row, item in enumerate(items):
        offer, status = offers[row], item_arrays.status[item]
        offer.item, offer.price, offer.list_price, offer.score = item, status.price, status.list_price, np.nan
    return offers


@kernel
def keep_available_rows(statuses: Records, items: Ints, rows: Longs, scores: Floats) -> int:
    """Move the `rows` whose items are not hidden to the front, with their `scores`, and return their count."""
    kept_count = 0
    for index, row in enumerate(rows):
        rows[kept_count], scores[kept_count] = row, scores[index]
        kept_count += not statuses[items[row]].is_hidden
    return kept_count
