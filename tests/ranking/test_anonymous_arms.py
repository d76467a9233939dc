"""Experiment arms across a login."""

import json
from collections import Counter

import pytest

from reshelf import Shop
from reshelf.ranking.arms import hash_to_arm
from tests.ranking.helpers import NOON, get_arm, make_event, open_experiment_shop, run_experiment_command

VISITORS = range(12)


def get_hashed_arms(prefix):
    arms = [hash_to_arm({"spring/control": 1, "spring/new": 1}, f"{prefix}{n}") for n in VISITORS]
    assert len(set(arms)) == 2
    return arms


def format_ids(index, fields):
    return {name: f"{value}{index}" if isinstance(value, str) else value for name, value in fields.items()}


def get_arms(shop, **fields):
    """Return each visitor's arm. The visitor's index is appended to the ids."""
    return [get_arm(shop, **format_ids(n, fields)) for n in VISITORS]


def observe_views(shop, **fields):
    shop.observe([{"type": "view", "item": "a", **format_ids(n, fields)} for n in VISITORS])


def get_restarted_arms(shop, **fields):
    with Shop(shop.directory) as restarted:
        return get_arms(restarted, **fields)


@pytest.fixture
def shop(tmp_path):
    with open_experiment_shop(tmp_path) as shop:
        yield shop


@pytest.mark.parametrize("shown", [None, 1])
@pytest.mark.parametrize("login_session", ["s", "rotated", None])
def test_arm_passes_from_anonymous_id_to_user(shop, shown, login_session):
    expected = get_arms(shop, anonymous_id="d", session="s", shown=shown)
    assert expected == get_hashed_arms("d") != get_hashed_arms("u")
    assert get_restarted_arms(shop, user="u", anonymous_id="d", session=login_session) == expected
    observe_views(shop, user="u", anonymous_id="d", session=login_session)
    for read_arms in (get_arms, get_restarted_arms):
        assert read_arms(shop, user="u") == read_arms(shop, user="u", anonymous_id="phone", session="later") == expected


def test_arm_is_stable_when_anonymous_visitor_has_only_a_session_and_no_logged_list(shop):
    assert get_arms(shop, session="s") == get_arms(shop, user="u", session="s", shown=1) == get_hashed_arms("s")
    assert get_restarted_arms(shop, user="u") == get_hashed_arms("s")


@pytest.mark.parametrize("shown", [None, 1])
def test_arm_is_stable_in_session_when_users_with_other_arms_share_a_device(shop, shown):
    arms_by_user = {user: get_arms(shop, user=user, shown=1) for user in "uv"}
    expected = get_arms(shop, anonymous_id="d", session="s", shown=shown)
    observe_views(shop, anonymous_id="d", session="s")
    for user in ("u", None, "v"):
        assert get_restarted_arms(shop, user=user, anonymous_id="d", session="s") == expected
        assert get_arms(shop, user=user, anonymous_id="d", session="s", shown=shown) == expected
        observe_views(shop, user=user, anonymous_id="d", session="s")
    for user in "uv":
        assert get_arms(shop, user=user, anonymous_id="d", session=f"next-{user}") == arms_by_user[user] != expected


def test_arm_of_existing_user_is_unchanged_when_anonymous_id_is_added(shop):
    assert get_arms(shop, user="u", session="old") == get_hashed_arms("u")
    observe_views(shop, user="u", session="old")
    assert get_arms(shop, user="u", session="s", anonymous_id="d") == get_hashed_arms("u")
    observe_views(shop, user="u", session="s", anonymous_id="d")
    assert get_restarted_arms(shop, user="u", session="next", anonymous_id="d") == get_hashed_arms("u")


def test_arm_of_anonymous_id_survives_new_weights_until_erased(tmp_path):
    with open_experiment_shop(tmp_path, new_weight=0) as shop:
        get_arm(shop, anonymous_id="d", session="s", shown=1)
    with open_experiment_shop(tmp_path, control_weight=0) as shop:
        assert get_arm(shop, anonymous_id="d", session="next") == "spring/control"
        shop.forget(anonymous_ids=["d"])
        assert get_arm(shop, anonymous_id="d", session="next") == "spring/new"


def test_report_counts_anonymous_visitor_and_user_as_one_visitor(shop):
    arms = get_arms(shop, anonymous_id="d", session="s", shown=1, time=NOON)
    get_arms(shop, anonymous_id="d", session="second", shown=1, time=NOON)
    get_arms(shop, user="u", anonymous_id="d", session="third", shown=1, time=NOON)
    shop.observe([make_event("purchase", "a", user=f"u{n}", session=f"phone{n}", price=10) for n in VISITORS])
    shop.observe([make_event("click", "a", session=f"s{n}") for n in VISITORS])
    report = json.loads(run_experiment_command(shop.directory, "--json"))["experiment"]
    assert {f"spring/{result['arm']}": result["visitors"] for result in report["arms"]} == Counter(arms)
    for result in report["arms"]:
        assert [measure["value"] for measure in result["measures"].values()] == [1, 1, 10]
    assert report["crossed"] == 0


def test_report_counts_one_visitor_when_anonymous_id_is_sent_as_user(shop):
    get_arm(shop, user="cookie", shown=1, time=NOON)
    shop.observe([make_event("click", "a", user="cookie", anonymous_id="cookie")])
    [result] = json.loads(run_experiment_command(shop.directory, "--json"))["experiment"]["arms"]
    assert (result["visitors"], result["measures"]["clicks"]["value"]) == (1, 1)
