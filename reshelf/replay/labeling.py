"""Labelled requests for each objective, derived from logged sessions, for training and evaluation."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from reshelf.api.requests import Objective
from reshelf.events.schema import CART, CLICK, IMPRESSION, PURCHASE, SEARCH, UNSEEN, VIEW
from reshelf.replay.attribution import RELEVANCE_GRADES, attribute_interactions
from reshelf.replay.sessions import Session, SessionEvent, iter_sessions
from reshelf.replay.timeline import LabeledRequest, Timeline

MAX_VIEWS_PER_SESSION = 100

# Fractions of the sessions that train the `view` objective: those with a request before their first event, and those
# whose events are withheld from the state and passed inline. One model therefore serves both real-time ingestion and
# nightly imports.
SESSION_START_FRACTION = 0.1
INLINE_SESSION_FRACTION = 0.75

# With fewer purchases than this, carts are targets too. With more they add noise: many are never purchased.
MIN_PURCHASE_COUNT = 300


def build_list_request(list_events: list[SessionEvent], grades: dict[int, int]) -> LabeledRequest:
    """Return the request just before the list was shown, with its distinct items in the engine's order."""
    first = list_events[0]
    index_by_item: dict[int, int] = {}
    for event in sorted(list_events, key=lambda event: event.engine_rank or event.position):
        index_by_item.setdefault(event.item, event.event_index)
    return LabeledRequest(
        first.event_index,
        "list",
        first.time,
        first.user,
        first.session,
        grades,
        first.query,
        list_event_indices=list(index_by_item.values()),
    )


def iter_list_requests(session: Session) -> Iterator[LabeledRequest]:
    """Yield a request for each list that has more than one item and at least one attributed interaction."""
    has_clicks = any(event.type == CLICK for event in session)
    for list_events, interactions in attribute_interactions(session):
        grades: dict[int, int] = {}
        for event in interactions:
            if event.type == VIEW and has_clicks and event.list is None:
                continue  # The view has its own click event, or did not come from a list.
            grades[event.item] = max(RELEVANCE_GRADES[event.type], grades.get(event.item, 0))
        if grades and len(list_events) > 1:
            yield build_list_request(list_events, grades)


def build_request_before(event: SessionEvent, objective: Objective, grades: dict[int, int]) -> LabeledRequest:
    return LabeledRequest(event.event_index, objective, event.time, event.user, event.session, grades)


def build_request_after(event: SessionEvent, objective: Objective, grades: dict[int, int]) -> LabeledRequest:
    return LabeledRequest(event.event_index + 1, objective, event.time, event.user, event.session, grades)


def get_views(session: Session) -> list[SessionEvent]:
    """Return the session's views, or its clicks if it has none."""
    return [event for event in session if event.type == VIEW] or [event for event in session if event.type == CLICK]


def iter_remaining_targets(
    session: Session, grades: dict[int, int], trigger_types: tuple[int, ...] = (VIEW,)
) -> Iterator[tuple[SessionEvent, dict[int, int]]]:
    """Yield each event of `trigger_types`, with the `grades` of the items not yet added to the cart or purchased."""
    targets = dict(grades)
    for event in session:
        if event.type in (CART, PURCHASE):
            targets.pop(event.item, None)
        if event.type in trigger_types and targets:
            yield event, dict(targets)


def iter_view_requests(session: Session) -> Iterator[LabeledRequest]:
    """Yield requests for the next view: after each view, and after the last cart or purchase between two views.

    SESSION_START_FRACTION of the sessions also have a request at their start, so that models learn cold-start visitors.
    """
    views = get_views(session)
    bucket = hash((session[0].time,)) % 100 / 100
    if views and bucket >= 1 - SESSION_START_FRACTION:
        yield build_request_before(session[0], "view", {views[0].item: 1})
    inline_indices = [event.event_index for event in session] if bucket < INLINE_SESSION_FRACTION else []
    conversions = [event for event in session if event.type in (CART, PURCHASE)]
    for view, next_view in pairwise(views[:MAX_VIEWS_PER_SESSION]):
        between = [event for event in conversions if view.event_index < event.event_index < next_view.event_index]
        for event in [view, *between[-1:]]:
            request = build_request_after(event, "view", {next_view.item: 1})
            inline_count = bisect_right(inline_indices, event.event_index)
            yield request._replace(inline_event_indices=inline_indices[:inline_count])


def iter_purchase_requests(session: Session, target_types: tuple[int, ...] = (PURCHASE,)) -> Iterator[LabeledRequest]:
    """Yield requests for the session's remaining purchases: at its start, and after each view or cart event."""
    targets = {event.item: RELEVANCE_GRADES[event.type] for event in session if event.type in target_types}
    # In a log of order lines alone, each line triggers a request for the rest of its order.
    trigger_types = (VIEW, CART) if any(event.type in (SEARCH, CLICK, VIEW) for event in session) else (PURCHASE,)
    requests = [build_request_before(session[0], "purchase", targets)]
    for event, grades in iter_remaining_targets(session, targets, trigger_types):
        requests.append(build_request_after(event, "purchase", grades))
    # Long sessions are subsampled and down-weighted, so that they count little more than short ones.
    requests = requests[:: 1 + len(requests) // 16]
    return (request._replace(weight=len(requests) ** -0.5) for request in requests if request.relevance_grades)


# By objective: the event types of which a session needs one to have requests, and the function that yields them.
OBJECTIVES: dict[Objective, tuple[tuple[int, ...], Callable[[Session], Iterator[LabeledRequest]]]] = {
    "list": ((IMPRESSION, UNSEEN), iter_list_requests),
    "purchase": ((PURCHASE,), iter_purchase_requests),
    "view": ((VIEW, CLICK), iter_view_requests),
}


def iter_session_requests(timeline: Timeline, objective: Objective) -> Iterator[tuple[int, Iterator[LabeledRequest]]]:
    """Yield the index of each session that may have requests for `objective`, newest first, with those requests."""
    event_types, iter_requests = OBJECTIVES[objective]
    if objective == "purchase" and np.count_nonzero(timeline.events["type"] == PURCHASE) < MIN_PURCHASE_COUNT:
        event_types, iter_requests = (CART, PURCHASE), partial(iter_purchase_requests, target_types=(CART, PURCHASE))
    return ((session[0].session, iter_requests(session)) for session in iter_sessions(timeline, event_types))


def build_latest_requests(timeline: Timeline, objective: Objective, limit: int) -> list[LabeledRequest]:
    """Return about `limit` requests for `objective` from the newest sessions, in replay order."""
    requests: list[LabeledRequest] = []
    for _, session_requests in iter_session_requests(timeline, objective):
        requests.extend(session_requests)
        if len(requests) >= limit:
            break
    return sorted(requests, key=lambda request: request.event_index)
