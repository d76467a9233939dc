"""Neural session encoders. The attribute names of submodules and parameters are stored in models."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from reshelf.candidates.neural.encoder import Encoder, build_same_item_mask, get_step_numbers

# Unit-norm inputs are small relative to the layers' biases, and need more epochs to converge.
INPUT_SCALE = 2
COSINE_INITIAL_ACCUMULATOR_VALUE = 1e-3


class Network(Encoder, ABC):
    """An encoder with tied input and output embeddings.

    With cross-entropy, an item's score is `scale` × its cosine with the query, which converges faster when most items
    are rare. The pairwise losses regularize the magnitude of scores, so they use the papers' dot product.
    """

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.is_cosine, self.scale = options.loss == "cross-entropy", options.scale
        self.initial_accumulator_value = COSINE_INITIAL_ACCUMULATOR_VALUE if self.is_cosine else 0.0

    def get_output_vectors(self, items: Tensor) -> Tensor:
        return normalize(self.items(items), dim=-1) if self.is_cosine else self.items(items)

    def embed_inputs(self, sessions: Tensor) -> Tensor:
        return self.drop(self.get_output_vectors(sessions)) * INPUT_SCALE

    def forward(self, sessions: Tensor) -> Tensor:
        queries = self.encode_prefixes(sessions)
        return self.scale * normalize(queries, dim=-1) if self.is_cosine else queries

    @abstractmethod
    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        """Return the unnormalized queries, in shape (session_count, step_count, factors)."""


class Attention(nn.Module):
    """Additive attention. Its output at step t is Σ v · sigmoid(A state_s + B query_t) × state_s over the steps s ≤ t.

    A is `key`, B is `query` and v is `weigh`. `states` has shape (session_count, t, s, factors), and the t axis has
    length 1 if the states do not depend on t.
    """

    def __init__(self, factors: int, query_width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(factors, factors, bias=False), nn.Linear(query_width, factors)
        self.weigh = nn.Linear(factors, 1, bias=False)

    def forward(self, states: Tensor, queries: Tensor) -> Tensor:
        weights = self.weigh((self.key(states) + self.query(queries)[:, :, None]).sigmoid())[..., 0].tril()
        return torch.einsum("bts,btsf->btf", weights, states)


class Gru4Rec(Network):
    """Hidasi et al., 2016 and 2018: the hidden state of a GRU."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.gru = nn.GRU(options.factors, options.factors, batch_first=True)

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        return self.drop(self.gru(self.embed_inputs(sessions))[0])


class Narm(Gru4Rec):
    """Li et al., 2017: a GRU's hidden state, concatenated with attention over its states so far."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.attention = Attention(options.factors, options.factors)
        self.mix = nn.Linear(2 * options.factors, options.factors, bias=False)

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        states = self.gru(self.embed_inputs(sessions))[0]
        return self.mix(self.drop(torch.cat([states, self.attention(states[:, None], states)], dim=2)))


class Stamp(Network):
    """Liu et al., 2018: attention over the items, queried by the last item and their mean, times the last item."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.attention = Attention(options.factors, 2 * options.factors)
        self.general, self.current = (nn.Linear(options.factors, options.factors) for _ in range(2))

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        items = self.embed_inputs(sessions)
        means = items.cumsum(dim=1) / get_step_numbers(sessions)
        interest = self.attention(items[:, None], torch.cat([items, means], dim=2)) + means
        return self.general(interest).tanh() * self.current(items).tanh()


class CausalConvolution(nn.Module):
    """A convolution of width 3 over the steps t, t − `dilation` and t − 2 × `dilation`."""

    def __init__(self, factors: int, dilation: int) -> None:
        super().__init__()
        self.dilation, self.taps, self.norm = dilation, nn.Linear(3 * factors, factors), nn.LayerNorm(factors)

    def forward(self, states: Tensor) -> Tensor:
        # On short sequences, one matrix product is faster than Conv1d.
        padded = nn.functional.pad(states, (0, 0, 2 * self.dilation, 0))
        taps = [padded.narrow(1, tap * self.dilation, states.shape[1]) for tap in range(3)]
        return self.norm(self.taps(torch.cat(taps, dim=2))).relu()


class NextItNet(Network):
    """Yuan et al., 2019: residual blocks of two causal convolutions, with dilations alternately (1, 2) and (4, 8)."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(CausalConvolution(options.factors, 4 ** (layer % 2) * dilation) for dilation in (1, 2)))
            for layer in range(options.layers)
        )
        self.out = nn.Linear(options.factors, options.factors)

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        states = self.embed_inputs(sessions)
        for block in self.blocks:
            states = states + self.drop(block(states))
        return self.out(states)


class SelfAttention(nn.Module):
    """A transformer block with one causal head."""

    def __init__(self, factors: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(factors), nn.Linear(factors, 3 * factors))
        self.feed = nn.Sequential(
            nn.LayerNorm(factors), nn.Linear(factors, factors), nn.ReLU(), nn.Linear(factors, factors)
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        queries, keys, values = self.project(states).chunk(3, dim=2)
        states = states + self.drop(nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True))
        return states + self.drop(self.feed(states))


class SasRec(Network):
    """Kang and McAuley, 2018: causal self-attention over the items, with the position embeddings `places`."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.places = nn.Parameter(torch.zeros(options.steps, options.factors))
        blocks = [SelfAttention(options.factors, options.dropout) for _ in range(options.layers)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(options.factors))

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        return self.blocks(self.embed_inputs(sessions) + self.places[: sessions.shape[1]])


class SrGnn(Network):
    """Wu et al., 2019: one gated GNN step over the session's transition graph, then attention queried by the last item.

    Each prefix has its own graph, so step s has a state for each prefix end t ≥ s.
    """

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        # The paper's two edge matrices are linear maps directly before the cell's input weights, which absorb them.
        self.cell = nn.GRUCell(2 * options.factors, options.factors)
        self.attention = Attention(options.factors, options.factors)
        self.mix = nn.Linear(2 * options.factors, options.factors, bias=False)

    def encode_prefixes(self, sessions: Tensor) -> Tensor:
        items, (session_count, step_count) = self.embed_inputs(sessions), sessions.shape
        t, s = torch.tril_indices(step_count, step_count, device=sessions.device)
        is_same_item = build_same_item_mask(sessions)[:, s].float()
        is_in_prefix = get_step_numbers(sessions)[:-1, 0] <= t[:, None]  # The last axis is the transition.
        incoming, outgoing = is_same_item[..., 1:] * is_in_prefix, is_same_item[..., :-1] * is_in_prefix
        means = [_average_neighbors(incoming, items[:, :-1]), _average_neighbors(outgoing, items[:, 1:])]
        messages = torch.cat(means, dim=2)
        updated = self.cell(messages.flatten(0, 1), items.index_select(1, s).flatten(0, 1))
        states = items.new_zeros(session_count, step_count, step_count, items.shape[2])
        states[:, t, s] = updated.unflatten(0, (session_count, -1))
        last = states.diagonal(dim1=1, dim2=2).mT
        return self.mix(self.drop(torch.cat([last, self.attention(states, last)], dim=2)))


def _average_neighbors(edges: Tensor, neighbors: Tensor) -> Tensor:
    return (edges / edges.sum(dim=2, keepdim=True).clamp(min=1)) @ neighbors
