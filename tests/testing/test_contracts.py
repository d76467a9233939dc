"""The built-in feature groups and rerankers meet the contracts, and the contracts reject faulty components."""

from dataclasses import dataclass

import numpy as np
import pytest

from reshelf import FeatureGroup, Reranker, SparseScores, TrainableSource
from reshelf.api.registry import allow_imports
from reshelf.features.registry import FEATURE_REGISTRY
from reshelf.rerank.registry import RERANKERS
from reshelf.testing import CandidateSourceContract, FeatureGroupContract, RerankerContract
from reshelf.testing.source_contract import get_harness

PARAMETERS = {
    "weighted": {"parts": ["remind", "trend"]},
    "cascade": {"parts": ["fm_filter", "trend"]},
    "lambdamart": {"max_cases": 150, "trees": 25},
    "deeprank": {"epochs": 1},
}


class TestBuiltinFeatureGroups(FeatureGroupContract):
    @pytest.fixture(params=list(FEATURE_REGISTRY))
    def configured_table(self, request):
        return {"method": request.param}


class TestBuiltinRerankers(RerankerContract):
    @pytest.fixture(params=list(RERANKERS))
    def configured_table(self, request):
        return {"method": request.param, **PARAMETERS.get(request.param, {})}


@dataclass(kw_only=True)
class CallCountFeatures(FeatureGroup):
    columns = ("call_count",)

    def compute_features(self, context, offers, out):
        out[0] = self.call_count = getattr(self, "call_count", 0) + 1


@dataclass(kw_only=True)
class NanReranker(Reranker):
    def score(self, candidates):
        return candidates.offers["price"]


@dataclass(kw_only=True)
class PerSessionSource(TrainableSource):
    def fit_parameters(self, dataset):
        return {"lengths": np.bincount(dataset.sessions)}

    def score_items(self, context):
        return SparseScores.from_items([], [])


def get_table(contract, component_class):
    table = {"method": f"{__name__}:{component_class.__name__}"}
    with allow_imports():
        contract.registry.create_component(table)
    return table


def test_feature_contract_rejects_state_kept_between_requests():
    contract = FeatureGroupContract()
    with pytest.raises(AssertionError):
        contract.test_features_do_not_depend_on_earlier_requests(get_table(contract, CallCountFeatures))


def test_reranker_contract_rejects_nan_score(tmp_path):
    contract = RerankerContract()
    with pytest.raises(ValueError, match="got nan"):
        contract.test_reranker_scores_and_serves_every_request(get_table(contract, NanReranker), tmp_path)


def test_source_contract_rejects_model_with_row_per_session():
    contract = CandidateSourceContract()
    table = get_table(contract, PerSessionSource)
    with pytest.raises(AssertionError, match="row per visitor"):
        contract.test_loaded_source_gives_same_scores_under_other_indices(table, get_harness().fit_source("", **table))
