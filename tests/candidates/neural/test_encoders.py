"""The forward passes of the encoders. The source contract tests check that each one can be trained."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from reshelf.candidates.neural.sources import TorchSource
from reshelf.candidates.registry import SOURCES
from reshelf.testing.harness import SourceTestHarness

TORCH_SOURCES = [name for name in SOURCES if issubclass(SOURCES.get_class(name), TorchSource)]


def create_untrained_encoder(name):
    """Single-item sessions give no training example, so the encoder keeps its random initialization."""
    return SourceTestHarness([[str(item)] for item in range(6)]).fit_source(name, factors=8).encoder


@pytest.mark.parametrize("name", TORCH_SOURCES)
def test_encoder_forward_equals_encoding_of_each_prefix(name):
    encoder, sessions = create_untrained_encoder(name), torch.tensor(np.random.default_rng(0).integers(6, size=(3, 9)))
    for session, queries in zip(sessions.tolist(), encoder(sessions), strict=True):
        for length, query in enumerate(queries, 1):
            np.testing.assert_allclose(query, encoder.encode_session(session[:length]), atol=1e-4)


def test_srgnn_matches_explicit_message_passing_on_transition_graph():
    encoder, session = create_untrained_encoder("srgnn"), [0, 1, 2, 1, 3, 1, 2, 2, 4]
    vectors = encoder.embed_inputs(torch.arange(6))

    def compute_node_state(item):
        predecessors = [a for a, b in pairwise(session) if b == item]
        successors = [b for a, b in pairwise(session) if a == item]
        means = [vectors[neighbors].sum(dim=0) / max(len(neighbors), 1) for neighbors in (predecessors, successors)]
        return encoder.cell(torch.cat(means), vectors[item])

    states, attention = [compute_node_state(item) for item in session], encoder.attention
    pooled = sum(attention.weigh((attention.key(s) + attention.query(states[-1])).sigmoid()) * s for s in states)
    expected = encoder.mix(torch.cat([states[-1], pooled]))
    np.testing.assert_allclose(encoder.encode_prefixes(torch.tensor([session]))[0, -1], expected, atol=1e-5)
