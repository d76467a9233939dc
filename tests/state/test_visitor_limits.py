"""What one visitor can add to the counters, the indexes and the training data of sources."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from reshelf.api.requests import Request
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.registry import create_source
from reshelf.events.schema import Event, Item, get_current_micros, to_frame
from reshelf.replay.timeline import Timeline
from reshelf.state.counters import ALL_TIME, CARTS, CLICKS, IMPRESSIONS, INTERACTIONS, PURCHASES, SESSIONS, TODAY
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

START = datetime(2024, 1, 1, tzinfo=UTC)
SECOND, DAY = timedelta(seconds=1), timedelta(days=1)
IDS_BY_VISITOR_KIND = {
    "session": lambda index: {"session": "s"},
    "user": lambda index: {"user": "u"},
    "user with many sessions": lambda index: {"user": "u", "session": f"s{index}"},
    "device with many sessions": lambda index: {"anonymous_id": "d", "session": f"s{index}"},
}


def build_state(events):
    state = OnlineState()
    state.apply_item_updates([Item("a", brand="brand"), *(Item(f"i{index}", brand="other") for index in range(400))])
    state.apply_events(state.id_maps.encode_events(events))
    return state


def get_count(state, counter, item="a"):
    return state.counters.items[state.id_maps.items.find_index(item), counter, ALL_TIME]


def count_query_interactions(state, query):
    return len(state.session_index.interactions_by_query.get_row(state.id_maps.queries.find_index(query)))


@pytest.mark.parametrize("visitor_kind", IDS_BY_VISITOR_KIND)
@pytest.mark.parametrize(
    ("event_type", "counter", "limit"),
    [("view", INTERACTIONS, 15), ("click", CLICKS, 5), ("cart", CARTS, 5), ("purchase", PURCHASES, 1)],
)
def test_repeated_interactions_are_capped(visitor_kind, event_type, counter, limit):
    get_ids = IDS_BY_VISITOR_KIND[visitor_kind]
    state = build_state([Event(event_type, START + n * SECOND, "a", query="q", **get_ids(n)) for n in range(1_200)])
    session_count = min(limit, 3) if "many" in visitor_kind else 1
    expected = session_count if "many" in visitor_kind else limit
    assert get_count(state, counter) == get_count(state, INTERACTIONS) == expected
    postings = state.session_index.sessions_by_item.get_row(state.id_maps.items.find_index("a"))
    assert get_count(state, SESSIONS) == len(postings) == session_count
    assert 1 <= count_query_interactions(state, "q") <= expected
    assert len(SessionDataset.from_state(state).items) <= expected


@pytest.mark.parametrize("visitor_kind", IDS_BY_VISITOR_KIND)
@pytest.mark.parametrize(
    ("event_type", "counter", "limit"), [("purchase", PURCHASES, 1), ("impression", IMPRESSIONS, 15)]
)
def test_cap_holds_when_other_events_evict_earlier_ones(visitor_kind, event_type, counter, limit):
    items = (["a"] * 20 + ["other"] * 580) * 20
    get_ids = IDS_BY_VISITOR_KIND[visitor_kind]
    events = [Event(event_type, START + n * SECOND, item, **get_ids(n // 600)) for n, item in enumerate(items)]
    assert 1 <= get_count(build_state(events), counter) <= limit


def test_cap_holds_when_later_sessions_evict_earlier_ones():
    events = [Event("view", START + 40 * DAY, "other", "u", f"later{index}") for index in range(490)]
    events += [Event("purchase", START + index * SECOND, "a", "u", f"s{index}") for index in range(200)]
    assert get_count(build_state(events), PURCHASES) == 1


@pytest.mark.parametrize("visitor_kind", IDS_BY_VISITOR_KIND)
@pytest.mark.parametrize(("days", "count", "expected"), [(7, 120, 120), (3, 40, 40), (1, 30, 10)])
def test_repeat_purchases_count_up_to_monthly_limit(visitor_kind, days, count, expected):
    get_ids = IDS_BY_VISITOR_KIND[visitor_kind]
    state = build_state([Event("purchase", START + n * days * DAY, "a", **get_ids(n)) for n in range(count)])
    assert get_count(state, PURCHASES) == expected


def test_attribute_counters_and_query_index_are_capped_across_items():
    state = build_state([Event("click", START + n * SECOND, f"i{n}", "u", query="q") for n in range(400)])
    assert state.counters.attributes[1:, ALL_TIME].max() == 200
    assert count_query_interactions(state, "q") == 40


def test_neighbours_and_training_data_have_three_sessions_of_one_user_per_item():
    pairs = [(item, index) for index in range(50) for item in (f"i{index}", "a")]
    state = build_state([Event("view", START + index * SECOND, item, "u", f"s{index}") for item, index in pairs])
    dataset, source = SessionDataset.from_state(state), create_source("sknn", {})
    assert np.count_nonzero(dataset.model_to_state_index[dataset.items] == state.id_maps.items.find_index("a")) == 3

    def get_score(anchor):
        context = RequestContext.from_request(state, Request(events=[{"type": "view", "item": anchor}]), "view")
        return source.score_items(context).get_scores(context.get_item_indices(["a"]))[0, 0]

    assert [index for index in range(50) if get_score(f"i{index}") > 0] == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_counts_equal_reference_in_any_arrival_order(seed):
    rng, limits = random.Random(seed), {"view": 15, "cart": 5, "purchase": 1}
    keys = [(rng.choice("uv"), rng.randrange(3), rng.choice("ab"), rng.choice([*limits, "view"])) for _ in range(400)]
    events = [Event(event_type, START + day * DAY, item, user, f"{user}{day}") for user, day, item, event_type in keys]
    expected = sum(
        min(count, limits[event_type]) for (_, _, item, event_type), count in Counter(keys).items() if item == "a"
    )
    assert get_count(build_state(events), INTERACTIONS) == expected


def test_future_event_counts_as_present():
    present = datetime.now(UTC)
    events = [Event("view", present, "a", "u"), Event("view", present + timedelta(hours=23), "b", "v")]
    state = build_state(events)
    a, b = (state.counters.items[state.id_maps.items.find_index(item), INTERACTIONS, TODAY] for item in "ab")
    assert b == pytest.approx(a, rel=0.01)
    assert state.counters.clock["latest"][0] <= get_current_micros()
    assert SessionDataset.from_state(state).times.max() <= get_current_micros()
    assert Timeline(to_frame(events)).events["time"].max() <= get_current_micros()
