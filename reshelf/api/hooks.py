"""The behaviour that the HTTP service injects into a shop."""

from collections.abc import Callable
from typing import NamedTuple


class ServiceHooks(NamedTuple):
    """The defaults suit a shop that is used as a library.

    Attributes:
        on_search_failure: Receives an internal ranking error, and the engine's order is returned. None raises it.
        compact_externally: Compacts a long tail in another process, and returns whether it succeeded.
        keeps_rollbacks: Training raises `ModelPinnedError` instead of replacing a model that was rolled back.
    """

    on_search_failure: Callable[[Exception], None] | None = None
    compact_externally: Callable[[], bool] | None = None
    keeps_rollbacks: bool = False
