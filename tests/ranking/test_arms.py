"""Assignment of users and sessions to experiment arms."""

import threading
from collections import Counter

import pytest

from reshelf import Shop
from reshelf.ranking.arms import hash_to_arm
from tests.integration.servers import wait_until
from tests.ranking.helpers import INPUT_LIST, NOON, get_arm, open_configured_shop, open_experiment_shop


def test_hash_to_arm_follows_weights_and_moves_visitors_only_to_increased_arm():
    visitors = list(map(str, range(6_000)))
    before = [hash_to_arm({"a": 1, "b": 2, "c": 3}, visitor) for visitor in visitors]
    after = [hash_to_arm({"a": 2, "b": 2, "c": 3}, visitor) for visitor in visitors]
    assert Counter(before) == pytest.approx({"a": 1_000, "b": 2_000, "c": 3_000}, abs=120)
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"a"}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_arm_is_stable_across_login_and_new_weights(tmp_path, is_compacted):
    with open_experiment_shop(tmp_path) as shop, Shop(tmp_path) as replica:
        get_arm(replica, user="anyone")
        arms = [get_arm(shop, session=f"s{n}", shown=1) for n in range(16)]
        assert [get_arm(shop, session=f"s{n}", user=f"u{n}") for n in range(16)] == arms
        shop.observe([{"type": "cart", "item": "a", "session": f"s{n}", "user": f"u{n}"} for n in range(16)])
        if is_compacted:
            shop.log.compact()
        assert [get_arm(replica, session=f"later{n}", user=f"u{n}") for n in range(16)] == arms
    with open_experiment_shop(tmp_path, control_weight=0) as shop:
        assert [get_arm(shop, user=f"u{n}") for n in range(16)] == arms
        assert [get_arm(shop, session=f"s{n}") for n in range(16)] == arms
        assert {get_arm(shop, user=f"unseen{n}") for n in range(16)} == {"spring/new"}


def test_arm_of_user_is_independent_of_shared_session_id_and_new_device(tmp_path):
    with open_experiment_shop(tmp_path) as shop:
        arms = [get_arm(shop, user=f"u{n}", session="1", shown=1) for n in range(16)]
        assert len(set(arms)) == 2
        anonymous_arms = [get_arm(shop, session=f"phone{n}", shown=1) for n in range(16)]
        assert [get_arm(shop, user=f"u{n}", session=f"phone{n}", shown=1) for n in range(16)] == anonymous_arms != arms
        assert [get_arm(shop, user=f"u{n}", session=f"next{n}") for n in range(16)] == arms


def test_arm_is_reassigned_without_log_scan_when_user_is_erased(tmp_path, monkeypatch):
    with open_experiment_shop(tmp_path, new_weight=0) as shop:
        assert {get_arm(shop, user=user, session=f"{user}'s", shown=1) for user in "uv"} == {"spring/control"}
        shop.rank(INPUT_LIST, session="u's", shown=1)
    with open_experiment_shop(tmp_path, control_weight=0) as shop:
        assert get_arm(shop, user="u") == "spring/control"
        shop.forget("u")
        monkeypatch.setattr(shop.log, "scan_events", lambda: pytest.fail("scan_events was called on the request path"))
        assert get_arm(shop, session="u's") == "spring/new"
        assert [get_arm(shop, user=user) for user in "uv"] == ["spring/new", "spring/control"]


def test_arm_is_reassigned_after_background_scan_when_events_expire(tmp_path, monkeypatch):
    with open_experiment_shop(tmp_path, new_weight=0) as shop:
        get_arm(shop, user="old", shown=1, time=NOON)
        get_arm(shop, user="recent", shown=1)
    with open_experiment_shop(tmp_path, control_weight=0) as shop:
        assert get_arm(shop, user="old") == "spring/control"
        with open_configured_shop(tmp_path, "store.retention_days = 30") as maintainer:
            maintainer.maintain()
        scan_events, scan_threads = shop.log.scan_events, []

        def record_scan():
            scan_threads.append(threading.current_thread())
            return scan_events()

        monkeypatch.setattr(shop.log, "scan_events", record_scan)
        wait_until(lambda: get_arm(shop, user="old") == "spring/new")
        assert get_arm(shop, user="recent") == "spring/control"
        assert threading.current_thread() not in scan_threads
