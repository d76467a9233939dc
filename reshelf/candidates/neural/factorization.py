"""Factorization models. Where a paper has a vector for each user, pooled item vectors replace it, in training too.

In the formulas, S is the set of the session's items so far, and l is the last one. The stored attributes are `items`
(p), `answers` (q and the biases), `as_last` (n) and `as_next` (m).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from reshelf.candidates.neural.encoder import Encoder, build_same_item_mask, create_embedding


def _pool_distinct_items(sessions: Tensor, vectors: Tensor, alpha: float) -> Tensor:
    """Return |S|^−alpha × the sum of the vectors of S, after each step."""
    is_new = ~build_same_item_mask(sessions).tril(-1).any(dim=2, keepdim=True)
    return (vectors * is_new).cumsum(dim=1) * is_new.cumsum(dim=1) ** -float(alpha)


def _append_bias_input(queries: Tensor) -> Tensor:
    """Append a constant 1 to each query, so that the last factor of an output vector is the item's bias."""
    return pad(queries, (0, 1), value=1.0)


class Fpmc(Encoder):
    """Rendle et al., 2010: score(i) = mean(p_j over S) · p_i + n_l · m_i."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.as_last = create_embedding(item_count, options.factors)
        self.as_next = create_embedding(item_count, options.factors)

    def forward(self, sessions: Tensor) -> Tensor:
        means = _pool_distinct_items(sessions, self.embed_inputs(sessions), 1)
        return torch.cat([means, self.drop(self.as_last(sessions))], dim=2)

    def get_output_vectors(self, items: Tensor) -> Tensor:
        return torch.cat([self.items(items), self.as_next(items)], dim=1)


class Fism(Encoder):
    """Kabbur et al., 2013: score(i) = |S|^−alpha × Σ p_j over S · q_i + b_i."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.answers, self.alpha = create_embedding(item_count, options.factors + 1), options.alpha

    def forward(self, sessions: Tensor) -> Tensor:
        return _append_bias_input(_pool_distinct_items(sessions, self.embed_inputs(sessions), self.alpha))

    def get_output_vectors(self, items: Tensor) -> Tensor:
        return self.answers(items)


class Fossil(Fism):
    """He and McAuley, 2016: FISM's score + w × n_l · m_i."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.as_last = create_embedding(item_count, options.factors)
        self.as_next = create_embedding(item_count, options.factors)
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, sessions: Tensor) -> Tensor:
        return torch.cat([super().forward(sessions), self.weight * self.drop(self.as_last(sessions))], dim=2)

    def get_output_vectors(self, items: Tensor) -> Tensor:
        return torch.cat([self.answers(items), self.as_next(items)], dim=1)


class Smf(Encoder):
    """Ludewig and Jannach, 2018: score(i) = w_i × (Σ p_j over S · q_i + b_i) + (1 − w_i) × (n_l · m_i + c_i)."""

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__(item_count, options)
        self.as_last, self.width = create_embedding(item_count, options.factors), options.factors + 1
        self.answers = create_embedding(item_count, 2 * self.width + 1)

    def forward(self, sessions: Tensor) -> Tensor:
        parts = _pool_distinct_items(sessions, self.embed_inputs(sessions), 0), self.drop(self.as_last(sessions))
        return torch.cat([_append_bias_input(part) for part in parts], dim=2)

    def get_output_vectors(self, items: Tensor) -> Tensor:
        session_vectors, next_vectors, logits = self.answers(items).split(self.width, dim=1)
        return torch.cat([logits.sigmoid() * session_vectors, (-logits).sigmoid() * next_vectors], dim=1)
