"""The bounds on a session's stored interactions and on a request's history."""

import random
from datetime import UTC, datetime, timedelta

from reshelf.api.requests import Request
from reshelf.events.schema import Event
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext
from reshelf.state.session_index import MAX_SESSION_INTERACTIONS
from reshelf.state.visitor_history import MAX_HISTORY_INTERACTIONS

START = datetime(2024, 1, 1, tzinfo=UTC)


def test_history_retains_newest_interactions_when_session_exceeds_limit():
    state, event_count = OnlineState(), 20 * MAX_SESSION_INTERACTIONS
    events = [Event("view", START + timedelta(seconds=n), str(n), session="bot") for n in range(event_count)]
    state.apply_events(state.id_maps.encode_events(random.Random(0).sample(events, event_count)))
    context = RequestContext.from_request(state, Request(session="bot"), "list")
    expected = [str(event_count - 1 - n) for n in range(MAX_HISTORY_INTERACTIONS)]
    assert context.get_item_ids(context.visitor.interactions["item"]) == expected
    assert state.session_index.interactions.spans["length"].max() == MAX_SESSION_INTERACTIONS
