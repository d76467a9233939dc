"""The interface of a search engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from reshelf.api.requests import Filters
from reshelf.events.categories import normalize_category_path
from reshelf.events.schema import Item

# Later tokens are ignored, because engines reject a query with too many clauses.
MAX_QUERY_TOKENS = 32


class Hits(NamedTuple):
    """The top matches in the engine's order. `total` counts all matches."""

    items: list[str]
    scores: list[float | None]
    total: int

    def get_slice(self, start: int, stop: int) -> "Hits":
        return Hits(self.items[start:stop], self.scores[start:stop], self.total)

    def get_first_rows(self) -> dict[str, int]:
        """Map each item id to its first row. Several documents can have the same item id."""
        return dict(zip(self.items[::-1], range(len(self.items) - 1, -1, -1), strict=True))


class SearchEngine(ABC):
    @abstractmethod
    def search(self, text: str, filters: Filters, count: int) -> Hits:
        """Return the top `count` items that match `filters` and any token of `text`.

        `text` is never parsed as query syntax. Blank text matches every item.
        """

    @abstractmethod
    def index_items(self, items: Sequence[Item]) -> None:
        """Insert or replace `items`, and remove those marked `deleted`."""

    @abstractmethod
    def close(self) -> None: ...


def get_filter_values(filters: Filters) -> dict[str, list[str]]:
    """Return the normalized `category`, `brand` and `color` values of `filters`, by field."""
    raw = {field: getattr(filters, field) for field in ("category", "brand", "color")}
    lists = {field: [value] if isinstance(value, str) else value for field, value in raw.items() if value}
    normalized = {field: [*map(str.strip, values)] for field, values in lists.items()}
    if paths := normalized.get("category"):
        # An index that Reshelf did not create may contain `A > B` verbatim.
        normalized["category"] = [*map(normalize_category_path, paths), *(path for path in paths if ">" in path)]
    return normalized
