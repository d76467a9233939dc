"""The base of DeepRank and the random forest: predicting from THESIS_FEATURES whether a view leads to a purchase."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from reshelf.api.parameters import Count
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema, get_group_name
from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags, Floats, Longs
from reshelf.events.schema import CLICK, PURCHASE, VIEW
from reshelf.features.registry import THESIS_FEATURES
from reshelf.replay.sampling import cap_visitor_rows, find_bot_sessions, get_session_visitors
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.base import FitResult, TrainableReranker
from reshelf.store.model_store import ModelArrays

MIN_POSITIVES = 5

GROUP_NAMES = list(dict.fromkeys(map(get_group_name, THESIS_FEATURES)))
FEATURE_ROWS = np.array([FeatureSchema().get_feature_names(GROUP_NAMES).index(name) for name in THESIS_FEATURES])


@dataclass(kw_only=True)
class ClassifierReranker(TrainableReranker):
    """An example is an item just before its view. It is positive if purchased later in that session or the next."""

    reads_sources = False

    max_positives: Count = 20_000
    seed: int = 0

    @abstractmethod
    def fit_parameters(self, features: Floats, labels: Flags) -> ModelArrays:
        """Return the model as named arrays. `features` has shape (feature_count, example_count)."""

    @abstractmethod
    def predict(self, features: Floats) -> Floats:
        """Return a score for each column of `features`."""

    def score(self, candidates: CandidateSet) -> Floats:
        return self.predict(candidates.get_feature_matrix(GROUP_NAMES)[FEATURE_ROWS])

    def select_requests(self, timeline: Timeline) -> list[LabeledRequest]:
        positives, negatives = sample_balanced_views(timeline, self.max_positives, self.seed)
        requests = []
        for event_indices, grade in ((positives, 1), (negatives, 0)):
            views = timeline.events[event_indices][["time", "user", "session", "item"]].tolist()
            requests += [
                LabeledRequest(index, "purchase", time, user, session, {item: grade}, list_event_indices=[index])
                for index, (time, user, session, item) in zip(event_indices.tolist(), views, strict=True)
            ]
        return requests

    def build_example(
        self, request: LabeledRequest, candidates: CandidateSet, timeline: Timeline
    ) -> tuple[Floats, bool]:
        return candidates.get_feature_matrix(GROUP_NAMES)[FEATURE_ROWS, 0], any(request.relevance_grades.values())

    def fit(self, examples: Sequence[Any], schema: FeatureSchema, current: Any) -> list[FitResult]:
        pair_count = len(examples) // 2
        if pair_count < MIN_POSITIVES:
            reason = f"expected {MIN_POSITIVES} views that led to a purchase and others that did not, got {pair_count}"
            return [FitResult("purchase", len(examples), "none", reason)]
        features, labels = zip(*examples, strict=True)
        self.model = self.fit_parameters(np.array(features).T, np.array(labels))
        reason = f"{pair_count:,} views that led to a purchase, and as many that did not"
        return [FitResult("purchase", len(examples), "new model", reason)]

    def save(self) -> ModelArrays:
        return self.model

    def load(self, arrays: ModelArrays, schema: FeatureSchema) -> None:
        self.model = arrays


def sample_balanced_views(timeline: Timeline, limit: int, seed: int) -> tuple[Longs, Longs]:
    """Return the event indices of the latest `limit` views that led to a purchase, and of a negative view for each.

    Only a session's last view of a purchased item counts, or the model would overfit a few long sessions.
    The negative is sampled from the same session if it has any, and otherwise is the nearest earlier one in the log.
    Bot sessions are excluded, and each visitor's number of examples is capped.
    """
    views = _label_views(timeline)
    positives = views.filter("is_purchased").unique(("session", "item"), keep="last").sort("index")
    positives = positives.filter(cap_visitor_rows(positives["visitor"].to_numpy())).tail(limit)
    other_views = views.join(positives, on=("session", "item"), how="anti", maintain_order="left")
    negatives = other_views.filter(~pl.col("is_purchased"))
    if negatives.is_empty():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    by_session = negatives.sort("session", "index")
    start, end = (np.searchsorted(by_session["session"], positives["session"], side) for side in ("left", "right"))
    offsets = (np.random.default_rng(abs(seed)).random(len(positives)) * (end - start)).astype(int)
    sampled = by_session["index"].to_numpy().take(start + offsets, mode="clip")
    capped = negatives["index"].to_numpy()[cap_visitor_rows(negatives["visitor"].to_numpy())]
    nearest = capped.take(np.searchsorted(capped, positives["index"]) - 1, mode="clip")
    return positives["index"].to_numpy(), np.where(start < end, sampled, nearest)


def _label_views(timeline: Timeline) -> pl.DataFrame:
    """Return the views, or the clicks of a log without views, with their event `index` and `is_purchased`."""
    events = pl.DataFrame({name: timeline.events[name] for name in ("type", "item", "user", "session")})
    visitors = get_session_visitors(timeline)[timeline.events["session"]]
    events = events.with_columns(index=pl.int_range(pl.len()), visitor=visitors)
    events = events.filter(~np.isin(timeline.events["session"], find_bot_sessions(timeline.events)))
    sessions = events.group_by("session", maintain_order=True).agg(pl.col("user").max())
    previous_session = pl.when(pl.col("user") != NONE).then(pl.col("session").shift().over("user"))
    purchases = events.filter(type=PURCHASE).join(sessions.select("session", previous=previous_session), on="session")
    # A purchase labels the views of its own session and of the user's previous one.
    purchases = pl.concat([purchases.select("item", "index", session=column) for column in ("session", "previous")])
    last_purchases = purchases.group_by("session", "item").agg(purchase_index=pl.col("index").max())
    views = events.filter(type=VIEW if (events["type"] == VIEW).any() else CLICK)
    views = views.join(last_purchases, on=("session", "item"), how="left", maintain_order="left")
    is_purchased = (pl.col("purchase_index") > pl.col("index")).fill_null(False)
    return views.select("index", "session", "visitor", "item", is_purchased=is_purchased)
