"""Results of requests. The `Attributes` sections also describe the OpenAPI fields."""

import builtins

import msgspec

from reshelf.events.validation import Rejection


class Explanation(msgspec.Struct):
    """The attribution of one item's score.

    Attributes:
        reason: A sentence to show to the visitor.
        factor: The key of `factors` that `reason` refers to.
        factors: Contributions by factor name. They add up to the item's score.
    """

    reason: str
    factor: str
    factors: dict[str, float]


class Ranking(msgspec.Struct):
    """An ordered list of items.

    Attributes:
        items: Item ids, best first.
        scores: One for each item, in descending order. They are comparable only within this list.
        pipeline: The name of the pipeline that ranked.
        list: The id under which the list was logged, or null if it was not.
        model: The version of the pipeline's model, or null if it has none.
        arm: The visitor's A/B arm, as `EXPERIMENT/ARM`.
        explanations: One for each item, if the request set `explain`.
    """

    items: builtins.list[str]
    scores: builtins.list[float]
    pipeline: str
    list: str | None = None
    model: str | None = None
    arm: str | None = None
    explanations: builtins.list[Explanation] | None = None


class SearchRanking(Ranking, kw_only=True):
    """One page of search results.

    Attributes:
        total: The number of matches on all pages.
    """

    total: int


class Receipt(msgspec.Struct):
    """The outcome of storing a batch of events or items.

    Attributes:
        accepted: The number of entries that were stored.
        duplicates: The number of valid events that were skipped, because they are already stored or were erased.
        rejected: The invalid entries.
    """

    accepted: int
    duplicates: int
    rejected: list[Rejection]
