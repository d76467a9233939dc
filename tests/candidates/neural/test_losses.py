from math import exp, log

import pytest
import torch

from reshelf.candidates.neural.losses import LOSSES, SCORE_PENALTY


def sigmoid(x):
    return 1 / (1 + exp(-x))


def test_losses_match_their_formulas():
    positive, negatives = 0.5, [1.0, -2.0, 0.25]
    softmax = [(score, exp(score) / sum(map(exp, negatives))) for score in negatives]
    expected = {
        "cross-entropy": log(sum(map(exp, [positive, *negatives]))) - positive,
        "bpr": -sum(log(sigmoid(positive - score)) for score in [positive, *negatives]) / 4,
        "bpr-max": SCORE_PENALTY * sum(weight * score**2 for score, weight in softmax)
        - log(sum(weight * sigmoid(positive - score) for score, weight in softmax)),
        "top1-max": sum(weight * (sigmoid(score - positive) + sigmoid(score**2)) for score, weight in softmax),
    }
    scores, targets = torch.tensor([[1.0, 0.5, -2.0, 0.25]]), torch.tensor([1])
    actual = {name: compute_loss(scores, targets).item() for name, compute_loss in LOSSES.items()}
    assert actual == pytest.approx(expected)
