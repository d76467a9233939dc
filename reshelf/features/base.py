"""The feature group interface, and column declarations for the built-in groups."""

from abc import abstractmethod
from collections import namedtuple
from dataclasses import dataclass
from typing import Any, ClassVar

from reshelf.api.parameters import Component
from reshelf.core.jit import Floats, Records
from reshelf.state.request_context import RequestContext

# By feature name, for reports.
FEATURE_DESCRIPTIONS: dict[str, str] = {}


@dataclass(kw_only=True)
class FeatureGroup(Component):
    """Computes model inputs. Training, evaluation and serving all call the same instance method.

    Attributes:
        columns: The names of its features. A pipeline prefixes a plug-in's with the group's name, as `GROUP.COLUMN`.
            Stored models select features by name, so a feature whose meaning changes needs a new name.
        factor: The key of `Explanation.factors` that its contributions add to. None uses the group's name.
    """

    columns: ClassVar[tuple[str, ...]]
    factor: ClassVar[str | None] = None

    @abstractmethod
    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        """Write the items' features to `out`.

        It must read the shop only through `context`, which training sets to the time of each past request.

        Args:
            context: The request, the visitor's history and the shop's state.
            offers: One record for each item, with the fields `item` (its index, 0 if unknown), `price`, `list_price`
                and `score` (the search engine's). Unknown values are NaN.
            out: Shape (len(columns), len(offers)), filled with NaN. Leave a missing value as NaN.
        """


def declare_columns(**descriptions: str) -> Any:
    """Return row indices by feature name, as a named tuple that a kernel can read: `out[COLUMNS.views, row]`."""
    FEATURE_DESCRIPTIONS.update(descriptions)
    return namedtuple("Columns", descriptions)(*range(len(descriptions)))
