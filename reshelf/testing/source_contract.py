"""The contract of `CandidateSource` and `TrainableSource`."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from reshelf.api.config import CONFIG_FILE_NAME
from reshelf.candidates.base import CandidateSource, TrainableSource
from reshelf.candidates.registry import SOURCES
from reshelf.shop import Shop
from reshelf.testing.base_contract import PIPELINE, ComponentContract, Table
from reshelf.testing.harness import SourceTestHarness, build_events, generate_planted_sessions

SESSIONS = generate_planted_sessions()
# Empty, short, with repeated and unknown items, and longer than the history limit.
HISTORIES = [[], ["c1-0"], ["c2-1", "c2-2"], ["c3-0", "new", "c3-1", "c3-0"], ["new"], ["c4-1", "c5-2"] * 150]


@cache
def get_harness() -> SourceTestHarness:
    return SourceTestHarness(SESSIONS)


@cache
def _fit_source_once(encoded_table: str) -> CandidateSource:
    return get_harness().fit_source("", **json.loads(encoded_table))


class CandidateSourceContract(ComponentContract):
    """The source is fitted on `SESSIONS`, which hold only views, in a shop without a catalog."""

    registry = SOURCES

    @pytest.fixture
    def source(self, table: Table) -> CandidateSource:
        return _fit_source_once(json.dumps(table))

    @pytest.mark.parametrize("k", [0, 3, 1000])
    def test_get_top_k_returns_highest_scores(self, source: CandidateSource, k: int) -> None:
        harness = get_harness()
        for history in HISTORIES:
            context = harness.build_context(history)
            items = context.get_item_indices([*harness.state.id_maps.items.index_by_id, "new", "unknown"])
            item_scores = source.score_items(context)
            top_items, columns = item_scores.get_top_k(k), item_scores.get_scores(items)
            assert top_items.dtype == np.int32
            assert len(set(top_items)) == len(top_items) <= k
            assert set(top_items) <= set(items[:-1])
            assert columns.dtype == np.float32
            assert columns.shape == (len(source.columns), len(items))
            assert not np.isinf(columns).any()
            assert np.isnan(columns[0, -1])
            other_scores = np.fmax(columns[0, ~np.isin(items, top_items)], -np.inf)
            if len(top_items) < k:
                assert not (other_scores > 0).any()
            if len(top_items):
                assert item_scores.get_scores(top_items)[0].min() >= other_scores.max() - 1e-5

    def test_scores_do_not_depend_on_other_items_or_earlier_requests(self, source: CandidateSource) -> None:
        harness = get_harness()
        context = harness.build_context(HISTORIES[2])
        items = context.get_item_indices(list(harness.state.id_maps.items.index_by_id))
        expected = source.score_items(context).get_scores(items)
        source.score_items(harness.build_context(HISTORIES[3])).get_top_k(5)
        item_scores = source.score_items(context)
        np.testing.assert_array_equal(item_scores.get_scores(items[::-3].copy()), expected[:, ::-3])
        assert item_scores.get_scores(items[:0]).shape == (len(source.columns), 0)

    @pytest.mark.parametrize("sessions", [[], [["a"]], [["a", "a"]], [["a", "b"], ["b"]]], ids=str)
    def test_source_accepts_tiny_dataset(self, table: Table, sessions: list[list[str]]) -> None:
        harness = SourceTestHarness(sessions)
        source = harness.fit_source("", **table)
        for history in ([], ["a"], ["z"]):
            context = harness.build_context(history)
            item_scores = source.score_items(context)
            assert set(context.get_item_ids(item_scores.get_top_k(10))) <= {"a", "b", "z"}
            assert not np.isinf(item_scores.get_scores(context.get_item_indices(["a", "b", "z"]))).any()

    def test_second_fit_gives_same_scores_and_model(self, table: Table, source: CandidateSource) -> None:
        harness = get_harness()
        refitted = harness.fit_source("", **table)
        assert harness.get_scores(refitted, HISTORIES[2]) == harness.get_scores(source, HISTORIES[2])
        if isinstance(source, TrainableSource) and isinstance(refitted, TrainableSource):
            np.testing.assert_equal(refitted.save(harness.state), source.save(harness.state))

    def test_loaded_source_gives_same_scores_under_other_indices(self, table: Table, source: CandidateSource) -> None:
        harness, other_harness = get_harness(), SourceTestHarness()
        for item_id in reversed(harness.state.id_maps.items.index_by_id):
            other_harness.state.id_maps.items.get_or_insert(item_id)
        other_harness.observe(build_events(SESSIONS))
        loaded = SOURCES.create_component(table)
        if isinstance(source, TrainableSource) and isinstance(loaded, TrainableSource):
            arrays = source.save(harness.state)
            for value in arrays.values():
                _assert_storable_without_visitors(value)
            loaded.load(arrays, other_harness.state)
        for history in HISTORIES:
            assert other_harness.get_scores(loaded, history) == pytest.approx(harness.get_scores(source, history))

    def test_shop_trains_and_serves_source(self, table: Table, tmp_path: Path) -> None:
        config = {"pipelines": {PIPELINE: {"sources": {"custom": table}}}}
        (tmp_path / CONFIG_FILE_NAME).write_text(tomlkit.dumps(config))
        with Shop(tmp_path) as shop:
            shop.observe(build_events(SESSIONS[:60]))
            shop.train(PIPELINE)
            ranking = shop.recommend(5, goal="view", item="c1-1", user="user-3", pipeline=PIPELINE)
            assert ranking.pipeline == PIPELINE
            assert len(set(ranking.items) - {"c1-1"}) == 5
            item_ids = ["new", "c1-2", "c7-0"]
            assert sorted(shop.rank(item_ids, user="user-3", pipeline=PIPELINE).items) == sorted(item_ids)


def _assert_storable_without_visitors(value: np.ndarray | str) -> None:
    if isinstance(value, str):
        assert "user-" not in value and "session-" not in value, "a model must not hold visitor ids"
    else:
        assert value.dtype != object, "a model must load without pickle"
        assert not {len(SESSIONS), len(SESSIONS) // 2} & set(value.shape), "a model must not have a row per visitor"
