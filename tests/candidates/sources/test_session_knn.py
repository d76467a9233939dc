"""The session k-NN variants against their reference implementations."""

from datetime import timedelta

import pytest

from benchmarks import sources_reference as reference
from reshelf.testing.harness import START, SourceTestHarness, build_events
from tests.candidates.helpers import generate_random_sessions
from tests.candidates.sources.queries import generate_query_sessions

# With these values, no decay over whole steps equals a decay over whole hours, so the two cause no ties.
STAN_PARAMETERS = {"query_steps": 3.07, "days": 1.93, "item_steps": 1.5}


# Rounding breaks ties between weighted neighbors arbitrarily, so `k` is small only where the order is unambiguous.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("sknn", {"k": 500, "sample": 7}),
        ("ssknn", {"k": 500, "sample": 500, "match_power": 1.5}),
        ("sfsknn", {"k": 500, "sample": 20}),
        ("vsknn", {"k": 500, "sample": 30, "query_power": 2, "match_power": 1, "cosine": False, "idf": 2}),
        ("vsknn", {"k": 10, "sample": 30, "query_power": 0, "match_power": 3, "cosine": False, "idf": 0}),
        ("vsknn", {"k": 500, "sample": 30, "query_power": 1, "match_power": 0, "cosine": True, "idf": 0}),
        ("stan", {"k": 12, "sample": 40, **STAN_PARAMETERS}),
        ("vstan", {"k": 12, "sample": 40, "match_steps": 2, "idf": 5, **STAN_PARAMETERS}),
    ],
)
def test_session_knn_scores_match_reference(name, parameters, seed):
    sessions = generate_random_sessions(seed)
    harness = SourceTestHarness(sessions)
    reference_knn = reference.SessionKnn(sessions, [hour / 24 for hour in range(len(sessions))])
    source = harness.fit_source(name, **parameters)
    for session in generate_query_sessions(seed):
        expected = getattr(reference_knn, name)(session, **parameters)
        assert harness.get_scores(source, session) == pytest.approx(expected, rel=1e-4)


def test_sknn_matches_published_algorithm_when_nothing_is_truncated():
    sessions = generate_random_sessions(0)
    harness, reference_knn = SourceTestHarness(sessions), reference.SessionKnn(sessions, range(len(sessions)))
    source = harness.fit_source("sknn", k=500)
    for session in generate_query_sessions(0):
        expected = reference_knn.sknn_by_intersection(session, k=500)
        assert harness.get_scores(source, session) == pytest.approx(expected, rel=1e-4)


def test_sknn_uses_new_session_as_neighbor_of_other_sessions_only():
    harness = SourceTestHarness([["a", "b"]])
    source = harness.fit_source("sknn")
    harness.observe({"type": "view", "item": item, "session": "live"} for item in "ac")
    assert harness.get_scores(source, ["a"]).keys() == {"a", "b", "c"}
    assert harness.get_scores(source, session="live").keys() == {"a", "b"}


def test_sknn_excludes_single_item_sessions_from_neighbors():
    harness = SourceTestHarness([["a", "b", "c"], *[["a"]] * 10])
    assert harness.get_scores(harness.fit_source("sknn", k=3), ["a"]).keys() == {"a", "b", "c"}


@pytest.mark.parametrize(("session_count", "expected"), [(1, "cd"), (2, "abcd")])
def test_sknn_merges_latest_sessions_of_visitor_into_query(session_count, expected):
    sessions = [["a", "b"], ["c", "d"], ["a"], ["c"]]  # The last two belong to one user.
    harness, last_event = SourceTestHarness(sessions), build_events(sessions)[-1]
    request = {field: last_event[field] for field in ("user", "session", "time")}
    actual = harness.get_scores(harness.fit_source("sknn", sessions=session_count), **request)
    assert actual.keys() == set(expected)


def test_stan_scores_are_independent_of_request_time():
    harness = SourceTestHarness(generate_random_sessions(0))
    source = harness.fit_source("stan")
    expected = harness.get_scores(source, ["i1"], time=START)
    assert harness.get_scores(source, ["i1"], time=START + timedelta(days=900)) == expected
