"""Gradient boosting with LightGBM, for one objective.

The loss is a softmax over each list: the cross-entropy form of LambdaMART (Bruch, 2021), which bounds NDCG. Its cost is
linear in the list's length where a pairwise loss is quadratic, and known biases can be added to the scores.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reshelf.core.jit import Doubles, Floats, Longs, kernel
from reshelf.rerank.lambdamart.examples import Example
from reshelf.rerank.lambdamart.tree_ensemble import MAX_LEAVES, TreeEnsemble

TREES_PER_STAGE = 25
EARLY_STOPPING_STAGES = 2
# Boosting stops when the last EARLY_STOPPING_STAGES stages lower the validation loss by less than this fraction.
MIN_LOSS_DECREASE = 0.001

EXAMPLE_BATCH_SIZE = 200
PRIOR_WEIGHT_GRID = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)

COMMON_PARAMETERS = {
    "objective": "none",
    "feature_pre_filter": False,
    "min_data_in_leaf": 50,
    "max_bin": 63,
    "bin_construct_sample_cnt": 50_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
# Fewer training examples than this overfit easily, so they get small trees with random thresholds.
SMALL_DATASET_THRESHOLD = 25_000
SMALL_DATASET_PARAMETERS = {"num_leaves": 16, "extra_trees": True, "feature_fraction": 0.3, "lambda_l2": 50}
LARGE_DATASET_PARAMETERS = {"num_leaves": MAX_LEAVES, "feature_fraction": 0.4, "lambda_l2": 20}


class BoostingResult(NamedTuple):
    text: str  # the trees, in LightGBM's text format
    feature_names: list[str]
    prior_weight: float  # score = the trees' output + prior_weight × the score of `rules`
    validation_scores: list[Floats]  # for each validation example, from the trees before any refit on it


class QueryGroups(NamedTuple):
    """The rows of several examples, concatenated."""

    starts: Longs  # each example's first row, then the row count
    targets: Floats  # each row's fraction of its example's total gain
    biases: Floats
    weights: Floats  # by example, with mean 1

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> "QueryGroups":
        weights = np.array([example.weight for example in examples], np.float32)
        return cls(
            np.cumsum([0, *(len(example.gains) for example in examples)]),
            np.concatenate([example.gains / example.gains.sum() for example in examples]),
            np.concatenate([example.biases for example in examples]),
            weights / weights.mean(),
        )


def train_trees(
    train_examples: Sequence[Example],
    validation_examples: Sequence[Example],
    feature_names: list[str],
    max_trees: int,
    learning_rate: float,
    seed: int,
    is_subsampled: bool = False,
) -> BoostingResult:
    """Boost with early stopping. `feature_names` names the rows of the examples' matrices.

    `is_subsampled` examples represent a large data set, whatever their number.
    """
    if prior_weight := _select_prior_weight(train_examples):
        train_examples = [_add_prior(example, prior_weight) for example in train_examples]
        validation_examples = [_add_prior(example, prior_weight) for example in validation_examples]
    parameters = build_parameters(len(train_examples), learning_rate, seed, is_subsampled)
    feature_rows = _find_varying_features(train_examples) or [0]
    booster = Booster(train_examples, feature_rows, parameters)

    validation_features = stack_features(validation_examples)
    validation_groups = QueryGroups.from_examples(validation_examples)
    scores = np.zeros(validation_features.shape[1], np.float32)
    stages: list[tuple[float, int, Floats]] = []  # validation loss, tree count, validation scores
    for first_tree in range(0, max_trees, TREES_PER_STAGE):
        stage_size = min(TREES_PER_STAGE, max_trees - first_tree)
        new_trees = TreeEnsemble.from_lightgbm_text(booster.add_trees(stage_size), feature_rows)
        scores = scores + new_trees.score(validation_features)
        loss = _compute_softmax_loss(scores.astype(np.float64), validation_groups)[0]
        stages.append((loss, first_tree + stage_size, scores))
        earlier_stages = stages[:-EARLY_STOPPING_STAGES]
        if earlier_stages and min(stages)[0] > min(earlier_stages)[0] * (1 - MIN_LOSS_DECREASE):
            break
    _, tree_count, scores = min(stages)

    if _is_small_dataset(len(train_examples), is_subsampled):  # Refit, because it needs its latest examples too.
        text = Booster([*train_examples, *validation_examples], feature_rows, parameters).add_trees(tree_count)
    else:
        text = booster.model.model_to_string(tree_count)
    scores = scores + prior_weight * _stack_fallback_scores(validation_examples)
    validation_scores = np.split(scores, validation_groups.starts[1:-1])
    return BoostingResult(text, [feature_names[row] for row in feature_rows], prior_weight, validation_scores)


def _select_prior_weight(train_examples: Sequence[Example]) -> float:
    """Return the weight of the `rules` scores that minimizes the training loss, or 0 without a warm start."""
    if train_examples[0].fallback_scores is None:
        return 0.0
    groups = QueryGroups.from_examples(train_examples)
    fallback_scores = _stack_fallback_scores(train_examples).astype(np.float64)
    return min(PRIOR_WEIGHT_GRID, key=lambda weight: _compute_softmax_loss(weight * fallback_scores, groups)[0])


def _add_prior(example: Example, prior_weight: float) -> Example:
    return example._replace(biases=example.biases + prior_weight * _stack_fallback_scores([example]))


def _stack_fallback_scores(examples: Sequence[Example]) -> Floats:
    return np.concatenate([example.fallback_scores for example in examples if example.fallback_scores is not None])


def _is_small_dataset(example_count: int, is_subsampled: bool) -> bool:
    return example_count < SMALL_DATASET_THRESHOLD and not is_subsampled


def build_parameters(
    example_count: int, learning_rate: float, seed: int, is_subsampled: bool = False
) -> dict[str, Any]:
    by_size = SMALL_DATASET_PARAMETERS if _is_small_dataset(example_count, is_subsampled) else LARGE_DATASET_PARAMETERS
    return COMMON_PARAMETERS | by_size | {"seed": seed, "data_random_seed": seed, "learning_rate": learning_rate}


class ExampleSequence:
    """The examples as a `lightgbm.Sequence`, read in batches. One dense matrix would be 4 times the binned data set."""

    batch_size = 8_192

    def __init__(self, examples: Sequence[Example], starts: Longs, feature_rows: list[int]) -> None:
        self._examples, self._starts, self._feature_rows = examples, starts, feature_rows
        self._cached_batch: tuple[int, Floats] | None = None  # its first row, and its matrix

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int | slice) -> np.ndarray:
        """Return a batch, or one row of the sample that defines the bins. LightGBM reads those rows in order."""
        if isinstance(index, slice):
            return self._read_batch(index.start)
        start = int(index) // self.batch_size * self.batch_size
        if self._cached_batch is None or self._cached_batch[0] != start:
            self._cached_batch = start, self._read_batch(start)
        return self._cached_batch[1][index - start].astype(np.float64)

    def _read_batch(self, start: int) -> Floats:
        """Return up to `batch_size` rows from `start`, in shape (row_count, feature_count)."""
        first, end = self._starts.searchsorted([start + 1, start + self.batch_size])
        offset = start - self._starts[first - 1]
        return stack_features(self._examples[first - 1 : end])[self._feature_rows, offset : offset + self.batch_size].T


class Booster:
    """A LightGBM model that trains on `feature_rows` of the examples' matrices, with the softmax loss."""

    def __init__(self, examples: Sequence[Example], feature_rows: list[int], parameters: dict[str, Any]) -> None:
        import lightgbm

        lightgbm.Sequence.register(ExampleSequence)
        # LightGBM ignores `verbose` while it reads batches, but keeps the log level of its previous data set.
        lightgbm.Dataset(np.zeros((1, 1)), params=parameters).construct()
        self.groups = QueryGroups.from_examples(examples)
        rows: Any = ExampleSequence(examples, self.groups.starts, feature_rows)
        self.model = lightgbm.Booster(parameters, lightgbm.Dataset(rows, self.groups.targets, params=parameters))

    def add_trees(self, tree_count: int) -> str:
        """Add `tree_count` trees, and return only them, in LightGBM's text format."""
        first_iteration = self.model.current_iteration()
        for _ in range(tree_count):
            self.model.update(fobj=lambda scores, _: _compute_softmax_loss(scores, self.groups)[1:])
        return self.model.model_to_string(tree_count, first_iteration)


