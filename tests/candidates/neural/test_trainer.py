from itertools import pairwise

import numpy as np
import pytest
import torch

from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.neural.trainer import Subsequences
from reshelf.testing.harness import SourceTestHarness, generate_planted_sessions
from tests.candidates.helpers import generate_random_sessions


@pytest.mark.parametrize("loss", ["bpr", "bpr-max", "top1-max"])
def test_training_recovers_planted_sequence_with_pairwise_loss(loss):
    harness = SourceTestHarness(generate_planted_sessions())
    scores = harness.get_scores(harness.fit_source("gru4rec", loss=loss), ["c3-1", "c3-2"])
    assert max(scores, key=scores.get) == "c3-3"


def test_iter_batches_yields_each_transition_once():
    sessions = generate_random_sessions(0)
    state = SourceTestHarness(sessions).state
    dataset = SessionDataset.from_state(state)
    item_ids = np.array(state.id_maps.items.ids)[dataset.model_to_state_index]
    transitions = []
    for batch in Subsequences.from_dataset(dataset, max_length=4).iter_batches(25, np.random.default_rng(0)):
        assert batch.sessions.shape[1] <= 4
        transitions += zip(item_ids[batch.sessions.flat[batch.example_indices]], item_ids[batch.targets], strict=True)
    assert sorted(transitions) == sorted(pair for session in sessions for pair in pairwise(session))


def test_training_stops_early_when_validation_does_not_improve():
    """The sessions are noise. Without early stopping, `epochs` would take hours."""
    harness = SourceTestHarness(generate_random_sessions(0, count=3_000))
    assert harness.get_scores(harness.fit_source("fism", epochs=100_000, factors=8), ["i1"])


def test_training_depends_on_seed_and_preserves_global_rng_state():
    harness, expected_state = SourceTestHarness(generate_random_sessions(0, count=20)), torch.get_rng_state()
    first, second = (harness.get_scores(harness.fit_source("fpmc", seed=seed, epochs=1), ["i1"]) for seed in (0, 1))
    assert first != second
    assert torch.equal(torch.get_rng_state(), expected_state)
