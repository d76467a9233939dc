"""The hybrid sources against the same arithmetic on their members' scores."""

from math import exp

import pytest

from reshelf import Shop
from reshelf.candidates.registry import create_source
from reshelf.errors import InputError
from reshelf.testing.harness import SourceTestHarness, build_events
from tests.candidates.helpers import generate_random_sessions

SESSION = ["i3", "i7"]


@pytest.fixture(scope="module")
def harness():
    return SourceTestHarness(generate_random_sessions(0))


def get_normalized_scores(harness, name, session=SESSION):
    scores = harness.get_scores(harness.fit_source(name), session)
    max_score = max(scores.values())
    return {item: exp(score - max_score) if name == "bpr" else score / max_score for item, score in scores.items()}


def rank_items(scores):
    return sorted(scores, key=scores.get, reverse=True)


def test_weighted_sums_normalized_member_scores(harness):
    weights = {"mc": 2, "vsknn": 0.5, "bpr": 1}
    hybrid = harness.fit_source("weighted", sources={name: {} for name in weights}, weights=list(weights.values()))
    scores = {name: get_normalized_scores(harness, name) for name in weights}
    expected = {item: sum(weights[name] * scores[name].get(item, 0) for name in weights) for item in scores["bpr"]}
    assert harness.get_scores(hybrid, SESSION) == pytest.approx(expected, rel=1e-4)


def test_cascade_reorders_each_shortlist_by_next_member(harness):
    hybrid = harness.fit_source("cascade", sources={"stan": {"candidates": 10}, "bpr": {"candidates": 4}, "vsknn": {}})
    first, second, third = (get_normalized_scores(harness, name) for name in ("stan", "bpr", "vsknn"))
    shortlist = rank_items({item: second[item] for item in rank_items(first)[:10]})
    expected = rank_items({item: third[item] for item in shortlist[:4]}) + shortlist[4:] + rank_items(first)[10:]
    assert rank_items(harness.get_scores(hybrid, SESSION)) == expected


def test_switching_selects_member_by_session_length(harness):
    hybrid = harness.fit_source("switching", sources={"mc": {}, "sknn": {}, "pop": {}}, lengths=[1, 2])
    for session, name in (SESSION[:1], "mc"), (SESSION, "sknn"), (SESSION * 2, "pop"), (["unknown"], "pop"):
        assert harness.get_scores(hybrid, session) == pytest.approx(get_normalized_scores(harness, name, session))


def test_hybrid_accepts_hybrid_as_member(harness):
    inner = {"method": "weighted", "sources": {"mc": {}, "sr": {}}}
    outer = harness.fit_source("switching", sources={"rules": inner, "pop": {}}, lengths=[5])
    expected = rank_items(harness.get_scores(harness.fit_source("rules", **inner), SESSION))
    assert rank_items(harness.get_scores(outer, SESSION)) == expected


@pytest.mark.parametrize(
    ("name", "parameters", "expected_message"),
    [
        ("weighted", {"weights": [1]}, "one for each of the 2 sources"),
        ("weighted", {"sources": {"sr": {}}}, "sources"),
        ("cascade", {"sources": {"sr": {}, "nope": {}}}, "'nope' is not a source"),
        ("cascade", {"sources": {"sr": {"stepz": 2}, "mc": {}}}, "stepz"),
        ("switching", {"lengths": [1, 2]}, "lengths"),
    ],
)
def test_hybrid_rejects_invalid_parameters(name, parameters, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_source(name, parameters)


@pytest.mark.parametrize(
    ("name", "parameter"), [("weighted", "sr.weight"), ("cascade", "vstan.candidates"), ("switching", "sr.length")]
)
def test_tune_searches_parameters_of_hybrid_and_members(name, parameter, tmp_path):
    with Shop(tmp_path) as shop:
        shop.observe(build_events(generate_random_sessions(0)))
        (trial,) = shop.tune(name, trials=1, tasks="next").trials
    assert {f"{name}.{parameter}", f"{name}.vstan.k"} <= trial["parameters"].keys()
