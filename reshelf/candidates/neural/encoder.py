"""The base class of the PyTorch models, and their shared tensor helpers."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from reshelf.core.jit import Floats
from reshelf.store.model_store import ModelArrays


class Encoder(nn.Module):
    """A causal session encoder.

    `forward` maps item indices of shape (session_count, step_count) to one query vector for each step, which depends on
    no later step. One pass therefore trains on every prefix of a session, and trailing padding needs no mask.

    The attribute names of submodules and parameters are `state_dict` keys, which are stored in models.

    Args:
        item_count: The number of model indices.
        options: The source's dataclass. Each subclass reads the parameters that its source declares.
    """

    # Adagrad's initial sum of squares. A positive value keeps a small first gradient from causing a full-size step.
    initial_accumulator_value = 0.0

    def __init__(self, item_count: int, options: Any) -> None:
        super().__init__()
        self.items, self.drop = create_embedding(item_count, options.factors), nn.Dropout(options.dropout)

    def embed_inputs(self, sessions: Tensor) -> Tensor:
        return self.drop(self.items(sessions))

    def get_output_vectors(self, items: Tensor) -> Tensor:
        """Return the vectors that a query is multiplied with. By default, input and output embeddings are tied."""
        return self.items(items)

    def to_arrays(self) -> ModelArrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_arrays(cls, item_count: int, options: Any, arrays: ModelArrays) -> Self:
        with torch.random.fork_rng(devices=[]):
            encoder = cls(item_count, options)
        encoder.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, assign=True)
        return encoder.eval().requires_grad_(False)

    def get_all_vectors(self) -> Floats:
        return self.get_output_vectors(torch.arange(self.items.num_embeddings)).numpy()

    def encode_session(self, session: list[int]) -> Floats:
        """Return the query vector after the last step of `session`, which is model indices, oldest first."""
        with torch.inference_mode():
            return self(torch.tensor([session]))[0, -1].contiguous().numpy()


def create_embedding(item_count: int, width: int) -> nn.Embedding:
    """Create an embedding with sparse gradients, so that the cost of an update does not depend on `item_count`."""
    return nn.Embedding.from_pretrained(torch.randn(item_count, width) * 0.02, freeze=False, sparse=True)


def get_step_numbers(sessions: Tensor) -> Tensor:
    """Return 1, 2, ... in shape (step_count, 1)."""
    return torch.arange(1, sessions.shape[1] + 1, device=sessions.device)[:, None]


def build_same_item_mask(sessions: Tensor) -> Tensor:
    """Return whether two steps have the same item, in shape (session_count, step_count, step_count)."""
    return sessions[:, :, None] == sessions[:, None, :]
