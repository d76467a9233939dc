"""Model selection for one objective: the new model, the current one or `rules`, by validation MRR per visitor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reshelf.core.jit import Doubles
from reshelf.events.schema import get_current_micros
from reshelf.rerank.lambdamart.boosting import BoostingResult
from reshelf.rerank.lambdamart.examples import Example
from reshelf.rerank.lambdamart.tree_ensemble import TreeEnsemble

MIN_TRAIN_EXAMPLES = 30
# The validation visitors needed to select a first model, and to replace the current one.
MIN_VISITORS, MIN_REPLACEMENT_VISITORS = 10, 30
# A difference in MRR is significant above this many standard errors, paired by visitor.
MIN_Z_SCORE = 2.0
# Bounds the inverse propensity weight of a click at a very low position.
MAX_POSITION_WEIGHT = 10.0

NEW_MODEL, CURRENT_MODEL, FALLBACK_MODEL = "new model", "current model", "rules"


class ObjectiveModel(msgspec.Struct):
    """The stored model of one objective. The field names are part of the model format."""

    text: str | None  # the trees in LightGBM's text format, or None if model selection chose `rules`
    features: list[str]
    learned_until: int  # the time of the latest example, in microseconds
    prior: float = 0.0  # the weight of the `rules` score
    # It was trained under other settings or by an earlier training procedure, so a new model need not outperform it.
    is_outdated: bool = False


class Comparison(NamedTuple):
    """Each model's mean reciprocal rank by visitor. A visitor's weight is independent of their example count."""

    reciprocal_ranks: dict[str, Doubles]
    weights: Doubles
    example_count: int

    @classmethod
    def from_scores(cls, examples: Sequence[Example], scores_by_model: dict[str, list[Any]]) -> "Comparison":
        visitors = np.unique([example.visitor for example in examples], return_inverse=True)[1]
        weights = np.array([_get_weight(example) for example in examples])
        totals = np.bincount(visitors, weights)
        reciprocal_ranks = {
            name: np.bincount(visitors, weights / np.array(list(map(_get_rank, examples, scores)))) / totals
            for name, scores in scores_by_model.items()
        }
        return cls(reciprocal_ranks, totals / np.bincount(visitors), len(examples))

    def get_mrr(self, name: str) -> float:
        return float(np.average(self.reciprocal_ranks[name], weights=self.weights))

    def is_significantly_better(self, name: str, other_name: str) -> bool:
        difference = self.get_mrr(name) - self.get_mrr(other_name)
        residuals = self.reciprocal_ranks[name] - self.reciprocal_ranks[other_name] - difference
        return bool(difference > MIN_Z_SCORE * np.linalg.norm(self.weights * residuals) / self.weights.sum())

    def format_summary(self) -> str:
        metrics = ", ".join(f"{name} {self.get_mrr(name):.3f}" for name in self.reciprocal_ranks)
        return f"MRR on {self.example_count:,} validation examples of {len(self.weights):,} visitors: {metrics}"


def count_visitors(examples: Sequence[Example]) -> int:
    return len({example.visitor for example in examples})


def count_new_visitors(model: ObjectiveModel, examples: Sequence[Example]) -> int:
    """Count the visitors with `examples` that are newer than the training data of `model`."""
    return count_visitors([example for example in examples if example.labeled_request.time > model.learned_until])


def select_model(
    result: BoostingResult,
    current: ObjectiveModel | None,
    validation_examples: Sequence[Example],
    feature_names: list[str],
) -> tuple[ObjectiveModel, str, str]:
    """Return the selected model, its name and the reason. `current` has trees, which read only `feature_names`."""
    # An event dated in the future must not make every later example count as training data.
    end_time = min(max(example.labeled_request.time for example in validation_examples), get_current_micros())
    models = {
        NEW_MODEL: ObjectiveModel(result.text, result.feature_names, end_time, result.prior_weight),
        FALLBACK_MODEL: ObjectiveModel(None, [], end_time),
    }
    scores: dict[str, list[Any]] = {
        NEW_MODEL: result.validation_scores,
        FALLBACK_MODEL: [example.fallback_scores for example in validation_examples],
    }
    comparison = Comparison.from_scores(validation_examples, scores)
    selected, reason = max(scores, key=comparison.get_mrr), comparison.format_summary()
    if (visitor_count := len(comparison.weights)) < MIN_VISITORS:
        selected = FALLBACK_MODEL
        reason = f"the validation examples are from {visitor_count} visitors; model selection needs {MIN_VISITORS}"
    if current is None:
        return models[selected], selected, reason

    models[CURRENT_MODEL] = current
    is_upgrade = current.is_outdated and selected == NEW_MODEL
    if count_new_visitors(current, validation_examples) < MIN_REPLACEMENT_VISITORS:
        selected = NEW_MODEL if is_upgrade else CURRENT_MODEL
        return models[selected], selected, reason
    comparison = _compare_with_current(current, validation_examples, scores, feature_names)
    challengers = [name for name in scores if comparison.is_significantly_better(name, CURRENT_MODEL)]
    if is_upgrade and not comparison.is_significantly_better(CURRENT_MODEL, NEW_MODEL):
        challengers.append(NEW_MODEL)
    selected, reason = max(challengers, key=comparison.get_mrr, default=CURRENT_MODEL), comparison.format_summary()
    return models[selected], selected, reason if challengers else f"{reason}; no challenger is significantly better"


def _compare_with_current(
    current: ObjectiveModel,
    examples: Sequence[Example],
    scores_by_model: dict[str, list[Any]],
    feature_names: list[str],
) -> Comparison:
    """Compare on the `examples` that `current` was not trained on. Their features come from the refitted sources."""
    indices = [index for index, example in enumerate(examples) if example.labeled_request.time > current.learned_until]
    new_examples = [examples[index] for index in indices]
    new_scores = {name: [scores[index] for index in indices] for name, scores in scores_by_model.items()}
    ensemble = TreeEnsemble.from_lightgbm_text(current.text or "", list(map(feature_names.index, current.features)))
    new_scores[CURRENT_MODEL] = [
        ensemble.score(example.features) + current.prior * fallback_scores
        for example, fallback_scores in zip(new_examples, new_scores[FALLBACK_MODEL], strict=True)
    ]
    return Comparison.from_scores(new_examples, new_scores)


def _get_rank(example: Example, scores: Any) -> int:
    """Return the rank, from 1, of the first item with the example's highest gain."""
    return 1 + int(example.gains[np.argsort(-scores, kind="stable")].argmax())


def _get_weight(example: Example) -> float:
    return example.weight * min(float(np.exp(-example.biases[example.gains.argmax()])), MAX_POSITION_WEIGHT)
