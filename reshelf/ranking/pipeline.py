"""A pipeline: sources retrieve candidates, and a reranker scores them or an input list."""

import math
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reshelf.api.config import PipelineSpec
from reshelf.api.requests import Objective
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.candidate_set import CandidateSet, merge_eligible_items
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.candidates.registry import SOURCES, create_source
from reshelf.candidates.sources.baselines import TrendingSource
from reshelf.core.jit import Flags, Floats, Ints, Records
from reshelf.errors import ComponentNotFoundError, InputError, NotTrainedError
from reshelf.features.registry import FEATURE_GROUPS, FEATURE_REGISTRY
from reshelf.rerank.base import TrainableReranker, score_candidates
from reshelf.rerank.purchase_constraint import cap_purchased_positions
from reshelf.rerank.registry import RERANKERS, create_reranker
from reshelf.rerank.relevance_constraint import apply_relevance_constraint
from reshelf.state.counters import TOP_K_COUNTERS, TOP_K_LENGTH
from reshelf.state.online_state import OnlineState
from reshelf.state.ownership import Ownership
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelStore

# For a pipeline that names no source. None of these needs training.
DEFAULT_SOURCES = {"recent": {"candidates": 50}, "sknn": {"candidates": 100}, "trending": {"candidates": 50}}

DEFAULT_PIPELINE = "default"
# Serves an objective for which the requested pipeline has no model.
FALLBACK_PIPELINE = "rules"

PRESETS = {
    DEFAULT_PIPELINE: PipelineSpec(
        sources={
            "recent": {"candidates": 30},
            "sknn": {"candidates": 40},
            "graph": {"candidates": 120},
            "embedding": {"candidates": 0},
            "content": {"candidates": 15},
            "trending": {"candidates": 60},
        },
        reranker="lambdamart",
    ),
    "thesis": PipelineSpec(sources={"sknn": {"candidates": 200}}, reranker="deeprank"),
}


class SortedScores(NamedTuple):
    """Scores, best first."""

    rows: Records  # rows of the candidate set from `Pipeline.rank`, item indices from `Pipeline.recommend`
    scores: Floats


