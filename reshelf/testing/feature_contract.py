"""The contract of `FeatureGroup`."""

from pathlib import Path

import numpy as np

from reshelf.core.jit import Floats, Records
from reshelf.features.base import FeatureGroup
from reshelf.features.registry import FEATURE_REGISTRY
from reshelf.state.request_context import RequestContext
from reshelf.testing.base_contract import (
    PIPELINE,
    ComponentContract,
    Table,
    get_simulated_state,
    iter_requests,
    open_simulated_shop,
)


class FeatureGroupContract(ComponentContract):
    registry = FEATURE_REGISTRY

    def test_features_are_finite_or_missing(self, table: Table) -> None:
        group = FEATURE_REGISTRY.create_component(table)
        for context, offers in iter_requests(get_simulated_state()):
            assert not np.isinf(_compute_features(group, context, offers)).any()

    def test_features_do_not_depend_on_earlier_requests(self, table: Table) -> None:
        group = FEATURE_REGISTRY.create_component(table)
        requests = list(iter_requests(get_simulated_state()))
        expected = [_compute_features(group, *request) for request in requests]
        actual = [_compute_features(group, *request) for request in reversed(requests)]
        np.testing.assert_equal(actual[::-1], expected)

    def test_compute_features_leaves_offers_unchanged(self, table: Table) -> None:
        context, offers = next(iter_requests(get_simulated_state()))
        expected = offers.tobytes()
        _compute_features(FEATURE_REGISTRY.create_component(table), context, offers)
        assert offers.tobytes() == expected

    def test_feature_rows_include_its_columns(self, table: Table, tmp_path: Path) -> None:
        with open_simulated_shop(tmp_path, {"features": {"custom": table}, "reranker": "rules"}) as shop:
            rows = shop.feature_rows("lists", pipeline=PIPELINE, max_cases=5)
        assert {f"custom.{column}" for column in FEATURE_REGISTRY.create_component(table).columns} <= set(rows.columns)


def _compute_features(group: FeatureGroup, context: RequestContext, offers: Records) -> Floats:
    out = np.full((len(group.columns), len(offers)), np.nan, np.float32)
    group.compute_features(context, offers, out)
    return out
