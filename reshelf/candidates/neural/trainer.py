"""The training loop of every encoder: next-item prediction at each step of a session, with sampled negatives."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.neural.encoder import Encoder
from reshelf.candidates.neural.losses import LOSSES
from reshelf.core.jit import Ints, Longs
from reshelf.core.progress import track_progress

# The subsequences held out for early stopping: a fraction of all, within these bounds.
VALIDATION_FRACTION, MIN_VALIDATION_COUNT, MAX_VALIDATION_COUNT = 0.05, 100, 2_000
# Validation ranks each target among a random sample of at most this many items.
MAX_VALIDATION_ITEM_COUNT = 10_000
# An epoch counts as an improvement if its DCG exceeds the best so far by this fraction.
MIN_RELATIVE_IMPROVEMENT = 0.003
# A small dataset gets smaller batches, so that an epoch still has enough updates.
MIN_BATCH_COUNT, MIN_BATCH_SIZE = 20, 32
# The learning rate of the dense layers (Adam), as a multiple of that of the embeddings (Adagrad).
DENSE_LEARNING_RATE_FACTOR = 0.03


class TrainingOptions(Protocol):
    """The source parameters that the training loop reads. The encoder reads its own from the same object.

    Attributes:
        steps: The maximum length of a subsequence.
        batch: The maximum batch size, in examples.
        negatives: The number of uniformly sampled negatives for each batch.
        learning_rate: The learning rate of the embeddings.
        epochs: The maximum number of epochs.
        patience: Early stopping ends the training after this many epochs without improvement.
        seed: Determines the initialization, dropout, batch order and sampling.
    """

    steps: int
    batch: int
    negatives: int
    learning_rate: float
    epochs: int
    patience: int
    seed: int

    @property
    def loss(self) -> str:
        """A key of `LOSSES`."""


class Batch(NamedTuple):
    sessions: Longs  # shape (session_count, step_count), padded at the end
    example_indices: Longs  # the flat indices into `sessions` that are not padding
    targets: Longs  # the next item of each example


class Subsequences(NamedTuple):
    """Chunks of sessions. Chunk n is `lengths[n]` items from `starts[n]`, and each item's target is the next one."""

    items: Ints
    starts: Longs
    lengths: Longs

    @classmethod
    def from_dataset(cls, dataset: SessionDataset, max_length: int) -> "Subsequences":
        indices = np.arange(len(dataset.items))
        prefix_lengths = indices - dataset.starts[dataset.sessions]
        suffix_lengths = dataset.starts[dataset.sessions + 1] - indices - 1
        starts = np.flatnonzero((prefix_lengths % max_length == 0) & (suffix_lengths > 0))
        return cls(dataset.items, starts, np.minimum(suffix_lengths[starts], max_length))

    def select_rows(self, rows: Longs) -> "Subsequences":
        return Subsequences(self.items, self.starts[rows], self.lengths[rows])

    def iter_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches of about `batch_size` examples in random order. Grouping by length minimizes padding."""
        order = np.argsort(self.lengths + rng.random(len(self.lengths)))
        groups = np.split(order, np.flatnonzero(np.diff((self.lengths[order].cumsum() - 1) // batch_size)) + 1)
        for group in rng.permutation(len(groups) if len(order) else 0):
            starts, lengths = self.starts[groups[group], None], self.lengths[groups[group], None]
            steps = np.arange(lengths.max())
            indices, example_indices = starts + np.minimum(steps, lengths - 1), np.flatnonzero(steps < lengths)
            targets = self.items[indices.flat[example_indices] + 1]
            yield Batch(self.items[indices].astype(np.int64), example_indices, targets.astype(np.int64))


def train_encoder(encoder_class: type[Encoder], options: TrainingOptions, dataset: SessionDataset) -> Encoder:
    """Create and fit an encoder, on the GPU if there is one. PyTorch's global random state is left unchanged."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # The checks are off by default, but PyTorch warns unless that is explicit.
    disabled_checks = torch.sparse.check_sparse_tensor_invariants(False)
    with disabled_checks, torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(options.seed)
        encoder = encoder_class(dataset.item_count, options).to(device)
        subsequences = Subsequences.from_dataset(dataset, options.steps)
        if len(subsequences.starts):
            EncoderTrainer(encoder, options, subsequences, device).fit()
    return encoder


