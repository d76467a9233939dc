"""The item-to-item sources against their reference implementations."""

import pytest

from benchmarks import sources_reference as reference
from reshelf.testing.harness import SourceTestHarness
from tests.candidates.helpers import generate_random_sessions
from tests.candidates.sources.queries import generate_query_sessions


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "parameters"), [("ar", {}), ("mc", {}), ("sr", {}), ("sr", {"steps": 2}), ("iknn", {"shrink": 3})]
)
def test_item_to_item_scores_match_reference(name, parameters, seed):
    sessions = generate_random_sessions(seed)
    harness, rules = SourceTestHarness(sessions), getattr(reference, name)(sessions, **parameters)
    source = harness.fit_source(name, items=3, fade=0.4, **parameters)
    for session in generate_query_sessions(seed):
        expected = reference.score_from_recent_items(rules, session, 3, 0.4)
        assert harness.get_scores(source, session) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["ar", "mc", "sr", "iknn"])
def test_item_to_item_keeps_top_rules_of_each_item(name):
    sessions = generate_random_sessions(0)
    harness = SourceTestHarness(sessions)
    source = harness.fit_source(name, rules=4)
    for item, expected in getattr(reference, name)(sessions, rules=4).items():
        actual = harness.get_scores(source, [item])
        assert sorted(actual.values()) == pytest.approx(sorted(expected.values()), rel=1e-4)
