"""The options of an evaluation."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from reshelf.api.requests import MAX_RECOMMENDATIONS
from reshelf.errors import InputError
from reshelf.events.validation import convert_fields, require_one_of
from reshelf.state.visitor_history import MAX_HISTORY_SESSIONS

PositiveCount = Annotated[int, Meta(ge=1, le=1_000_000)]
Split = Literal["time", "sliding", "users"]
Metric = Literal["hr", "mrr", "ndcg", "precision", "recall", "map"]


class EvaluationConfig(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The options of `Shop.evaluate`. docs/reference/evaluation.md defines the tasks, splits and metrics.

    Attributes:
        pipelines: The pipelines to compare. The baselines are always added.
        tasks: The tasks to test. If empty, those of `lists`, `purchase` and `next` that the log supports.
        k: The rank cutoff. None means 10, or 20 for the `next` tasks, and no cutoff for MRR on lists.
        metric: The metric by which pipelines are ranked and compared.
        min_list_length: Lists with fewer items are not tested.
        sessions: The number of earlier sessions that `purchase.reveal` and `purchase.noreveal` provide.
        given: The number of views that `next.fixed` provides.
        frozen: Whether the state stays as it was at the cut, with each test session's events passed inline.
        split: How the events are divided into training and test events.
        cut: The start of the test events, for the `time` split. None tests the latest 20%, at most 200,000.
        folds: The number of folds of the `sliding` and `users` splits.
        history: Lengths in days. Each adds a variant of every pipeline that knows only that period before the cut.
        min_item_support: Interactions with items that have fewer in the training events are dropped.
        min_session_length: Sessions with fewer interactions are dropped.
        drop_repeats: Whether to drop a view or click of the same item as the session's previous one.
        sample: The fraction of the test sessions to use.
        seed: Seeds the sample, the folds and the bootstrap.
    """

    pipelines: Annotated[tuple[str, ...], Meta(min_length=1)] = ("default", "rules")
    tasks: tuple[str, ...] = ()
    k: Annotated[int, Meta(ge=1, le=MAX_RECOMMENDATIONS)] | None = None
    metric: Metric = "mrr"

    min_list_length: PositiveCount = 1
    sessions: Annotated[int, Meta(ge=0, lt=MAX_HISTORY_SESSIONS)] = 6
    given: PositiveCount = 1
    frozen: bool = False

    split: Split = "time"
    cut: datetime | None = None
    folds: Annotated[int, Meta(ge=2, le=100)] = 5
    history: tuple[Annotated[float, Meta(gt=0, le=36_500)], ...] = ()

    min_item_support: PositiveCount = 1
    min_session_length: PositiveCount = 1
    drop_repeats: bool = False
    sample: Annotated[float, Meta(gt=0, le=1)] = 1.0
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    def __post_init__(self) -> None:
        self.pipelines, self.tasks = tuple(dict.fromkeys(self.pipelines)), tuple(dict.fromkeys(self.tasks))
        if self.cut and self.split != "time":
            raise ValueError(f"cut: requires split 'time', got split {self.split!r}")
        if self.split == "users" and (self.frozen or self.history):
            option = "frozen" if self.frozen else "history"
            raise ValueError(f"{option}: requires split 'time' or 'sliding', got split 'users'")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "EvaluationConfig":
        """Validate keyword options. None selects the default, a scalar is a list of one, and a date is its midnight.

        Raises:
            InputError: An option is unknown or invalid.
        """
        fields = {name: value for name, value in options.items() if value is not None}
        for name in ("pipelines", "tasks", "history"):
            if isinstance(fields.get(name), str | int | float):
                fields[name] = (fields[name],)
        if isinstance(cut := fields.get("cut"), str | date):
            try:
                fields["cut"] = datetime.fromisoformat(str(cut).strip())
            except ValueError:
                raise InputError(
                    f"cut: expected an ISO 8601 time such as 2025-03-01 or 2025-03-01T12:00, got {str(cut)[:40]!r}"
                ) from None
        for name, choices in (("split", get_args(Split)), ("metric", get_args(Metric))):
            if name in fields:
                require_one_of(name, fields[name], choices)
        return convert_fields(fields, cls)
