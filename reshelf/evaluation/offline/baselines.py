"""Baselines that need no model. Every evaluation scores them on the same cases as the pipelines."""

from itertools import chain, islice

import numpy as np

from reshelf.api.requests import MAX_RECOMMENDATIONS, Objective
from reshelf.candidates.candidate_set import merge_eligible_items
from reshelf.core.jit import Ints, Longs, Records
from reshelf.events.schema import CART, CLICK, PURCHASE, UNSEEN
from reshelf.replay.timeline import Timeline
from reshelf.state.request_context import RequestContext

AS_SHOWN, RECENT_FIRST, RECENT_THEN_POPULAR = "as shown", "recent first", "recent, then popular"


def get_baseline_names(objective: Objective) -> tuple[str, ...]:
    """Return the baselines for `objective`. Gains are reported against the first."""
    return (AS_SHOWN, RECENT_FIRST, RECENT_THEN_POPULAR) if objective == "list" else (RECENT_THEN_POPULAR,)


class Baselines:
    """`rank` and `recommend` return one ranking per baseline, in the order of `get_baseline_names`."""

    def __init__(self, training_timeline: Timeline) -> None:
        events, item_count = training_timeline.events, len(training_timeline.id_maps.items)
        self.interaction_counts: Longs = np.bincount(events["item"][events["type"] >= CLICK], minlength=item_count)
        popular_items = np.argsort(-self.interaction_counts, kind="stable")[: 2 * MAX_RECOMMENDATIONS]
        self._popular_items = popular_items[self.interaction_counts[popular_items] > 0].astype(np.int32)

    def rank(self, context: RequestContext, impressions: Records) -> list[Ints]:
        shown = impressions["item"][np.lexsort((impressions["position"], impressions["type"] == UNSEEN))]
        recent_items = context.visitor.recent_items["item"]
        recent = recent_items[np.isin(recent_items, shown)].tolist()
        popular = shown[np.argsort(-self.interaction_counts[shown], kind="stable")]
        recent_first = [np.fromiter(dict.fromkeys(chain(recent, rest.tolist())), np.int32) for rest in (shown, popular)]
        return [shown, *recent_first]

    def recommend(self, context: RequestContext, k: int) -> list[Ints]:
        """Return the top `k`. The `purchase` objective excludes the items carted or purchased in this session."""
        excluded_items = set()
        if context.objective == "purchase":
            session = context.visitor.interactions[context.visitor.interactions["sessions_ago"] == 0]
            excluded_items = set(session["item"][(session["type"] == CART) | (session["type"] == PURCHASE)].tolist())
        popular_items = self._popular_items[: MAX_RECOMMENDATIONS // 5 + 2 * k]
        items = merge_eligible_items(context, [context.visitor.recent_items["item"], popular_items])
        return [np.fromiter(islice((item for item in items.tolist() if item not in excluded_items), k), np.int32)]
