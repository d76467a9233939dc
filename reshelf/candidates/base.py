"""The candidate source interfaces."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Component
from reshelf.api.requests import Objective
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import ItemScores
from reshelf.core.accumulator import ABSENT
from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays


@dataclass(kw_only=True)
class CandidateSource(Component):
    """Proposes and scores items from the online state alone, so it needs no training.

    Attributes:
        columns: The names of its scores. The first orders its candidates. Each is a feature named `SOURCE.COLUMN`.
        feature_objectives: The objectives for which a trainable reranker reads those features.
        factor: The key of `Explanation.factors` that its contributions add to.
        is_content_based: Whether it finds items that have no interactions. Training then simulates such items.
        candidates: The number of items that it proposes. With 0, it only scores the other sources' items.
    """

    columns: ClassVar[tuple[str, ...]] = ("score",)
    feature_objectives: ClassVar[tuple[Objective, ...]] = ("list", "purchase", "view")
    factor: ClassVar[str] = "related"
    is_content_based: ClassVar[bool] = False

    candidates: Annotated[int, Meta(ge=0, le=10_000)] = 200

    @abstractmethod
    def score_items(self, context: RequestContext) -> ItemScores:
        """Score items for one request.

        Args:
            context: The request, the visitor's history and the shop's state.

        Returns:
            Scores by item index, such as `SparseScores.from_items(item_indices, scores)`.
        """


@dataclass(kw_only=True)
class TrainableSource(CandidateSource):
    """A source with a model. The model indexes items from 0, because state indices change when the state is rebuilt.

    Attributes:
        model: What `fit_parameters` returned.
        model_to_state_index: By model index, the item's index in the state.
        state_to_model_index: The inverse, with -1 for items that the model lacks. See `to_model_indices`.
    """

    @abstractmethod
    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        """Fit the model.

        Args:
            dataset: The past interactions, with model indices as items. It can be empty.

        Returns:
            NumPy arrays and strings by name, which are stored. They must not identify a visitor, because erasure
            does not change models.
        """

    def prepare_scoring(self) -> None:
        """Derive from `self.model` whatever `score_items` needs. Called after each fit and each load."""

    def to_model_indices(self, item_indices: Ints) -> Ints:
        """Return the model indices of state indices, with -1 for items that the model lacks."""
        return self.state_to_model_index.take(item_indices, mode="clip")

    def fit(self, dataset: SessionDataset) -> None:
        model = self.fit_parameters(dataset)
        if not isinstance(model, dict) or "item_ids" in model:
            actual = list(model) if isinstance(model, dict) else type(model).__name__
            expected = "a dict of arrays without the reserved key 'item_ids'"
            raise ValueError(f"{type(self).__name__}.fit_parameters: expected {expected}, got {actual}")
        # A number or a list is an array after loading, so it becomes one here too.
        arrays = {name: value if isinstance(value, str) else np.asarray(value) for name, value in model.items()}
        self.set_model(arrays, dataset.model_to_state_index)

    def save(self, state: OnlineState) -> ModelArrays:
        item_ids = [state.id_maps.items.ids[index] for index in self.model_to_state_index.tolist()]
        return self.model | {"item_ids": msgspec.json.encode(item_ids).decode()}

    def load(self, arrays: ModelArrays, state: OnlineState) -> None:
        model = dict(arrays)
        self.set_model(model, state.id_maps.items.find_indices(msgspec.json.decode(model.pop("item_ids"))))

    def set_model(self, model: ModelArrays, model_to_state_index: Ints) -> None:
        self.model, self.model_to_state_index = model, model_to_state_index
        # Lookups clip to the extra last entry, so items that the state adds later map to ABSENT.
        self.state_to_model_index = np.full(model_to_state_index.max(initial=0) + 2, ABSENT, np.int32)
        self.state_to_model_index[model_to_state_index] = np.arange(len(model_to_state_index))
        self.state_to_model_index[NONE] = ABSENT
        self.prepare_scoring()
