"""Application of a rule set to items in the reranker's order: filters, boosts, burying, pins, then page caps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags, Ints, Longs, Records
from reshelf.events.schema import DAY, PURCHASE, REFUND
from reshelf.rerank.business_rules.matching import RuleInput, is_in, match_any
from reshelf.rerank.business_rules.page_caps import FREE_SLOT, build_pinned_slots, fill_pages_with_caps
from reshelf.rerank.business_rules.rule_set import RuleSet
from reshelf.state.catalog import BRAND, CATEGORY, GROUP
from reshelf.state.ownership import has_repurchases
from reshelf.state.request_context import RequestContext

DEFAULT_LIST_PAGE_SIZE = 10
REMINDER_KEY = 1  # the cap key of reminders; no brand or category has this term index


class RuleResult(NamedTuple):
    """The selected items, best first."""

    indices: Longs  # into the `RuleInput`
    is_featured: Flags  # pinned or boosted
    is_buried: Flags


class RuleEngine:
    """Applies `rule_set` for one request. `displayed_items`, the context item and the cart, are never recommended."""

    def __init__(self, rule_set: RuleSet, context: RequestContext, displayed_items: Ints | None = None) -> None:
        self.rule_set, self.context, self._displayed_items = rule_set, context, displayed_items
        self._is_list = context.objective == "list"
        self._item_arrays = context.state.catalog.item_arrays

    def get_allowed_mask(self, rule_input: RuleInput) -> Flags:
        """Return a mask of the items that pass all filters."""
        rule_set = self.rule_set
        is_excluded = match_any(rule_set.exclude, rule_input)
        for matchers in rule_set.only:
            is_excluded |= ~match_any(matchers, rule_input)
        if rule_set.out_of_stock == "hide" or not self._is_list:
            is_excluded |= self._item_arrays.status["is_hidden"][rule_input.items]
        if rule_set.skip_bought_days and not self._is_list:
            is_excluded |= self._match_with_variants(rule_input, self._recent_purchases)
        if self._displayed_items is not None and len(self._displayed_items):
            if rule_set.one_variant:
                is_excluded |= self._match_with_variants(rule_input, self._displayed_items)
            else:
                is_excluded |= is_in(rule_input.items, self._displayed_items)
        return ~is_excluded

    def apply_rules(
        self,
        rule_input: RuleInput,
        k: int | None = None,
        input_rows: Records | None = None,
        is_demoted: Flags | None = None,
    ) -> RuleResult:
        """Filter and reorder `rule_input`, which is sorted by descending score.

        Args:
            k: The maximum number of recommendations. None keeps every allowed item of an input list.
            input_rows: For an input list, each item's row in it.
            is_demoted: Further items to bury.
        """
        rule_set, is_allowed = self.rule_set, self.get_allowed_mask(rule_input)
        boost_factors, is_buried = np.ones(len(is_allowed)), match_any(rule_set.bury, rule_input)
        if is_demoted is not None:
            is_buried |= is_demoted
        for boost in rule_set.boost:
            boost_factors[boost(rule_input)] *= boost.factor
        positions = is_allowed.cumsum() / boost_factors
        if input_rows is not None:
            if rule_set.out_of_stock == "bury":
                is_buried |= self._item_arrays.status["is_hidden"][rule_input.items]
            if rule_set.skip_bought_days:  # A recent purchase does not move above its input position.
                is_purchased = self._match_with_variants(rule_input, self._recent_purchases)
                positions[is_purchased] = np.maximum(positions[is_purchased], input_rows[is_purchased] + 1.5)
        pins = self._resolve_pins(rule_input, is_allowed, k)
        is_pinned = np.zeros(len(is_allowed), np.bool_)
        is_pinned[[index for _, index in pins]] = True

        order = np.lexsort((-boost_factors, positions, is_buried, ~is_pinned))
        order = order[is_allowed[order]]
        if rule_set.one_variant:
            order = order[_is_first_occurrence(rule_input.get_attribute(GROUP)[order]) | is_pinned[order]]
        queue = order[len(pins) :]
        slots = build_pinned_slots(pins, len(order) if k is None else min(k, len(order)))
        page_size = (rule_set.page or DEFAULT_LIST_PAGE_SIZE) if k is None else (min(rule_set.page or k, k) or 1)
        # A cap moves a buried item up only in recommendations, which would otherwise have fewer than `k` items.
        search_limit = len(queue) - (int(is_buried[queue].sum()) if k is None else 0)
        keys, caps = self._build_caps(rule_input, page_size)
        fill_pages_with_caps(slots, queue, search_limit, keys, caps, page_size, k is not None)
        indices = slots[slots != FREE_SLOT]
        is_buried &= ~is_pinned
        is_featured = is_pinned | ((boost_factors > 1) & ~is_buried)
        return RuleResult(indices, is_featured[indices], is_buried[indices])

    def _resolve_pins(self, rule_input: RuleInput, is_allowed: Flags, k: int | None) -> list[tuple[int, int]]:
        """Return (position, index into `rule_input`) for each allowed pin within `k`, sorted by position."""
        if not self.rule_set.pins:
            return []
        indices = np.flatnonzero(rule_input.match_ids(frozenset(self.rule_set.pins)) & is_allowed).tolist()
        if rule_input.item_ids:
            item_ids = [rule_input.item_ids[index] for index in indices]
        else:
            item_ids = self.context.get_item_ids(rule_input.items[indices])
        index_by_id = dict(zip(item_ids, indices, strict=True))
        pins = [
            (position, index_by_id[item_id])
            for item_id, position in self.rule_set.pins.items()
            if item_id in index_by_id and (k is None or position <= k)
        ]
        return sorted(pins, key=lambda pin: pin[0])

    def _build_caps(self, rule_input: RuleInput, page_size: int) -> tuple[Ints, Ints]:
        """Return the `keys` and `caps` of `fill_pages_with_caps`."""
        rule_set, keys, caps = self.rule_set, [], []
        for attribute, cap in ((BRAND, rule_set.max_per_brand), (CATEGORY, rule_set.max_per_category)):
            if cap is not None:
                keys.append(rule_input.get_attribute(attribute))
                caps.append(cap)
        if rule_set.max_reminders is not None:
            keys.append(REMINDER_KEY * is_in(rule_input.items, self.context.visitor.recent_items["item"]))
            caps.append(int(rule_set.max_reminders * page_size + 1e-9))
        return np.array(keys, np.int32).reshape(len(caps), len(rule_input.items)), np.array(caps, np.int32)

    def _match_with_variants(self, rule_input: RuleInput, items: Ints) -> Flags:
        """Return a mask of the entries of `rule_input` that are in `items` or in the `group` of one of them."""
        groups = self._item_arrays.attributes[items, GROUP]
        return is_in(rule_input.items, items) | is_in(rule_input.get_attribute(GROUP), groups)

    @cached_property
    def _recent_purchases(self) -> Ints:
        """The items purchased within `skip_bought_days` and not refunded, except those that visitors repurchase."""
        visitor = self.context.visitor
        start_time = visitor.time - self.rule_set.skip_bought_days * DAY
        interactions = visitor.interactions[visitor.interactions["time"] >= start_time]
        transactions = interactions[(interactions["type"] == PURCHASE) | (interactions["type"] == REFUND)]
        items = transactions["item"][_is_first_occurrence(transactions["item"]) & (transactions["type"] == PURCHASE)]
        return items[~has_repurchases(self.context.state, items)]


def _is_first_occurrence(indices: Ints) -> Flags:
    """Return a mask of the entries that equal no earlier one. NONE equals nothing."""
    is_first = indices == NONE
    is_first[np.unique(indices, return_index=True)[1]] = True
    return is_first
