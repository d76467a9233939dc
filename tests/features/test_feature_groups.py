"""Feature groups against reference implementations, on small random logs that arrive out of order."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from reshelf.api.requests import Offer, RankRequest
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.events.validation import parse_event, parse_item
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

START = datetime(2024, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
ITEMS = [f"i{index}" for index in range(12)]
BRANDS = {item: "abc"[index % 3] for index, item in enumerate(ITEMS)}
SEEDS = range(5)


def apply_events(state, events):
    state.apply_events(state.id_maps.encode_events([parse_event(event) for event in events]))


def build_candidate_set(state, items, **request):
    context = RequestContext.from_request(state, RankRequest(items=items, **request), "list")
    return CandidateSet(context, FeatureSchema(), context.resolve_offers(items)[1])


def build_random_log(seed):
    """Return a state and its events, which have no session ids and gaps around SESSION_TIMEOUT. Items come last."""
    rng, events = random.Random(seed), []
    for user in "uvw":
        time = START
        for _ in range(30):
            time += timedelta(minutes=rng.choice([1, 2, 29, 31, 3_000]), seconds=rng.random())
            event_type = rng.choice(["view", "view", "view", "cart"])
            events.append({"time": time, "type": event_type, "item": rng.choice(ITEMS), "user": user})
    state = OnlineState()
    for event in rng.sample(events, len(events)):
        apply_events(state, [event])
    state.apply_item_updates([parse_item({"item": item, "brand": brand}) for item, brand in BRANDS.items()])
    return state, events


def iter_user_history(events, user):
    """Yield each of the user's events, newest first, with its `sessions_ago`."""
    user_events = sorted(
        (event for event in events if event["user"] == user), key=lambda event: event["time"], reverse=True
    )
    sessions_ago = 0
    for later, event in zip([user_events[0], *user_events], user_events, strict=False):
        sessions_ago += later["time"] - event["time"] > timedelta(minutes=30)
        yield event, sessions_ago


@pytest.mark.parametrize("seed", SEEDS)
def test_reminder_and_intent_features_equal_reference(seed):
    state, events = build_random_log(seed)
    history = list(iter_user_history(events, "u"))
    now = history[0][0]["time"] + timedelta(minutes=1)
    candidates = build_candidate_set(state, ITEMS, user="u", time=now)
    for row, item in enumerate(ITEMS):
        views = [
            (event, sessions_ago)
            for event, sessions_ago in history
            if event["item"] == item and event["type"] == "view"
        ]
        expected = {
            "viewed_before": bool(views),
            "views": len(views),
            "days_since_last_view": (now - views[0][0]["time"]) / DAY if views else math.nan,
            "days_since_first_view": (now - views[-1][0]["time"]) / DAY if views else math.nan,
            "sessions_since_last_view": views[0][1] if views else math.nan,
            "sessions_since_first_view": views[-1][1] if views else math.nan,
            "in_cart": any(event["item"] == item and event["type"] == "cart" for event, _ in history),
            "color_ratio_1": math.nan,
        }
        for span in (1, 2, 3):
            is_same_brand = [
                BRANDS[event["item"]] == BRANDS[item] for event, sessions_ago in history if sessions_ago < span
            ]
            expected[f"brand_ratio_{span}"] = sum(is_same_brand) / len(is_same_brand)
        actual = {name: candidates.get_feature(name)[row] for name in expected}
        assert actual == pytest.approx({name: float(value) for name, value in expected.items()}, 1e-5, nan_ok=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("horizon", "days"), [("day", 1), ("week", 7), ("month", 30)])
def test_popularity_features_equal_reference(seed, horizon, days):
    state, events = build_random_log(seed)
    latest, decayed_counts = max(event["time"] for event in events), Counter()
    for event in events:
        decayed_counts[event["item"]] += math.exp((event["time"] - latest) / (days * DAY))
    candidates, total = build_candidate_set(state, ITEMS), decayed_counts.total() + 1
    expected_by_brand = [
        sum(decayed_counts[other] for other in ITEMS if BRANDS[other] == BRANDS[item]) / total for item in ITEMS
    ]
    expected = [decayed_counts[item] / total for item in ITEMS]
    assert candidates.get_feature(f"popularity_{horizon}") == pytest.approx(expected, 1e-4)
    assert candidates.get_feature(f"brand_popularity_{horizon}") == pytest.approx(expected_by_brand, 1e-4)


def test_discount_features_are_stated_inferred_or_missing():
    state = OnlineState()
    apply_events(state, [{"time": START, "type": "view", "item": "usual", "user": "v", "price": 100}])
    apply_events(state, [{"time": START, "type": "view", "item": "seen", "user": "u", "price": 50}])
    offers = [Offer("stated", 75, 100), Offer("usual", 50), Offer("seen", 45), Offer("unknown", 5), Offer("free")]
    candidates, nan = build_candidate_set(state, offers, user="u"), math.nan
    assert candidates.get_feature("stated_discount") == pytest.approx([0.25, nan, nan, nan, nan], nan_ok=True)
    assert candidates.get_feature("price_drop") == pytest.approx([nan, 0.5, 0.1, nan, nan], nan_ok=True)
    assert candidates.get_feature("drop_since_seen") == pytest.approx([nan, nan, 0.1, nan, nan], 1e-5, nan_ok=True)
    assert candidates.get_feature("discount_level") == pytest.approx([2, 3, 1, nan, nan], nan_ok=True)


def test_list_features_are_relative_to_last_interaction():
    state = OnlineState()
    events = [{"time": START + n * DAY, "type": "view", "item": item, "user": "u"} for n, item in enumerate("db")]
    apply_events(state, events)
    offers = [Offer(item, 2.0**n, score=8 - n) for n, item in enumerate("abcde")]
    candidates = build_candidate_set(state, offers, user="u")
    assert candidates.get_feature("places_from_last").tolist() == [-1, 0, 1, 2, 3]
    assert candidates.get_feature("places_from_deepest").tolist() == [-3, -2, -1, 0, 1]
    assert candidates.get_feature("untouched_rank").tolist() == [1, 0, 2, 0, 3]
    assert candidates.get_feature("price_against_list") == pytest.approx([0.25, 0.5, 1, 2, 4])
    assert candidates.get_feature("engine_score") == pytest.approx([1, 7 / 8, 6 / 8, 5 / 8, 4 / 8])
