"""Every built-in source meets the contract that plug-ins are tested against, and finds planted patterns."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reshelf import InputError, NotTrainedError, Shop
from reshelf.candidates.registry import SOURCES, create_source
from reshelf.testing import CandidateSourceContract
from reshelf.testing.harness import SourceTestHarness, build_events
from reshelf.testing.source_contract import SESSIONS, get_harness

# These ignore which items occur together.
NON_COLLABORATIVE = {"recent", "trending", "pop", "rpop", "spop", "content"}
# These learn which items occur together, but not in which order.
UNORDERED = {*"graph embedding ar iknn sknn ssknn vsknn stan vstan bpr weighted switching".split()}  # noqa: SIM905


def get_top_unseen_items(source, history):
    scores = get_harness().get_scores(source, history)
    return sorted(scores.keys() - history, key=scores.get, reverse=True)


class TestBuiltinSources(CandidateSourceContract):
    @pytest.fixture(params=list(SOURCES))
    def configured_table(self, request):
        return {"method": request.param}

    @pytest.mark.parametrize(
        "configured_table", [name for name in SOURCES if name not in NON_COLLABORATIVE], indirect=True
    )
    def test_source_learns_planted_sequence(self, table, source):
        k = 3 if table["method"] in UNORDERED else 1
        for chain in range(8):
            assert f"c{chain}-3" in get_top_unseen_items(source, [f"c{chain}-1", f"c{chain}-2"])[:k]


@pytest.mark.parametrize("reranker", ["remind", "lambdamart"])
def test_evaluate_combines_each_source_family_with_reranker(reranker, tmp_path):
    names = [f"{source}+{reranker}" for source in ("spop", "ct", "vstan", "fossil", "stamp", "weighted")]
    with Shop(tmp_path) as shop:
        shop.observe(build_events(SESSIONS))
        table = shop.evaluate(names, tasks=["next"]).table()
    assert table.filter(table["pipeline"].is_in(names))["hr"].gt(0).sum() == len(names)


@pytest.mark.parametrize(("name", "parameter", "value"), [("rpop", "days", float("inf")), ("bpr", "seed", -1)])
def test_create_source_rejects_value_that_would_fail_later(name, parameter, value):
    with pytest.raises(InputError, match=parameter):
        create_source(name, {parameter: value})


def test_embedding_does_not_depend_on_thread_count():
    harness = SourceTestHarness(np.random.default_rng(0).integers(3_000, size=(1_500, 4)).astype(str).tolist())
    vectors = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            vectors.append(harness.fit_source("embedding").model["vectors"])
    assert np.array_equal(*vectors)


def test_bpr_names_learning_rate_when_it_diverges():
    with pytest.raises(NotTrainedError, match="learning_rate"):
        get_harness().fit_source("bpr", learning_rate=100)


def test_bpr_learns_by_session():
    harness = get_harness()
    by_user, by_session = harness.fit_source("bpr"), harness.fit_source("bpr", by_user=False)
    for chain in range(8):
        history = [f"c{chain}-1", f"c{chain}-2"]
        assert f"c{chain}-3" in get_top_unseen_items(by_session, history)[:3]
        assert harness.get_scores(by_session, history) != harness.get_scores(by_user, history)
