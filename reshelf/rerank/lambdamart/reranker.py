"""LambdaMART: boosted trees for each objective that the log supports, each validated before it serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reshelf.api.parameters import Count, Positive, Seed
from reshelf.api.requests import Objective
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema, get_group_name
from reshelf.core.jit import Floats, Records
from reshelf.core.progress import show_step
from reshelf.features.registry import FEATURE_GROUPS
from reshelf.replay.labeling import OBJECTIVES
from reshelf.replay.sampling import get_session_visitors, select_training_requests
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.base import FitResult, TrainableReranker
from reshelf.rerank.heuristics.linear import LinearHeuristicReranker
from reshelf.rerank.lambdamart.attribution import SaabasAttribution
from reshelf.rerank.lambdamart.boosting import train_trees
from reshelf.rerank.lambdamart.cold_start import apply_history_dropout
from reshelf.rerank.lambdamart.examples import (
    CompressedMatrix,
    Example,
    compute_gains,
    get_impressed_rows,
    is_reordered,
    sample_negatives,
)
from reshelf.rerank.lambdamart.model_selection import (
    CURRENT_MODEL,
    FALLBACK_MODEL,
    MIN_REPLACEMENT_VISITORS,
    MIN_TRAIN_EXAMPLES,
    ObjectiveModel,
    count_new_visitors,
    count_visitors,
    select_model,
)
from reshelf.rerank.lambdamart.tree_ensemble import TreeEnsemble
from reshelf.store.model_store import ModelArrays

# `view` examples are abundant and costly, and on a small catalog the model converges far below `max_cases`.
VIEW_REQUESTS_PER_ITEM, MIN_VIEW_REQUEST_LIMIT = 4, 30_000
# Consecutive `view` requests are correlated, so training keeps one in VIEW_STRIDE, but at least MIN_VIEW_SAMPLE_SIZE.
VIEW_STRIDE, MIN_VIEW_SAMPLE_SIZE = 3, 12_000
# With fewer requests than this, boosting starts from the scores of `rules`, which the trees could not learn from them.
WARM_START_THRESHOLD = 3_000
VALIDATION_FRACTION = 0.15
MAX_VALIDATION_REQUESTS = 3_000
# Below this fraction of reordered lists, position is confounded with the engine's rank, and its bias is not corrected.
MIN_REORDERED_FRACTION = 0.05
# Stored with each objective's model. Increment it when models from an earlier training procedure should be replaced.
TRAINING_REVISION = 1

# An objective is served by the model of the first of these that could be trained.
FALLBACK_OBJECTIVES: dict[Objective, tuple[Objective, ...]] = {
    "list": ("list", "view", "purchase"),
    "purchase": ("purchase", "view"),
    "view": ("view", "purchase"),
}


class Scorer(NamedTuple):
    """An `ObjectiveModel`, parsed for serving."""

    group_names: list[str]
    ensemble: TreeEnsemble
    attribution: SaabasAttribution
    prior_weight: float


@dataclass(kw_only=True)
class LambdaMartReranker(TrainableReranker):
    """Scores with gradient-boosted trees, one ensemble for each objective.

    Attributes:
        groups: The built-in feature groups to train on. The pipeline's sources and plug-in groups are added.
        jobs: The objectives to train.
        max_cases: The maximum number of past requests for each objective.
        trees: The number of trees after which boosting stops, unless early stopping ends it sooner.
        discovery: The weight of a `list` or `purchase` example whose relevant items are new to the visitor.
    """

    suppresses_owned = True
    fits_objectives_separately = True

    groups: tuple[str, ...] = ("reminders", "trends", "discounts", "intent", "list", "search", "visit")
    jobs: tuple[Objective, ...] = tuple(OBJECTIVES)
    max_cases: Count = 120_000
    trees: Count = 400
    learning_rate: Positive = 0.12
    discovery: Positive = 1.3
    seed: Seed = 0

    def __post_init__(self) -> None:
        if unknown := set(self.groups) - set(FEATURE_GROUPS):
            choices = ", ".join(FEATURE_GROUPS)
            raise ValueError(f"groups: {min(unknown)!r} is not one of {choices}; a plug-in belongs under `features`")
        self.models: dict[Objective, ObjectiveModel] = {}
        self._scorers: dict[Objective, Scorer] = {}
        self._fallback = LinearHeuristicReranker()
        # `select_requests` sets the remaining attributes for `build_example`.
        self._validation_start_indices: dict[Objective, int] = {}  # the event index of the first validation request
        self._validation_visitors: dict[int, int] = {}  # by session
        self._warm_start_objectives: set[Objective] = set()
        self._subsampled_objectives: set[Objective] = set()
        self._corrects_position_bias = False

    def get_required_sources(self) -> tuple[str, ...]:
        return self._fallback.get_required_sources()

    def get_group_names(self, schema: FeatureSchema, objective: Objective) -> list[str]:
        """Return the feature groups and sources that the model of `objective` trains on."""
        sources = [name for name, source in schema.sources.items() if objective in source.feature_objectives]
        return list(dict.fromkeys([*self.groups, *schema.feature_groups, *sources]))

    def has_model_for(self, objective: Objective) -> bool:
        return objective in self._scorers

    def score(self, candidates: CandidateSet) -> Floats:
        if (scorer := self._scorers.get(candidates.context.objective)) is None:
            return self._fallback.score(candidates)
        scores = scorer.ensemble.score(candidates.get_feature_matrix(scorer.group_names))
        if scorer.prior_weight:
            return scores + np.float32(scorer.prior_weight) * self._fallback.score(candidates)
        return scores

    def explain(self, candidates: CandidateSet, rows: Records) -> dict[str, Floats]:
        if (scorer := self._scorers.get(candidates.context.objective)) is None:
            return self._fallback.explain(candidates, rows)
        features = candidates.get_feature_matrix(scorer.group_names).take(rows, axis=1)
        contributions = scorer.attribution.compute_contributions(features)
        if scorer.prior_weight:
            for name, values in self._fallback.explain(candidates, rows).items():
                contributions[name] = contributions.get(name, 0) + scorer.prior_weight * values
        return contributions

    def select_requests(self, timeline: Timeline) -> list[LabeledRequest]:
        all_requests, visitors = [], get_session_visitors(timeline)
        view_limit = max(VIEW_REQUESTS_PER_ITEM * len(timeline.id_maps.items), MIN_VIEW_REQUEST_LIMIT)
        for objective in self.jobs:
            limit = min(view_limit, self.max_cases) if objective == "view" else self.max_cases
            if not (requests := select_training_requests(timeline, objective, limit)):
                continue
            validation_count = min(int(VALIDATION_FRACTION * len(requests)) + 1, MAX_VALIDATION_REQUESTS)
            self._validation_start_indices[objective] = requests[-validation_count].event_index
            for request in filter(self._is_validation, requests):
                self._validation_visitors[request.session] = int(visitors[request.session])
            if len(requests) < WARM_START_THRESHOLD:
                self._warm_start_objectives.add(objective)
            train_count = len(requests) - validation_count
            if objective == "view" and train_count > MIN_VIEW_SAMPLE_SIZE:
                sample_size = max(train_count // VIEW_STRIDE, MIN_VIEW_SAMPLE_SIZE)
                requests[:train_count] = [requests[i * train_count // sample_size] for i in range(sample_size)]
                self._subsampled_objectives.add(objective)
            all_requests += requests
        reordered = [is_reordered(request, timeline) for request in all_requests if request.list_event_indices]
        self._corrects_position_bias = sum(reordered) > MIN_REORDERED_FRACTION * len(reordered)
        return all_requests

    def build_example(self, request: LabeledRequest, candidates: CandidateSet, timeline: Timeline) -> Example | None:
        # Serving excludes owned items from recommendations, so training does too.
        if not request.list_event_indices and (is_owned := candidates.ownership.is_owned).any():
            candidates = candidates.select_rows(np.flatnonzero(~is_owned))
        gains = compute_gains(request, candidates)
        if not gains.any() or len(candidates) < 2:
            return None
        rows, biases, features = self._sample_rows(request, candidates, timeline, gains)
        if not gains[rows].any():
            return None
        recent_items = candidates.context.visitor.recent_items["item"]
        is_discovery = request.objective != "view" and request.relevance_grades.keys().isdisjoint(recent_items.tolist())
        is_validation = self._is_validation(request)
        needs_fallback_scores = is_validation or request.objective in self._warm_start_objectives
        return Example(
            request,
            CompressedMatrix.from_matrix(features),
            gains[rows],
            biases,
            weight=request.weight * (self.discovery if is_discovery else 1),
            is_validation=is_validation,
            fallback_scores=self._fallback.score(candidates)[rows] if needs_fallback_scores else None,
            visitor=self._validation_visitors[request.session] if is_validation else 0,
        )

    def fit(self, examples: Sequence[Example], schema: FeatureSchema, current: Any) -> list[FitResult]:
        current_models = current.models if isinstance(current, LambdaMartReranker) else {}
        by_objective = {
            objective: [example for example in examples if example.labeled_request.objective == objective]
            for objective in self.jobs
        }
        if not any(map(_is_trainable, by_objective.values())):
            current_models = {}  # No version is stored, so the current one keeps serving with its own sources.
        results = [
            self._fit_objective(objective, by_objective[objective], schema, current_models) for objective in self.jobs
        ]
        self._build_scorers(schema)
        return results

    def mark_outdated(self) -> None:
        for model in self.models.values():
            model.is_outdated = True

    def save(self) -> ModelArrays:
        trees = {f"{objective}.lightgbm": model.text for objective, model in self.models.items() if model.text}
        metadata = {
            objective: msgspec.structs.asdict(model) | {"text": None} for objective, model in self.models.items()
        }
        # A separate file, because readers of model format 2 reject unknown keys in `jobs`.
        revisions = {
            objective: 0 if fields.pop("is_outdated") else TRAINING_REVISION for objective, fields in metadata.items()
        }
        return trees | {
            "jobs": msgspec.json.encode(metadata).decode(),
            "revisions": msgspec.json.encode(revisions).decode(),
        }

    def load(self, arrays: ModelArrays, schema: FeatureSchema) -> None:
        revisions = msgspec.json.decode(arrays.get("revisions", "{}"))
        self.models = {
            objective: ObjectiveModel(
                **fields | {"text": arrays.get(f"{objective}.lightgbm")},
                is_outdated=revisions.get(objective, 0) < TRAINING_REVISION,
            )
            for objective, fields in msgspec.json.decode(arrays["jobs"]).items()
        }
        self._build_scorers(schema)

    def _is_validation(self, request: LabeledRequest) -> bool:
        return request.event_index >= self._validation_start_indices[request.objective]

    def _sample_rows(
        self, request: LabeledRequest, candidates: CandidateSet, timeline: Timeline, gains: Floats
    ) -> tuple[Records, Floats, Floats]:
        """Return an example's rows, biases and features. Validation gets no negative sampling and no dropout."""
        group_names = self.get_group_names(candidates.schema, request.objective)
        # Seeded by the request, so that the draws do not depend on the order of the examples.
        rng = np.random.default_rng((self.seed, request.event_index))
        if request.list_event_indices:
            rows, biases = get_impressed_rows(request, timeline, self._corrects_position_bias)
            if self._is_validation(request):
                return rows, biases, candidates.get_feature_matrix(group_names).take(rows, axis=1)
            return rows, biases, apply_history_dropout(candidates, group_names, rng).take(rows, axis=1)
        if self._is_validation(request):
            return np.arange(len(candidates)), np.zeros_like(gains), candidates.get_feature_matrix(group_names)
        rows, biases = sample_negatives(candidates, gains, rng, request.objective in self._subsampled_objectives)
        return rows, biases, apply_history_dropout(candidates.select_rows(rows), group_names, rng)

    def _fit_objective(
        self,
        objective: Objective,
        examples: list[Example],
        schema: FeatureSchema,
        current_models: Mapping[Objective, ObjectiveModel],
    ) -> FitResult:
        feature_names = schema.get_feature_names(self.get_group_names(schema, objective))
        current = current_models.get(objective)
        if current and not set(current.features) <= set(feature_names):
            current = None
        if not _is_trainable(examples):
            reason = f"the log has {len(examples)} usable examples; it needs {MIN_TRAIN_EXAMPLES} besides validation"
            if current is None:
                return FitResult(objective, len(examples), "none", reason)
            self.models[objective] = current
            return FitResult(objective, len(examples), CURRENT_MODEL if current.text else FALLBACK_MODEL, reason)

        validation_examples = [example for example in examples if example.is_validation]
        if keep_reason := _find_reason_to_keep(objective, current_models, current, validation_examples):
            if current:
                self.models[objective] = current
            return FitResult(objective, len(examples), CURRENT_MODEL, keep_reason)
        train_examples = [example for example in examples if not example.is_validation]
        is_subsampled = objective in self._subsampled_objectives
        with show_step(f"Boosting trees for the {objective} objective"):
            result = train_trees(
                train_examples,
                validation_examples,
                feature_names,
                self.trees,
                self.learning_rate,
                self.seed,
                is_subsampled,
            )
        self.models[objective], selected, reason = select_model(
            result, current if current and current.text else None, validation_examples, feature_names
        )
        return FitResult(objective, len(examples), selected, reason)

    def _build_scorers(self, schema: FeatureSchema) -> None:
        scorers = {}
        for objective, model in self.models.items():
            if model.text:
                group_names = list(dict.fromkeys(map(get_group_name, model.features)))
                feature_names = schema.get_feature_names(group_names)
                ensemble = TreeEnsemble.from_lightgbm_text(model.text, list(map(feature_names.index, model.features)))
                attribution = SaabasAttribution(ensemble, list(map(get_group_name, feature_names)))
                scorers[objective] = Scorer(group_names, ensemble, attribution, model.prior)
        served_by = {objective: _find_serving_objective(objective, self.models) for objective in OBJECTIVES}
        self._scorers = {objective: scorers[other] for objective, other in served_by.items() if other in scorers}