class Pipeline:
    """The components that `spec` names. A request calls `build_candidate_set`, then `rank` or `recommend`.

    Attributes:
        sources: The candidate sources by name. One with `candidates = 0` only provides features.
        feature_groups: The groups of `spec.features` by name.
        reranker: None ranks by the score of the only source.
        tie_break_source: The name of the source if `spec` has exactly one. Its scores break the reranker's ties.
        has_model: False until the trainable components are fitted or loaded.
        version: The version of the stored model, or None.
        training_seconds: Includes the full time of a component that is shared with other pipelines.
    """

    def __init__(self, name: str, spec: PipelineSpec) -> None:
        if spec.reranker is None and len(spec.sources) != 1:
            source_count = len(spec.sources)
            raise InputError(f"pipelines.{name}.sources: expected 1 source when reranker is unset, got {source_count}")
        self.name, self.spec = name, spec
        self.reranker = None if spec.reranker is None else create_reranker(spec.reranker)
        required_sources = self.reranker.get_required_sources() if self.reranker else ()
        feature_only_specs = {source: {"candidates": 0} for source in required_sources}
        self.source_specs = feature_only_specs | (spec.sources or DEFAULT_SOURCES)
        self.sources = {source: create_source(source, parameters) for source, parameters in self.source_specs.items()}
        self.feature_groups = {
            group: FEATURE_REGISTRY.create_component(table, group) for group, table in (spec.features or {}).items()
        }
        self._check_group_names()
        self.tie_break_source = next(iter(spec.sources)) if len(spec.sources) == 1 else None
        self.has_model = not self.needs_training
        self.version: str | None = None
        self.training_seconds = 0.0

    @classmethod
    def from_name(cls, name: str, configured_specs: Mapping[str, PipelineSpec]) -> "Pipeline":
        """Create an untrained pipeline: a configured one, a preset, `RERANKER`, `SOURCE` or `SOURCE+RERANKER`."""
        if spec := configured_specs.get(name) or PRESETS.get(name):
            if name in PRESETS and not spec.sources and spec.reranker is None:  # The table extends the preset.
                spec = msgspec.structs.replace(spec, sources=PRESETS[name].sources, reranker=PRESETS[name].reranker)
            return cls(name, spec)
        if ":" in name:
            raise InputError(f"pipeline: {name!r} is not in reshelf.toml, and only that file can name a class by path")
        prefix, separator, suffix = name.partition("+")
        if prefix in RERANKERS and prefix not in SOURCES:  # A reranker, or a cascade of several.
            return cls(name, PipelineSpec(reranker=name))
        if separator or prefix in SOURCES:
            return cls(name, PipelineSpec(sources={prefix: {}}, reranker=suffix if separator else None))
        choices = ", ".join([*configured_specs, *PRESETS, *SOURCES, *RERANKERS])
        raise ComponentNotFoundError(f"pipeline: {name!r} is not SOURCE+RERANKER, nor one of {choices}")

    @property
    def schema(self) -> FeatureSchema:
        return FeatureSchema(self.sources, self.feature_groups)

    @property
    def trainable_sources(self) -> dict[str, TrainableSource]:
        return {name: source for name, source in self.sources.items() if isinstance(source, TrainableSource)}

    @property
    def needs_training(self) -> bool:
        return bool(self.trainable_sources) or isinstance(self.reranker, TrainableReranker)

    @property
    def suppresses_owned(self) -> bool:
        return self.reranker is not None and self.reranker.suppresses_owned

    def build_candidate_set(self, context: RequestContext, offers: Records | None = None, k: int = 0) -> CandidateSet:
        """Wrap the input list `offers`, or else retrieve enough candidates for `k` recommendations."""
        return CandidateSet(context, self.schema, offers, min_candidate_count=k + 1)

    def rank(self, candidates: CandidateSet) -> SortedScores:
        """Score and sort all rows of `candidates`. Ties are broken by `tie_break_source`, then by input order.

        With `suppresses_owned`, owned candidates score -inf, and purchased items of an input list do not move up.
        """
        is_list = candidates.context.objective == "list"
        source_scores = None
        if self.tie_break_source is not None:  # `fmax` replaces NaN by -inf.
            source_scores = np.fmax(candidates.get_feature_group(self.tie_break_source)[0], -np.inf)
        scores: Any = score_candidates(self.reranker, candidates) if self.reranker else source_scores
        if self.suppresses_owned and not is_list:
            scores = np.where(candidates.ownership.is_owned, np.float32(-np.inf), scores)

        rows = (-scores).argsort(kind="stable") if source_scores is None else np.lexsort((-source_scores, -scores))
        scores = scores[rows]
        if not self.spec.unguarded:
            rows, scores = apply_relevance_constraint(candidates, rows, scores)
        if self.suppresses_owned and is_list:
            rows, scores = cap_purchased_positions(candidates.ownership.is_purchased, rows, scores)
        return SortedScores(rows, scores)

    def recommend(self, candidates: CandidateSet, k: int) -> SortedScores:
        """Return the best `k` item indices. If too few have a score, trending and catalog items follow with -inf."""
        rows, scores = self.rank(candidates)
        has_score = scores[:k] > -np.inf
        items, scores = candidates.items[rows[:k][has_score]], scores[:k][has_score]
        if len(items) < k:
            items = self._backfill_items(candidates.context, items, k)
            scores = np.concatenate([scores, np.full(len(items) - len(scores), -np.inf, np.float32)])
        return SortedScores(items, scores)

    def filter_backfill(self, context: RequestContext, items: Ints) -> tuple[Ints, Flags]:
        """Return the unscored `items` that may fill a recommendation, and a mask of those that must come last."""
        if not self.suppresses_owned or not len(items):
            return items, np.zeros(len(items), np.bool_)
        is_carted, is_purchased = Ownership.from_history(context, items)
        return items[~is_carted], is_purchased[~is_carted]

    def can_serve(self, objective: Objective) -> bool:
        """Return False where `FALLBACK_PIPELINE` serves instead: without a model, or if it won the model selection."""
        reranker = self.reranker
        return self.has_model and (not isinstance(reranker, TrainableReranker) or reranker.has_model_for(objective))

    def require_model(self, error_message: str) -> None:
        """Raise `NotTrainedError` if there is no model. Only the default pipeline falls back without one."""
        if not self.has_model and self.name != DEFAULT_PIPELINE:
            raise NotTrainedError(error_message)

    def save(self, model_store: ModelStore, state: OnlineState) -> None:
        """Store the spec and the trained components as a new version, and set `version`."""
        components = {f"source.{name}": source.save(state) for name, source in self.trainable_sources.items()}
        if isinstance(self.reranker, TrainableReranker):
            components["reranker"] = self.reranker.save()
        self.version = model_store.save(self.name, {"spec": self.spec}, components)

    @classmethod
    def load(cls, model_store: ModelStore, name: str, version: str, state: OnlineState) -> "Pipeline":
        """Restore a version with the spec that it was trained under, mapped to the item indices of `state`."""
        metadata, components = model_store.load(name, version)
        pipeline = cls(name, msgspec.convert(metadata["spec"], PipelineSpec))
        pipeline.version, pipeline.has_model = version, True
        for source_name, source in pipeline.trainable_sources.items():
            source.load(components[f"source.{source_name}"], state)
        if isinstance(pipeline.reranker, TrainableReranker):
            pipeline.reranker.load(components.get("reranker", {}), pipeline.schema)
        return pipeline

    def _backfill_items(self, context: RequestContext, items: Ints, k: int) -> Ints:
        """Extend `items` to `k`, reading further into the catalog while owned items leave too few."""
        trending_items, depth = _get_trending_items(context), k
        while True:
            catalog_items = _get_available_items(context.state, depth + 1)
            backfill = merge_eligible_items(context, [items, trending_items, catalog_items])[len(items) :]
            backfill, is_demoted = self.filter_backfill(context, backfill)
            is_catalog_exhausted = len(catalog_items) <= depth
            if len(items) + np.count_nonzero(~is_demoted) >= k or is_catalog_exhausted:
                return np.concatenate([items, backfill[~is_demoted], backfill[is_demoted]])[:k]
            depth *= 4

    def _check_group_names(self) -> None:
        if conflicts := self.sources.keys() & {*FEATURE_GROUPS, *self.feature_groups}:
            raise InputError(f"pipelines.{self.name}: {min(conflicts)!r} is a feature group, and cannot name a source")
        for name in self.feature_groups.keys() & FEATURE_GROUPS.keys():
            if self.feature_groups[name] != FEATURE_GROUPS[name]:
                raise InputError(f"pipelines.{self.name}.features: {name!r} is a built-in group; choose another name")


def _get_trending_items(context: RequestContext) -> Ints:
    """Return all items of the `trending` source, best first."""
    item_scores = TrendingSource().score_items(context)
    items = item_scores.get_top_k(len(TOP_K_COUNTERS) * TOP_K_LENGTH)
    return items[np.argsort(-item_scores.get_scores(items)[0], kind="stable")]


def _get_available_items(state: OnlineState, limit: int) -> Ints:
    """Return the first `limit` items of the category index that are not hidden."""
    status = state.catalog.item_arrays.status
    items = (item for item in chain.from_iterable(state.items_by_category.values()) if not status[item]["is_hidden"])
    return np.fromiter(islice(items, limit), np.int32)


def to_finite_scores(scores: Floats) -> list[float]:
    """Convert descending `scores` for a response. -inf becomes min(1, the lowest finite score) − 1."""
    if len(scores) and not math.isfinite(scores[-1]):
        is_finite = np.isfinite(scores)
        scores = np.where(is_finite, scores, scores[is_finite].min(initial=1) - 1)
    return scores.tolist()
