"""Sources without a model: the visitor's recent items, and the shop's trending items."""

from dataclasses import dataclass

import numpy as np

from reshelf.candidates.base import CandidateSource
from reshelf.candidates.scores import ItemScores, SparseScores
from reshelf.core.accumulator import create_accumulator, get_or_insert, to_array
from reshelf.core.id_map import NONE
from reshelf.core.jit import Doubles, kernel
from reshelf.state.counters import TOP_K_COUNTERS, TOP_K_LENGTH, Counters
from reshelf.state.request_context import RequestContext


@dataclass(kw_only=True)
class RecentSource(CandidateSource):
    """score(i) = 1 / the position of i among the visitor's recent items, newest first."""

    feature_objectives = ()
    factor = "reminders"

    def score_items(self, context: RequestContext) -> ItemScores:
        items = context.visitor.recent_items["item"].copy()
        return SparseScores.from_items(items, 1 / np.arange(1, len(items) + 1, dtype=np.float32))


@dataclass(kw_only=True)
class TrendingSource(CandidateSource):
    """The top items by daily sessions, monthly sessions and monthly purchases, scored by their summed fractions."""

    feature_objectives = ()
    factor = "trends"

    def score_items(self, context: RequestContext) -> ItemScores:
        return SparseScores(_score_top_items(context.state.counters))


@kernel
def _score_top_items(counters: Counters) -> Doubles:
    accumulator = create_accumulator(len(TOP_K_COUNTERS) * TOP_K_LENGTH, 1)
    for list_index, (counter, time_scale) in enumerate(TOP_K_COUNTERS):
        for rank in range(TOP_K_LENGTH):
            item = counters.top_items[list_index, rank]
            if item != NONE:
                total = counters.items[NONE, counter, time_scale]
                fraction = counters.items[item, counter, time_scale] / (total + 1e-300)
                # After years without events every `fraction` underflows to 0. The floor preserves the last order.
                accumulator.sums[get_or_insert(accumulator, item), 0] += max(fraction, 1e-20 / (1 + rank))
    return to_array(accumulator)
