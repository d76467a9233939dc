"""The parameters of each PyTorch source. The models are in `factorization` and `networks`."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from msgspec import Meta

from reshelf.api.parameters import Count, Fraction, Seed
from reshelf.candidates.base import TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import DotProductScores, ItemScores, create_empty_scores
from reshelf.candidates.sequences import get_latest_steps
from reshelf.errors import NotTrainedError
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays

if TYPE_CHECKING:
    from reshelf.candidates.neural.encoder import Encoder

Loss = Literal["cross-entropy", "bpr", "bpr-max", "top1-max"]
LearningRate = Annotated[float, Meta(gt=0, le=1)]
Dropout = Annotated[float, Meta(ge=0, le=0.9)]
LayerCount = Annotated[int, Meta(ge=1, le=8)]


@dataclass(kw_only=True)
class TorchSource(TrainableSource):
    """score(i) = the encoder's query vector for the session's last `steps` steps · the output vector of i."""

    # The names of the encoder's module and class. PyTorch is imported only when a model is fitted or loaded.
    architecture: ClassVar[tuple[str, str]]

    factors: Annotated[int, Meta(ge=2, le=1_024)] = 64
    steps: Annotated[int, Meta(ge=1, le=200)] = 20
    dropout: Dropout = 0.3
    loss: Loss = "cross-entropy"
    learning_rate: LearningRate = 0.1
    negatives: Annotated[int, Meta(ge=0, le=16_384)] = 512
    batch: Annotated[int, Meta(ge=1, le=16_384)] = 512
    epochs: Count = 30
    patience: Count = 2
    seed: Annotated[Seed, Meta(le=2**32)] = 0

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        encoder_class = self._import_encoder_class()  # First, because it reports a missing PyTorch.
        from reshelf.candidates.neural.trainer import train_encoder

        return train_encoder(encoder_class, self, dataset).to_arrays()

    def prepare_scoring(self) -> None:
        self.encoder = self._import_encoder_class().from_arrays(len(self.model_to_state_index), self, self.model)
        self.vectors = self.encoder.get_all_vectors()

    def score_items(self, context: RequestContext) -> ItemScores:
        steps = get_latest_steps(self, context, self.steps)
        if not steps:
            return create_empty_scores()
        query = self.encoder.encode_session(steps[::-1])
        return DotProductScores(query, self.vectors, self.state_to_model_index, self.model_to_state_index)

    def _import_encoder_class(self) -> "type[Encoder]":
        module_name, class_name = self.architecture
        if find_spec("torch") is None:
            raise NotTrainedError(f"{class_name.lower()} needs PyTorch: pip install 'reshelf[neural]'")
        return getattr(import_module(f"{__package__}.{module_name}"), class_name)


@dataclass(kw_only=True)
class FpmcSource(TorchSource):
    architecture = "factorization", "Fpmc"


@dataclass(kw_only=True)
class FismSource(TorchSource):
    architecture = "factorization", "Fism"

    alpha: Fraction = 0.5


@dataclass(kw_only=True)
class FossilSource(FismSource):
    architecture = "factorization", "Fossil"


@dataclass(kw_only=True)
class SmfSource(TorchSource):
    architecture = "factorization", "Smf"


@dataclass(kw_only=True)
class NetworkSource(TorchSource):
    scale: Annotated[float, Meta(ge=1, le=40)] = 12.0


@dataclass(kw_only=True)
class Gru4RecSource(NetworkSource):
    architecture = "networks", "Gru4Rec"


@dataclass(kw_only=True)
class NarmSource(NetworkSource):
    architecture = "networks", "Narm"


@dataclass(kw_only=True)
class StampSource(NetworkSource):
    architecture = "networks", "Stamp"


@dataclass(kw_only=True)
class NextItNetSource(NetworkSource):
    architecture = "networks", "NextItNet"

    layers: LayerCount = 1


@dataclass(kw_only=True)
class SasRecSource(NetworkSource):
    architecture = "networks", "SasRec"

    layers: LayerCount = 1


@dataclass(kw_only=True)
class SrGnnSource(NetworkSource):
    architecture = "networks", "SrGnn"