def stack_features(examples: Sequence[Example]) -> Floats:
    return np.concatenate([example.features for example in examples], axis=1)


def _find_varying_features(examples: Sequence[Example]) -> list[int]:
    """Return the rows of the features that have more than one value. NaN counts as a value."""
    first_values = examples[0].features[:, :1]
    is_varying = np.zeros(len(first_values), np.bool_)
    for start in range(0, len(examples), EXAMPLE_BATCH_SIZE):
        values = stack_features(examples[start : start + EXAMPLE_BATCH_SIZE])
        is_varying |= ((values != first_values) & ~(np.isnan(values) & np.isnan(first_values))).any(axis=1)
    return np.flatnonzero(is_varying).tolist()


@kernel
def _compute_softmax_loss(scores: Doubles, groups: QueryGroups) -> tuple[float, Floats, Floats]:
    """Return the weighted cross-entropy, and its first and second derivatives with respect to each score."""
    gradients, hessians, loss = np.zeros(len(scores), np.float32), np.zeros(len(scores), np.float32), 0.0
    for group, weight in enumerate(groups.weights):
        rows = range(groups.starts[group], groups.starts[group + 1])
        max_logit, total = -np.inf, 0.0
        for row in rows:
            max_logit = max(max_logit, scores[row] + groups.biases[row])
        for row in rows:
            gradients[row] = np.exp(np.float32(scores[row] + groups.biases[row] - max_logit))
            total += gradients[row]
        for row in rows:
            probability = gradients[row] / total
            if groups.targets[row]:
                loss -= weight * groups.targets[row] * np.log(probability + 1e-30)
            gradients[row] = weight * (probability - groups.targets[row])
            hessians[row] = weight * (probability * (1 - probability) + 1e-6)
    return loss, gradients, hessians