class EncoderTrainer:
    def __init__(
        self, encoder: Encoder, options: TrainingOptions, subsequences: Subsequences, device: torch.device
    ) -> None:
        self.encoder, self.options, self.subsequences, self.device = encoder, options, subsequences, device
        self.rng, self.item_count = np.random.default_rng(options.seed), encoder.items.num_embeddings
        self.batch_size = min(options.batch, max(int(subsequences.lengths.sum()) // MIN_BATCH_COUNT, MIN_BATCH_SIZE))

        # In-batch sampling favors popular items as negatives. The logQ correction removes that bias from cross-entropy.
        frequencies = np.bincount(subsequences.items, minlength=self.item_count) / len(subsequences.items)
        miss_probabilities = (1 - frequencies) ** self.batch_size * (1 - 1 / self.item_count) ** options.negatives
        corrections = -np.log1p(-miss_probabilities) * (options.loss == "cross-entropy")
        self.logit_corrections = self._to_tensor(corrections.astype(np.float32))

        sparse = [module.weight for module in encoder.modules() if isinstance(module, nn.Embedding)]
        dense = [tensor for tensor in encoder.parameters() if all(tensor is not weight for weight in sparse)]
        learning_rate = options.learning_rate
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adagrad(sparse, learning_rate, initial_accumulator_value=encoder.initial_accumulator_value)
        ]
        if dense:
            self.optimizers.append(torch.optim.Adam(dense, learning_rate * DENSE_LEARNING_RATE_FACTOR, fused=True))

    def fit(self) -> None:
        """Train with early stopping, restore the best epoch, then train one epoch on the validation subsequences."""
        order = self.rng.permutation(len(self.subsequences.starts))
        validation_count = min(int(len(order) * VALIDATION_FRACTION), MAX_VALIDATION_COUNT)
        if validation_count < MIN_VALIDATION_COUNT:
            validation_count = 0  # So few are too noisy, so early stopping measures `train_set` instead.
        train_set = self.subsequences.select_rows(order[validation_count:])
        validation_set = self.subsequences.select_rows(order[:validation_count])
        monitored_set = validation_set if validation_count else train_set
        monitored_batches = list(monitored_set.iter_batches(self.batch_size, self.rng))
        sampled_items = self._to_tensor(self.rng.permutation(self.item_count)[:MAX_VALIDATION_ITEM_COUNT])

        best_dcg, best_epoch, best_state = -1.0, 0, self.encoder.state_dict()
        label = f"Training {type(self.encoder).__name__.lower()}, epochs"
        for epoch in track_progress(range(self.options.epochs), label, self.options.epochs):
            self._train_epoch(train_set)
            dcg = self._compute_dcg(monitored_batches, sampled_items)
            if dcg > best_dcg * (1 + MIN_RELATIVE_IMPROVEMENT):
                best_dcg, best_epoch, best_state = dcg, epoch, deepcopy(self.encoder.state_dict())
            if epoch - best_epoch >= self.options.patience:
                break
        self.encoder.load_state_dict(best_state)
        self._train_epoch(validation_set)

    def _train_epoch(self, subsequences: Subsequences) -> None:
        """Train on each example once. A batch's negatives are its other targets and one uniform sample of items."""
        self.encoder.train()
        for batch in subsequences.iter_batches(self.batch_size, self.rng):
            negatives = self.rng.integers(self.item_count, size=self.options.negatives)
            batch_items = np.concatenate([batch.targets, negatives])
            items, columns = map(self._to_tensor, np.unique(batch_items, return_inverse=True))
            queries, vectors = self._encode_batch(batch), self.encoder.get_output_vectors(items)
            scores = nn.functional.linear(queries, vectors, self.logit_corrections[items])
            LOSSES[self.options.loss](scores, columns[: len(batch.targets)]).backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()

    @torch.no_grad()
    def _compute_dcg(self, batches: list[Batch], sampled_items: Tensor) -> float:
        """Return the summed discounted gain of the targets, each ranked among `sampled_items`."""
        self.encoder.eval()
        vectors, dcg = self.encoder.get_output_vectors(sampled_items), 0.0
        for batch in batches:
            queries = self._encode_batch(batch)
            target_vectors = self.encoder.get_output_vectors(self._to_tensor(batch.targets))
            positive_scores = (queries * target_vectors).sum(dim=1, keepdim=True)
            # The margin prevents a rounding error from ranking a target above itself.
            ranks = (queries @ vectors.T).gt_(positive_scores + 1e-4).sum(dim=1)
            dcg += float((ranks + 2).log2().reciprocal().sum())
        return dcg

    def _encode_batch(self, batch: Batch) -> Tensor:
        """Return the query vector of each example."""
        queries = self.encoder(self._to_tensor(batch.sessions)).flatten(0, 1)
        return queries.index_select(0, self._to_tensor(batch.example_indices))

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
