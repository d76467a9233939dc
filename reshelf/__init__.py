"""Reshelf reorders a shop's search results and recommendations for each visitor."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reshelf.errors import (
    BusyError,
    ComponentNotFoundError,
    EngineError,
    EngineTimeoutError,
    ForbiddenError,
    ForkError,
    InputError,
    ModelPinnedError,
    NotTrainedError,
    ReshelfError,
    StoreError,
    UnreachableError,
)

if TYPE_CHECKING:
    from reshelf.api.responses import Explanation, Ranking, Receipt, SearchRanking
    from reshelf.candidates.base import CandidateSource, TrainableSource
    from reshelf.candidates.candidate_set import CandidateSet
    from reshelf.candidates.dataset import SessionDataset
    from reshelf.candidates.feature_schema import FeatureSchema
    from reshelf.candidates.scores import ItemScores, SparseScores
    from reshelf.evaluation.analysis import Analysis
    from reshelf.evaluation.data_quality.summary import Check
    from reshelf.evaluation.offline import Evaluation, Tuning
    from reshelf.events.schema import Item
    from reshelf.events.validation import Rejection
    from reshelf.features.base import FeatureGroup
    from reshelf.ingest.importer import ImportReport
    from reshelf.replay.timeline import LabeledRequest, Timeline
    from reshelf.rerank.base import FitResult, Reranker, TrainableReranker
    from reshelf.shop import Shop
    from reshelf.state.request_context import RequestContext
    from reshelf.training.trainer import Training

__all__ = [
    "Analysis",
    "BusyError",
    "CandidateSet",
    "CandidateSource",
    "Check",
    "ComponentNotFoundError",
    "EngineError",
    "EngineTimeoutError",
    "Evaluation",
    "Explanation",
    "FeatureGroup",
    "FeatureSchema",
    "FitResult",
    "ForbiddenError",
    "ForkError",
    "ImportReport",
    "InputError",
    "Item",
    "ItemScores",
    "LabeledRequest",
    "ModelPinnedError",
    "NotTrainedError",
    "Ranking",
    "Receipt",
    "Rejection",
    "RequestContext",
    "Reranker",
    "ReshelfError",
    "SearchRanking",
    "SessionDataset",
    "Shop",
    "SparseScores",
    "StoreError",
    "Timeline",
    "TrainableReranker",
    "TrainableSource",
    "Training",
    "Tuning",
    "UnreachableError",
]

# Idle OpenMP threads busy-wait, which makes LightGBM tens of times slower when other work needs a core.
# The OpenMP runtime reads this variable when it loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Imported on first use, so that `reshelf --help` does not load NumPy and Numba.
_LAZY_EXPORTS = {
    "reshelf.api.responses": ("Explanation", "Ranking", "Receipt", "SearchRanking"),
    "reshelf.candidates.base": ("CandidateSource", "TrainableSource"),
    "reshelf.candidates.candidate_set": ("CandidateSet",),
    "reshelf.candidates.dataset": ("SessionDataset",),
    "reshelf.candidates.feature_schema": ("FeatureSchema",),
    "reshelf.candidates.scores": ("ItemScores", "SparseScores"),
    "reshelf.evaluation.analysis": ("Analysis",),
    "reshelf.evaluation.data_quality.summary": ("Check",),
    "reshelf.evaluation.offline": ("Evaluation", "Tuning"),
    "reshelf.events.schema": ("Item",),
    "reshelf.events.validation": ("Rejection",),
    "reshelf.features.base": ("FeatureGroup",),
    "reshelf.ingest.importer": ("ImportReport",),
    "reshelf.replay.timeline": ("LabeledRequest", "Timeline"),
    "reshelf.rerank.base": ("FitResult", "Reranker", "TrainableReranker"),
    "reshelf.shop": ("Shop",),
    "reshelf.state.request_context": ("RequestContext",),
    "reshelf.training.trainer": ("Training",),
}

if not TYPE_CHECKING:  # A type checker that saw it would accept any name.

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'reshelf' has no attribute {name!r}")
