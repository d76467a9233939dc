"""DeepRank: a network with two hidden layers. PyTorch trains it, and a kernel runs the inference."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Count
from reshelf.core.jit import Flags, Floats, kernel
from reshelf.core.progress import show_step
from reshelf.errors import NotTrainedError
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.pointwise.base import ClassifierReranker
from reshelf.store.model_store import ModelArrays

LAYER_COUNT = 3
BATCH_SIZE = 128


@dataclass(kw_only=True)
class DeepRankReranker(ClassifierReranker):
    """score(i) = the log-odds that i is purchased. Trained with ReLU units, cross-entropy and Adadelta."""

    units: Annotated[int, Meta(ge=1, le=1_000)] = 50
    epochs: Count = 10
    weight_decay: Annotated[float, Meta(ge=0, le=10)] = 0.01

    def select_requests(self, timeline: Timeline) -> list[LabeledRequest]:
        if find_spec("torch") is None:  # Fail before the replay, which is slow.
            raise NotTrainedError("training deeprank needs PyTorch: pip install 'reshelf[neural]'")
        return super().select_requests(timeline)

    def fit_parameters(self, features: Floats, labels: Flags) -> ModelArrays:
        scaler = _fit_scaler(features)
        with show_step("Training DeepRank"):
            return scaler | self._train_network(_scale_features(features, scaler), labels)

    def predict(self, features: Floats) -> Floats:
        values = _scale_features(features, self.model)
        for layer in range(LAYER_COUNT):
            min_output = 0.0 if layer < LAYER_COUNT - 1 else -np.inf
            values = _apply_layer(self.model[f"weights_{layer}"], self.model[f"biases_{layer}"], values, min_output)
        return values[0]

    def _train_network(self, inputs: Floats, labels: Flags) -> ModelArrays:
        import torch

        examples, targets = torch.tensor(inputs.T).contiguous(), torch.tensor(labels, dtype=torch.float32)
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # More threads are slower on matrices this small.
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self.seed)
                layers = [torch.nn.Linear(*sizes) for sizes in pairwise((len(inputs), self.units, self.units, 1))]
                network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
                optimizer = torch.optim.Adadelta(network.parameters(), weight_decay=self.weight_decay)
                loss = torch.nn.BCEWithLogitsLoss()
                for _ in range(self.epochs):
                    for batch in torch.randperm(len(targets)).split(BATCH_SIZE):
                        optimizer.zero_grad()
                        loss(network(examples[batch])[:, 0], targets[batch]).backward()
                        optimizer.step()
        finally:
            torch.set_num_threads(thread_count)
        tensors = {f"weights_{index}": layer.weight for index, layer in enumerate(layers)}
        tensors |= {f"biases_{index}": layer.bias for index, layer in enumerate(layers)}
        return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def _fit_scaler(features: Floats) -> ModelArrays:
    """Fit the transform log(1 + x / mean x), standardized, which suits long-tailed ratios and counts."""
    valid_features = np.ma.masked_invalid(features)
    mean = valid_features.mean(axis=1, keepdims=True).filled(1).clip(min=1e-9)
    log_features = np.ma.log(1 + valid_features / mean)
    std = log_features.std(axis=1, keepdims=True).filled(0)
    # A feature that is constant in training has untrained weights, so its input must stay 0.
    inverse_std = np.where(std > 1e-4, 1 / std.clip(min=1e-4), 0)
    scaler = {"unit": mean, "centre": log_features.mean(axis=1, keepdims=True).filled(0), "gain": inverse_std}
    return {name: values.astype(np.float32) for name, values in scaler.items()}


def _scale_features(features: Floats, scaler: ModelArrays) -> Floats:
    """Return the network's inputs. NaN is imputed as the mean, 0."""
    inputs = (np.log(1 + features / scaler["unit"]) - scaler["centre"]) * scaler["gain"]
    inputs[np.isnan(inputs)] = 0
    return np.ascontiguousarray(inputs)


@kernel
def _apply_layer(weights: Floats, biases: Floats, inputs: Floats, min_output: float) -> Floats:
    """Return max(weights · inputs + biases, min_output). Unlike BLAS, it gives equal items exactly equal sums."""
    outputs = np.zeros((len(weights), inputs.shape[1]), np.float32)
    for unit in range(len(weights)):
        for input_index in range(len(inputs)):
            weight = weights[unit, input_index]
            for item in range(inputs.shape[1]):
                outputs[unit, item] += weight * inputs[input_index, item]
        for item in range(inputs.shape[1]):
            outputs[unit, item] = max(outputs[unit, item] + biases[unit], min_output)
    return outputs