def _is_trainable(examples: Sequence[Example]) -> bool:
    validation_count = sum(example.is_validation for example in examples)
    return validation_count > 0 and len(examples) - validation_count >= MIN_TRAIN_EXAMPLES


def _find_serving_objective(objective: Objective, models: Mapping[Objective, ObjectiveModel]) -> Objective | None:
    """Return the objective whose model serves `objective`: itself, a fallback, or None."""
    return next((other for other in FALLBACK_OBJECTIVES[objective] if other in models), None)


def _find_reason_to_keep(
    objective: Objective,
    current_models: Mapping[Objective, ObjectiveModel],
    current: ObjectiveModel | None,
    validation_examples: Sequence[Example],
) -> str | None:
    """Return why `validation_examples` cannot justify replacing the trees that serve `objective`, or else None."""
    serving_objective = _find_serving_objective(objective, current_models)
    if serving_objective is None or not current_models[serving_objective].text:
        return None
    if serving_objective != objective:
        visitor_count = count_visitors(validation_examples)
    elif current and not current.is_outdated:
        visitor_count = count_new_visitors(current, validation_examples)
    else:
        return None
    if visitor_count >= MIN_REPLACEMENT_VISITORS:
        return None
    return f"new validation examples are from {visitor_count} visitors; replacement needs {MIN_REPLACEMENT_VISITORS}"
