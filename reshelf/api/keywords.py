"""The keyword arguments of `Shop`'s methods, for editors and type checkers. Values are validated at run time."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, Protocol, TypedDict
from uuid import UUID


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


IdLike = str | int | UUID
Fields = Mapping[str, Any]
Rows = Iterable[Fields] | Frame
ImportInput = str | os.PathLike[str] | Frame
Split = Literal["time", "sliding", "users"]
Metric = Literal["hr", "mrr", "ndcg", "precision", "recall", "map"]


class RequestKeywords(TypedDict, total=False):
    """The fields of `Request`, except `query`."""

    user: IdLike | None
    session: IdLike | None
    anonymous_id: IdLike | None
    events: Rows | None
    time: datetime | date | str | None
    pipeline: str | None
    shown: int | None
    placement: str | None
    explain: bool
    rules: Fields | None


class RankKeywords(RequestKeywords, total=False):
    query: str | None


class RecommendKeywords(RankKeywords, total=False):
    cart: Iterable[IdLike] | None


class SearchKeywords(RequestKeywords, total=False):
    offset: int
    filters: Fields | None


class ImportKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    columns: Mapping[str, str | int]
    types: Mapping[str, str]
    type: str | None
    timezone: str
    time_format: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | None


class AnalysisKeywords(TypedDict, total=False):
    max_rows: int
    seed: int


class EvaluationKeywords(TypedDict, total=False):
    """The fields of `EvaluationConfig`, except `pipelines`."""

    tasks: str | Sequence[str] | None
    k: int | None
    metric: Metric
    min_list_length: int
    sessions: int
    given: int
    frozen: bool
    split: Split
    cut: datetime | date | str | None
    folds: int
    history: float | Sequence[float] | None
    min_item_support: int
    min_session_length: int
    drop_repeats: bool
    sample: float
    seed: int
