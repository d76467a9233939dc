"""Session-based k-nearest neighbors: items are scored by the past sessions most similar to the current one.

The index is the online state, so a session is a neighbor from its first event, without training. The formulas are in
`session_knn_search`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta

from reshelf.api.parameters import Count, Positive
from reshelf.candidates.base import CandidateSource
from reshelf.candidates.scores import SparseScores
from reshelf.candidates.sources.session_knn_search import KnnParameters, apply_idf, build_knn_index, compute_knn_scores
from reshelf.state.request_context import RequestContext
from reshelf.state.session_index import MAX_POSTINGS

SampleSize = Annotated[int, Meta(ge=1, le=MAX_POSTINGS)]
Coefficient = Annotated[float, Meta(ge=0, le=100)]


@dataclass(kw_only=True)
class SessionKnnSource(CandidateSource):
    """SKNN: the similarity is the unweighted cosine between item sets.

    The query is the items of the visitor's last `sessions` sessions. The `k` neighbors are selected from the newest
    `sample` sessions of each query item.
    """

    k: Count = 100
    sample: SampleSize = 500
    sessions: Count = 2

    def get_weighting_options(self) -> dict[str, Any]:
        """Return the fields of `KnnParameters` that this variant sets."""
        return {}

    def score_items(self, context: RequestContext) -> SparseScores:
        visitor, index = context.visitor, build_knn_index(context.state.session_index)
        return SparseScores(compute_knn_scores(index, visitor.recent_items, visitor.sessions, self._kernel_parameters))

    @cached_property
    def _kernel_parameters(self) -> tuple:
        """`KnnParameters` as a plain tuple, for the reason given in `build_knn_index`."""
        return tuple(KnnParameters(self.k, self.sample, self.sessions, **self.get_weighting_options()))


@dataclass(kw_only=True)
class SequentialKnnSource(SessionKnnSource):
    """S-SKNN: a neighbor has a higher weight if it contains one of the visitor's newest items."""

    match_power: Coefficient = 1.0

    def get_weighting_options(self) -> dict[str, Any]:
        return {"match_power": self.match_power}


@dataclass(kw_only=True)
class FilteredKnnSource(SessionKnnSource):
    """SF-SKNN: scores only items that have directly followed the visitor's last item."""

    def get_weighting_options(self) -> dict[str, Any]:
        return {"successors_only": True}


@dataclass(kw_only=True)
class IdfWeightedKnnSource(SessionKnnSource):
    """Scores are multiplied by 1 + idf × ln(sessions / sessions with the item)."""

    idf: Coefficient = 1.0

    def score_items(self, context: RequestContext) -> SparseScores:
        item_scores = super().score_items(context)
        if self.idf:
            state = context.state
            apply_idf(item_scores.table, state.counters.items, state.session_index.session_count, self.idf)
        return item_scores


@dataclass(kw_only=True)
class VectorKnnSource(IdfWeightedKnnSource):
    """V-SKNN: the visitor's newer items have higher weights, in the similarity and in the item scores."""

    k: Count = 200
    sample: SampleSize = 1_000
    query_power: Coefficient = 2.0
    match_power: Coefficient = 1.5
    cosine: bool = True

    def get_weighting_options(self) -> dict[str, Any]:
        return {"query_power": self.query_power, "match_power": self.match_power, "cosine": self.cosine}


@dataclass(kw_only=True)
class StanSource(SessionKnnSource):
    """STAN (Garg et al., 2019). `query_steps`, `days` and `item_steps` are distances at which a weight is 1/e."""

    k: Count = 300
    sample: SampleSize = 1_000
    query_steps: Positive = 1.0
    days: Positive = 30.0
    item_steps: Positive = 2.0

    def get_weighting_options(self) -> dict[str, Any]:
        return {"query_rate": 1 / self.query_steps, "age_rate": 1 / self.days, "item_rate": 1 / self.item_steps}


@dataclass(kw_only=True)
class VstanSource(StanSource, IdfWeightedKnnSource):
    """VSTAN: STAN with the match weight and the IDF weight of V-SKNN."""

    query_steps: Positive = 1.5
    match_steps: Positive = 2.0

    def get_weighting_options(self) -> dict[str, Any]:
        return super().get_weighting_options() | {"match_rate": 1 / self.match_steps}
