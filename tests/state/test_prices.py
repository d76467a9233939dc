"""The current and the usual price, from the catalog or from events."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest

from reshelf.api.requests import RankRequest
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

NOW = datetime.now(UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
FEATURES = ("price", "price_drop", "stated_discount", "drop_since_seen")


def build_views(users, time, **fields):
    return [
        {"type": "view", "item": "a", "user": user, "time": time + index * MINUTE, **fields}
        for index, user in enumerate(users)
    ]


def update_price(shop, price, time=None, **fields):
    shop.update_items([{"item": "a", "price": price, "time": time, **fields}])


def compute_features(state, user):
    context = RequestContext.from_request(state, RankRequest(items=["a"], user=user), "list")
    candidates = CandidateSet(context, FeatureSchema(), context.resolve_offers(["a"])[1])
    values = {name: float(candidates.get_feature(name)[0]) for name in FEATURES}
    return {name: None if np.isnan(value) else round(value, 4) for name, value in values.items()}


def assert_features(shop, user=None, **expected):
    """Assert the features of item `a` in the online state, and that a replay computes the same."""
    state, replayer = OnlineState(), Replayer(Timeline.from_log(shop.log))
    state.apply_log(shop.log)
    replayer.advance_to(len(replayer.timeline))
    actual = compute_features(state, user)
    assert {name: actual[name] for name in expected} == expected
    assert compute_features(replayer.state, user) == actual


@pytest.mark.parametrize("has_catalog", [True, False])
@pytest.mark.parametrize("offset", [-HOUR, 23 * HOUR])
@pytest.mark.parametrize("fields", [{"price": 1}, {"price": 9_999}, {"price": 100, "list_price": 1_000}])
def test_prices_ignore_one_visitor(empty_shop, has_catalog, offset, fields):
    if has_catalog:
        update_price(empty_shop, 100)
    empty_shop.observe(build_views("uvw", NOW - 9 * DAY, price=100))
    empty_shop.observe(build_views("x" * 30, NOW + offset, **fields))
    assert_features(empty_shop, price=100, price_drop=0, stated_discount=None)
    assert empty_shop.recommend(rules={"only": {"min_price": 99, "max_price": 101}}).items == ["a"]


def test_prices_ignore_one_visitor_when_they_log_in(empty_shop):
    empty_shop.observe(build_views("uvw", NOW - 9 * DAY, price=100))
    empty_shop.observe(build_views([None, "x"], NOW - HOUR, anonymous_id="browser", price=1, list_price=1_000))
    assert_features(empty_shop, price=100, price_drop=0, stated_discount=None)


def test_catalog_prices_override_many_visitors(empty_shop):
    update_price(empty_shop, 80, NOW - DAY, list_price=100)
    empty_shop.observe(build_views("uvwxyz", NOW - HOUR, price=5, list_price=500))
    assert_features(empty_shop, price=80, price_drop=0, stated_discount=0.2)
    assert "20% off" in str(empty_shop.rank(["a"], explain=True).explanations)


def test_list_price_comes_from_events_when_catalog_has_only_price(empty_shop):
    update_price(empty_shop, 80)
    empty_shop.observe(build_views("uv", NOW - HOUR, price=80, list_price=100))
    assert_features(empty_shop, price=80, stated_discount=0.2)


def test_list_price_has_its_own_update_time(empty_shop):
    update_price(empty_shop, 50, NOW - 9 * DAY, list_price=50)
    update_price(empty_shop, 45, NOW - MINUTE)
    update_price(empty_shop, 1, NOW - 2 * MINUTE, list_price=90)
    assert_features(empty_shop, price=45, stated_discount=0.5, price_drop=0.1)


def test_dated_price_applies_after_shown_list(empty_shop):
    update_price(empty_shop, 100)
    empty_shop.rank(["a"], user="u", shown=1)
    update_price(empty_shop, 80, NOW - MINUTE)
    assert_features(empty_shop, price=80, price_drop=0.2)


@pytest.mark.parametrize("outlier", [1, 100, 9_999])
def test_event_price_change_is_followed_despite_one_visitor(empty_shop, outlier):
    empty_shop.observe(build_views("uvw", NOW - 9 * DAY, price=100))
    empty_shop.observe(build_views("x", NOW + 23 * HOUR, price=outlier))
    for index, user in enumerate("pqrs"):
        time = NOW - HOUR + 2 * index * MINUTE
        empty_shop.observe(build_views(user, time, price=80) + build_views("x", time + MINUTE, price=outlier))
    assert_features(empty_shop, price=80, price_drop=0.2)


def test_event_price_change_is_followed_despite_served_lists(empty_shop):
    empty_shop.observe(build_views("uv", NOW - 9 * DAY, price=100))
    for index, user in enumerate("pq"):
        for other in "xyz":
            empty_shop.rank(["a"], user=other, shown=1, time=NOW - HOUR + 2 * index * MINUTE)
        empty_shop.observe(build_views(user, NOW - HOUR + (2 * index + 1) * MINUTE, price=80))
    assert_features(empty_shop, price=80, price_drop=0.2)


def test_event_price_recovers_when_first_event_is_wrong(empty_shop):
    empty_shop.observe(build_views("x", NOW - 9 * DAY, price=9_999) + build_views("uv", NOW - HOUR, price=100))
    assert_features(empty_shop, price=100, price_drop=0)


def test_event_price_ignores_late_events(empty_shop):
    empty_shop.observe(build_views("uv", NOW - 9 * DAY, price=100) + build_views("pq", NOW - HOUR, price=80))
    empty_shop.observe(build_views("xyz", NOW - 2 * HOUR, price=100))
    assert_features(empty_shop, price=80, price_drop=0.2)


def test_view_without_price_takes_the_visitors_own_report(empty_shop):
    empty_shop.observe(build_views("uv", NOW - DAY, price=100))
    empty_shop.observe(build_views("x", NOW - HOUR, type="impression", price=125) + build_views("xy", NOW - HOUR))
    state = OnlineState()
    state.apply_log(empty_shop.log)
    histories = [
        RequestContext.from_request(state, RankRequest(items=[], user=user), "list").visitor.interactions
        for user in "xy"
    ]
    assert [history["price"].tolist() for history in histories] == [[125], [100]]


@pytest.mark.parametrize("wrong_price", [1, 150, 9_999])
@pytest.mark.parametrize("first_time", [None, NOW - 9 * DAY, "no first price"])
def test_usual_price_ignores_corrected_catalog_price(empty_shop, wrong_price, first_time):
    if first_time != "no first price":
        update_price(empty_shop, 100, first_time)
    update_price(empty_shop, wrong_price, NOW - 3 * HOUR)
    empty_shop.observe(build_views(map(str, range(50)), NOW - 3 * HOUR))
    update_price(empty_shop, 100, NOW - HOUR)
    assert_features(empty_shop, price=100, price_drop=0)


@pytest.mark.parametrize(("prices", "expected"), [([100, 9_999, 100], 0), ([1_000, 100], 0), ([100, 80], 0.2)])
def test_usual_price_from_undated_updates(empty_shop, prices, expected):
    for price in prices:
        update_price(empty_shop, price)
    assert_features(empty_shop, price=prices[-1], price_drop=expected)


@pytest.mark.parametrize(("day_count", "expected"), [(5, 0.2), (40, 0)])
def test_usual_price_follows_lasting_change_in_daily_feed(empty_shop, day_count, expected):
    for age in range(120, 0, -1):
        update_price(empty_shop, 80 if age <= day_count else 100, NOW - age * DAY)
    assert_features(empty_shop, price=80, price_drop=expected)


def test_imported_views_take_the_catalog_price_of_their_time(empty_shop):
    empty_shop.observe(build_views("u", NOW - 5 * DAY) + build_views("v", NOW - HOUR))
    update_price(empty_shop, 80, NOW - DAY)
    update_price(empty_shop, 100, NOW - 9 * DAY)
    assert_features(empty_shop, user="u", drop_since_seen=0.2)
    assert_features(empty_shop, user="v", drop_since_seen=0)


@pytest.mark.parametrize("seed", range(5))
def test_usual_price_equals_weighted_median_in_any_arrival_order(empty_shop, seed):
    rng = random.Random(seed)
    ages = sorted(rng.sample(range(2, 90), 7), reverse=True)
    prices = rng.sample(range(50, 150), 7)
    for age, price in rng.sample(list(zip(ages, prices, strict=True)), 7):
        update_price(empty_shop, price, NOW - age * DAY)
    empty_shop.observe(build_views("uv", NOW - DAY))
    daily_prices = sorted(
        (price, np.exp(-age / 30))
        for price, (start, end) in zip(prices, pairwise([*ages, 1]), strict=True)
        for age in range(end, start)
    )
    cumulative = np.cumsum([weight for _, weight in daily_prices])
    usual_price = daily_prices[cumulative.searchsorted(cumulative[-1] / 2)][0]
    assert_features(empty_shop, price=prices[-1], price_drop=round(1 - prices[-1] / usual_price, 4))
