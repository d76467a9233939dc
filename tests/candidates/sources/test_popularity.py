from collections import Counter

import pytest

from reshelf.testing.harness import SourceTestHarness
from tests.candidates.helpers import generate_random_sessions

SESSIONS = generate_random_sessions(0)


@pytest.fixture(scope="module")
def harness():
    return SourceTestHarness(SESSIONS)


def compute_item_fractions(sessions):
    counts = Counter(item for session in sessions for item in session)
    return {item: count / counts.total() for item, count in counts.items()}


def test_pop_scores_fraction_of_all_interactions(harness):
    assert harness.get_scores(harness.fit_source("pop")) == pytest.approx(compute_item_fractions(SESSIONS))


def test_rpop_scores_fraction_of_recent_interactions(harness):
    expected = compute_item_fractions(SESSIONS[-13:])  # Sessions are one hour apart.
    assert harness.get_scores(harness.fit_source("rpop", days=0.5)) == pytest.approx(expected)


def test_spop_adds_session_counts_to_overall_fractions(harness):
    fractions = compute_item_fractions(SESSIONS)
    expected = fractions | {"i9": 2 + fractions["i9"], "i3": 1 + fractions["i3"]}
    assert harness.get_scores(harness.fit_source("spop"), ["i9", "i3", "i9"]) == pytest.approx(expected)
