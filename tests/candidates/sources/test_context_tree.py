import pytest

from benchmarks import sources_reference as reference
from reshelf.testing.harness import SourceTestHarness
from tests.candidates.helpers import generate_random_sessions


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("parameters", [{"depth": 1, "prior": 10}, {"depth": 4, "prior": 2}])
def test_context_tree_scores_match_reference(parameters, seed):
    sessions = generate_random_sessions(seed, items=8)
    harness, tree = SourceTestHarness(sessions), reference.ContextTree(sessions, **parameters)
    source = harness.fit_source("ct", **parameters)
    for session in [[], ["i1", "new", "i0"], *sessions[:30]]:
        assert harness.get_scores(source, session) == pytest.approx(tree.get_scores(session), rel=1e-4)


def test_context_tree_uses_longer_context_when_last_item_is_ambiguous():
    harness = SourceTestHarness([["a", "x", "b"], ["c", "x", "d"]] * 20)
    source = harness.fit_source("ct")
    for session, next_item in ("ax", "b"), ("cx", "d"):
        assert harness.get_scores(source, session)[next_item] > 0.7
