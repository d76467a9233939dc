"""Session timeouts and anonymous ids: the online state, inline events and replay give the same history."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from reshelf.api.requests import Request
from reshelf.events.schema import Event, to_frame
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

START = datetime(2024, 1, 1, tzinfo=UTC)


def build_view(item, hours, **ids):
    return Event("view", START + timedelta(hours=hours), item, **ids)


def build_state(events):
    state = OnlineState()
    for event in events:
        state.apply_events(state.id_maps.encode_events([event]))
    return state


def list_history(context):
    interactions = context.visitor.interactions
    return list(zip(context.get_item_ids(interactions["item"]), interactions["sessions_ago"].tolist(), strict=True))


def get_history(state, hours, **fields):
    """Return (item, sessions ago) for each interaction, newest first."""
    request = Request(time=START + timedelta(hours=hours), **fields)
    return list_history(RequestContext.from_request(state, request, "view"))


@pytest.mark.parametrize("ids", [{}, {"user": "u"}, {"anonymous_id": "d"}])
@pytest.mark.parametrize("seed", range(4))
def test_session_id_is_split_after_timeout_in_any_arrival_order(ids, seed):
    hours = {"a": 0, "b": 5, "c": 10, "d": 17, "e": 3_000}
    events = [build_view(item, hour, session="s", **ids) for item, hour in hours.items()]
    state = build_state(random.Random(seed).sample(events, len(events)))
    expected = [("e", 0), ("d", 1), ("c", 2), ("b", 2), ("a", 2)]
    assert get_history(state, 3_005, session="s") == expected
    assert get_history(OnlineState(), 3_005, events=events) == expected
    expired = [(item, sessions_ago + 1) for item, sessions_ago in expected]
    assert get_history(state, 3_007, session="s") == expired
    assert get_history(OnlineState(), 3_007, events=events) == expired
    assert Timeline(to_frame(events)).events["session"].tolist() == [1, 1, 1, 2, 3]


def test_inline_events_keep_stored_session_from_timing_out():
    state, events = build_state([build_view("a", 0, session="s")]), [build_view("b", 5, session="s")]
    assert get_history(state, 10, session="s", events=events) == [("b", 0), ("a", 0)]


def test_login_transfers_earlier_sessions_of_session_id():
    state = build_state([build_view("a", 0, session="s"), build_view("b", 24, session="s", user="u")])
    assert get_history(state, 24, user="u") == [("b", 0), ("a", 1)]


def test_explanation_does_not_call_expired_session_current(empty_shop):
    times = {"boot": "2024-01-01T13:00:00Z", "scarf": "2024-06-01T15:00:00Z"}
    empty_shop.observe([{"type": "view", "item": item, "session": "s", "time": time} for item, time in times.items()])
    ranking = empty_shop.rank(["boot", "scarf"], session="s", time="2024-06-01T15:01:00Z", explain=True)
    explanations = zip(ranking.items, ranking.explanations, strict=True)
    actual = {item: "this visit" in explanation.reason for item, explanation in explanations}
    assert actual == {"boot": False, "scarf": True}


@pytest.mark.parametrize("has_sessions", [True, False])
@pytest.mark.parametrize("guest", [{"anonymous_id": "d"}, {"anonymous_id": "d", "user": "d"}])
def test_guest_history_transfers_to_first_user_only(has_sessions, guest):
    def build_event(item, hours, **ids):
        return build_view(item, hours, session=f"s{int(hours) // 24}" if has_sessions else None, **ids)

    events = [build_event("a", 0, **guest), build_event("b", 24, **guest)]
    state, expected = build_state(events), [("b", 0), ("a", 1)]
    assert get_history(state, 24, anonymous_id="d") == get_history(state, 24, **guest) == expected
    assert get_history(state, 24, anonymous_id="d", user="u") == expected
    assert get_history(state, 24, user="u") == []
    assert get_history(state, 24, user="d") == (expected if "user" in guest else [])

    events.append(build_event("c", 24.1, anonymous_id="d", user="u"))
    state, expected = build_state(events), [("c", 0), ("b", 0), ("a", 1)]
    assert get_history(state, 24.1, user="u") == get_history(state, 24.1, anonymous_id="d") == expected
    assert get_history(state, 24.1, anonymous_id="d", user="v", session="s1") == []

    events += [build_event("d", 24.2, anonymous_id="d", user="v"), build_event("e", 48, **guest)]
    state = build_state([*events, build_event("f", 48.1, anonymous_id="d", user="v")])
    expected = [("f", 0), ("e", 0), ("d", 1)]
    assert get_history(state, 48.1, user="v") == get_history(state, 48.1, anonymous_id="d") == expected
    assert get_history(state, 48.1, user="u", anonymous_id="d") == [("c", 1), ("b", 1), ("a", 2)]


def test_anonymous_id_gets_no_history_of_equal_user_id_or_other_device():
    events = [build_view("a", 0, user="42"), build_view("b", 1, user="42", anonymous_id="d")]
    state = build_state([*events, build_view("c", 2, user="u", anonymous_id="42")])
    assert get_history(state, 2, anonymous_id="42") == get_history(state, 2, user="u") == [("c", 0)]
    assert get_history(state, 2, anonymous_id="d") == [("b", 1)]


def test_late_guest_event_transfers_to_next_login():
    logins = [build_view("b", 24, user="u", anonymous_id="d"), build_view("c", 48, user="v", anonymous_id="d")]
    state = build_state([*logins, build_view("a", 0, anonymous_id="d")])
    assert get_history(state, 48, user="u") == [("b", 1), ("a", 2)]
    assert get_history(state, 48, user="v", anonymous_id="d") == [("c", 0)]


def test_login_transfers_sessions_when_they_exceed_retention_limit():
    events = [build_view("a", 7 * index, session="s") for index in range(600)]
    events += [build_view("b", 7 * index + 1, anonymous_id="d") for index in range(600)]
    state = build_state([*events, build_view("c", 5_000, session="s", anonymous_id="d", user="u")])
    assert get_history(state, 5_000, user="u")[:3] == [("c", 0), ("b", 1), ("a", 2)]
    assert get_history(state, 5_000, user="v", anonymous_id="d") == []
    assert state.session_index.sessions_by_user.used[0] <= len(state.session_index.sessions_by_user.pool)


@pytest.mark.parametrize("seed", range(8))
def test_replay_history_equals_live_history(seed):
    rng, hours, events = random.Random(seed), 0, []
    for index in range(150):
        hours += rng.choice([0.01, 0.01, 0.4, 1, 7])
        device = rng.choice("def")
        session = rng.choice([None, f"{device}{hours // 50}", "shared"])
        user = rng.choice([None, None, device, "u", "v"])
        events.append(build_view(f"i{index}", hours, user=user, anonymous_id=device, session=session))
    timeline, state = Timeline(to_frame(events)), OnlineState()
    replayer = Replayer(timeline)
    for event_index, event in enumerate(events):
        time, user, session = timeline.events[["time", "user", "session"]][event_index].item()
        request = Request(time=event.time, user=event.user, anonymous_id=event.anonymous_id, session=event.session)
        labeled_request = LabeledRequest(event_index, "view", time, user, session, {})
        actual = list_history(replayer.advance_and_build_context(labeled_request))
        assert actual == list_history(RequestContext.from_request(state, request, "view"))
        state.apply_events(state.id_maps.encode_events([event]))


@pytest.mark.parametrize("erased", ["user", "anonymous_id"])
def test_forget_removes_guest_history_before_rebuild(empty_shop, erased):
    empty_shop.observe([{"type": "view", "item": "a", "anonymous_id": "d"}])
    empty_shop.observe([{"type": "view", "item": "b", "user": "d"}])
    if erased == "user":
        empty_shop.observe([{"type": "search", "query": "q", "anonymous_id": "d", "user": "u"}])
    state = OnlineState()
    state.apply_log(empty_shop.log)
    assert get_history(state, 0, anonymous_id="d") == [("a", 0)]
    assert empty_shop.forget("u") if erased == "user" else empty_shop.forget(anonymous_ids=["d"])
    state.apply_log(empty_shop.log)
    assert get_history(state, 0, anonymous_id="d") == []
    assert get_history(state, 0, user="d") == [("b", 0)]
