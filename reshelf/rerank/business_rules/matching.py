"""Evaluation of a rule's conditions on items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshelf.api.requests import Boost, Match
from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags, Floats, Ints, Records, kernel
from reshelf.events.categories import split_category_path
from reshelf.state.catalog import BRAND, CATEGORY, CATEGORY_LEVEL_COUNT, COLOR, LEVEL_1, LEVEL_4
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext


class RuleInput(NamedTuple):
    """The items that the rules are applied to."""

    context: RequestContext
    items: Ints
    prices: Floats
    item_ids: Sequence[str] | None = None  # required for an input list, whose unknown items share the index NONE

    @classmethod
    def from_items(cls, context: RequestContext, items: Ints) -> "RuleInput":
        return cls(context, items, context.state.catalog.item_arrays.status["price"][items])

    def get_attribute(self, attribute: int) -> Ints:
        """Return each item's term index for `attribute`, or NONE."""
        return self.context.state.catalog.item_arrays.attributes[self.items, attribute]

    def match_ids(self, ids: frozenset[str]) -> Flags:
        if self.item_ids is None and len(ids) < len(self.items):
            return is_in(self.items, self.context.get_item_indices(list(ids)))
        item_ids = self.context.get_item_ids(self.items) if self.item_ids is None else self.item_ids
        return np.fromiter(map(ids.__contains__, item_ids), np.bool_, len(item_ids))


class Matcher:
    """A `Match`, prepared for repeated evaluation. An item without a price or an attribute fails a condition on it."""

    def __init__(self, match: Match) -> None:
        self.match = match
        self.factor = match.factor if isinstance(match, Boost) else 1.0
        self._ids = None if match.item is None else frozenset(_to_list(match.item))
        conditions = {CATEGORY: match.category, BRAND: match.brand, COLOR: match.color}
        self._attributes = {key: _to_list(values) for key, values in conditions.items() if values is not None}

    @classmethod
    def from_selection(
        cls, selection: Match | Sequence[str | Match] | None, match_class: type[Match] = Match
    ) -> list["Matcher"]:
        """Return a matcher for each `Match` with a condition, and one of `match_class` for all plain item ids."""
        entries = [selection] if isinstance(selection, Match) else selection or []
        matches = [entry for entry in entries if isinstance(entry, Match) and not is_empty_match(entry)]
        if ids := [entry for entry in entries if isinstance(entry, str)]:
            matches.append(match_class(item=ids))
        return list(map(cls, matches))

    def __call__(self, rule_input: RuleInput) -> Flags:
        """Return a mask of the items that meet all conditions."""
        state, match = rule_input.context.state, self.match
        mask = np.ones(len(rule_input.items), np.bool_) if self._ids is None else rule_input.match_ids(self._ids)
        for attribute, values in self._attributes.items():
            terms = [term for value in values for term in _find_terms(state, attribute, value)]
            term_table = _build_lookup_table(np.array(terms, np.int32))
            last = LEVEL_4 if attribute == CATEGORY else attribute
            mask &= _has_any_term(state.catalog.item_arrays.attributes, rule_input.items, term_table, attribute, last)
        # Prices are float32, so the bounds must be too: 9.99 is within a limit of 9.99.
        if match.min_price is not None:
            mask &= rule_input.prices >= np.float32(match.min_price)
        if match.max_price is not None:
            mask &= rule_input.prices <= np.float32(match.max_price)
        return mask


def is_empty_match(match: object) -> bool:
    return isinstance(match, Match) and all(getattr(match, name) is None for name in Match.__struct_fields__)


def match_any(matchers: Sequence[Matcher], rule_input: RuleInput) -> Flags:
    mask = np.zeros(len(rule_input.items), np.bool_)
    for matcher in matchers:
        mask |= matcher(rule_input)
    return mask


def is_in(indices: Ints, members: Records) -> Flags:
    """Return `np.isin(indices, members)` at a fraction of its cost, except that NONE is never a member."""
    return _build_lookup_table(members).take(indices, mode="clip")


def _build_lookup_table(members: Records) -> Flags:
    """Return whether each index is in `members`. The last entry, False, represents all higher indices."""
    table = np.zeros(members.max(initial=0) + 2, np.bool_)
    table[members] = True
    table[NONE] = False
    return table


@kernel
def _has_any_term(attributes: Ints, items: Ints, term_table: Flags, first: int, last: int) -> Flags:
    """Return whether any attribute from `first` to `last` is in `term_table`. No two attributes share a term index."""
    mask = np.zeros(len(items), np.bool_)
    for row, item in enumerate(items):
        for attribute in range(first, last + 1):
            mask[row] |= term_table[min(attributes[item, attribute], len(term_table) - 1)]
    return mask


def _find_terms(state: OnlineState, attribute: int, value: str) -> list[int]:
    """Return the indices of the terms that match `value`. A category also matches its subcategories."""
    catalog = state.catalog
    if attribute != CATEGORY:
        return [catalog.find_term(attribute, value)]
    path = split_category_path(value.casefold())
    if len(path) <= CATEGORY_LEVEL_COUNT:
        return [catalog.find_term(LEVEL_1 + len(path) - 1, "/".join(path))]
    # Deeper levels have no terms, so the full category paths are searched.
    prefix = "/".join(path) + "/"
    return [
        term for term in state.items_by_category if f"{catalog.terms.ids[term]}/".partition(":")[2].startswith(prefix)
    ]


def _to_list(values: str | list[str]) -> list[str]:
    return [values] if isinstance(values, str) else values
