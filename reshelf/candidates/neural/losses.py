"""Ranking losses.

`scores` has shape (example_count, item_count), and `targets` holds the column of each row's positive item. The other
columns are its negatives.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

# The L2 regularization of the negatives' scores in BPR-max.
SCORE_PENALTY = 0.5


def compute_bpr_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of −ln sigmoid(positive − negative). The positive item's own term is constant."""
    return -logsigmoid(_compute_margins(scores, targets)).mean()


def compute_bpr_max_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return −ln Σ s sigmoid(positive − negative) + SCORE_PENALTY × Σ s negative², with s the negatives' softmax."""
    weights = _compute_negative_softmax(scores, targets)
    likelihoods = (weights * _compute_margins(scores, targets).sigmoid()).sum(dim=1)
    return (SCORE_PENALTY * (weights * scores.square()).sum(dim=1) - (likelihoods + 1e-24).log()).mean()


def compute_top1_max_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return Σ s (sigmoid(negative − positive) + sigmoid(negative²)), with s the negatives' softmax."""
    errors = (-_compute_margins(scores, targets)).sigmoid() + scores.square().sigmoid()
    return (_compute_negative_softmax(scores, targets) * errors).sum(dim=1).mean()


def _compute_margins(scores: Tensor, targets: Tensor) -> Tensor:
    return scores.gather(1, targets[:, None]) - scores


def _compute_negative_softmax(scores: Tensor, targets: Tensor) -> Tensor:
    return scores.scatter(1, targets[:, None], torch.finfo(scores.dtype).min).softmax(dim=1)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-entropy": cross_entropy,
    "bpr": compute_bpr_loss,
    "bpr-max": compute_bpr_max_loss,
    "top1-max": compute_top1_max_loss,
}
