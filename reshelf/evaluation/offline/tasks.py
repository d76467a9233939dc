"""The evaluation tasks: which test requests a session yields, and their targets.

The requests are built with the functions of `replay.labeling`. Unlike training requests, they have binary labels and
are not subsampled within a session.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from reshelf.api.requests import Objective
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.splits import Fold
from reshelf.events.schema import CLICK, PURCHASE, VIEW
from reshelf.events.validation import require_one_of
from reshelf.replay.attribution import attribute_interactions
from reshelf.replay.labeling import (
    OBJECTIVES,
    build_list_request,
    build_request_after,
    build_request_before,
    get_views,
    iter_remaining_targets,
)
from reshelf.replay.sessions import Session, SessionEvent, iter_sessions
from reshelf.replay.timeline import LabeledRequest
from reshelf.state.visitor_history import MAX_HISTORY_INTERACTIONS

# Latency is measured on about this many requests per task, which each pipeline runs a second time.
TIMED_REQUEST_COUNT = 100

RequestGenerator = Callable[[Session, EvaluationConfig], Iterator[LabeledRequest]]


class Task(NamedTuple):
    title: str
    requirement: str  # what the log must contain, for error messages
    objective: Objective
    iter_requests: RequestGenerator
    k: int = 10
    has_case_per_target: bool = False  # Each target of a request is a separate test case.
    is_weighted_by_session: bool = False  # Sessions have equal weight, whatever their number of cases.
    has_restricted_history: bool = False  # Only the session's views and `config.sessions` earlier sessions are known.


class EvaluationRequest(NamedTuple):
    """A self-contained test request, so that requests can be partitioned arbitrarily among workers."""

    request_index: int
    task: str
    labeled_request: LabeledRequest  # the keys of its `relevance_grades` are the targets
    event_index: int  # how far the replay advances: to the request, or with `config.frozen`, to the cut
    is_timed: bool = False


def _iter_list_clicks(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    """Yield each list with its clicked items. Unlike in training, a click with an unknown list id is ignored."""
    for list_events, interactions in _iter_lists(session, config.min_list_length):
        list_ids = (None, list_events[0].list)
        clicked = {event.item for event in interactions if event.type == CLICK and event.list in list_ids}
        yield build_list_request(list_events, {event.item: 1 for event in list_events if event.item in clicked})


def _iter_list_purchases(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    """Yield each list with those of its items that are purchased later in the session."""
    purchase_indices = {event.item: event.event_index for event in session if event.type == PURCHASE}
    for list_events, _ in _iter_lists(session, config.min_list_length):
        list_start = list_events[0].event_index
        targets = {event.item: 1 for event in list_events if purchase_indices.get(event.item, 0) > list_start}
        yield build_list_request(list_events, targets)


def _iter_lists(session: Session, min_length: int) -> Iterator[tuple[list[SessionEvent], list[SessionEvent]]]:
    for list_events, interactions in attribute_interactions(session):
        if len({event.item for event in list_events}) >= min_length:
            yield list_events, interactions


def _get_purchase_targets(events: list[SessionEvent]) -> dict[int, int]:
    return {event.item: 1 for event in events if event.type == PURCHASE}


def _iter_purchases_after_views(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    for view, targets in iter_remaining_targets(session, _get_purchase_targets(session)):
        yield build_request_after(view, "purchase", targets)


def _iter_purchases_on_item_pages(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    for view, targets in iter_remaining_targets(session, _get_purchase_targets(session)):
        other_targets = {item: 1 for item in targets if item != view.item}
        yield build_request_after(view, "purchase", other_targets)._replace(context_item=view.item)


def _iter_purchases_before_orders(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    """Yield one request per order, so that no line of an order is observed before another is predicted."""
    lines_by_time = defaultdict(list)
    for event in session:
        if event.type == PURCHASE:
            lines_by_time[event.time].append(event)
    for lines in lines_by_time.values():
        yield build_request_before(lines[0], "purchase", _get_purchase_targets(lines))


def _iter_purchases_at_start(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
    yield build_request_before(session[0], "purchase", _get_purchase_targets(session))


def _create_view_generator(
    get_prefix_lengths: Callable[[int, EvaluationConfig], range], target_count: int = 1
) -> RequestGenerator:
    """Return a generator of one request per prefix of a session's views, with the next `target_count` as targets."""

    def iter_requests(session: Session, config: EvaluationConfig) -> Iterator[LabeledRequest]:
        views = get_views(session)
        for length in get_prefix_lengths(len(views), config):
            if 0 < length < len(views):
                targets = {view.item: 1 for view in views[length : length + target_count]}
                yield build_request_after(views[length - 1], "view", targets)

    return iter_requests


_iter_next_views = _create_view_generator(lambda view_count, _: range(view_count))
_iter_fixed_prefix = _create_view_generator(lambda _, config: range(config.given, config.given + 1))
_iter_last_view = _create_view_generator(lambda view_count, _: range(view_count - 1, view_count))
_iter_remaining_views = _create_view_generator(lambda view_count, _: range(view_count), MAX_HISTORY_INTERACTIONS)

_VIEW_THEN_PURCHASE, _TWO_VIEWS = "a session with a view followed by a purchase", "a session with two views"
TASKS = {
    "lists": Task("Shown lists: clicked items", "a shown list with a click", "list", _iter_list_clicks),
    "lists.bought": Task("Shown lists: purchased items", "a shown list with a purchase", "list", _iter_list_purchases),
    "purchase": Task(
        "The next purchase",
        _VIEW_THEN_PURCHASE,
        "purchase",
        _iter_purchases_after_views,
        has_case_per_target=True,
        is_weighted_by_session=True,
    ),
    "purchase.other": Task(
        "The next purchase, on another product's page",
        _VIEW_THEN_PURCHASE,
        "purchase",
        _iter_purchases_on_item_pages,
        has_case_per_target=True,
        is_weighted_by_session=True,
    ),
    "purchase.reveal": Task(
        "A purchase, given the views before it",
        "a purchase",
        "purchase",
        _iter_purchases_before_orders,
        has_case_per_target=True,
        has_restricted_history=True,
    ),
    "purchase.noreveal": Task(
        "A purchase, at the start of the session",
        "a purchase",
        "purchase",
        _iter_purchases_at_start,
        has_case_per_target=True,
        has_restricted_history=True,
    ),
    "next": Task("The next item viewed", _TWO_VIEWS, "view", _iter_next_views, k=20),
    "next.fixed": Task(
        "The next item, after a fixed prefix",
        "a session with more than `given` views",
        "view",
        _iter_fixed_prefix,
        k=20,
    ),
    "next.last": Task("The session's last item", _TWO_VIEWS, "view", _iter_last_view, k=20),
    "next.remaining": Task("The session's remaining items", _TWO_VIEWS, "view", _iter_remaining_views, k=20),
}
DEFAULT_TASKS = ("lists", "purchase", "next")
# Replaces `purchase` among DEFAULT_TASKS if no purchase follows a view.
FALLBACK_PURCHASE_TASK = "purchase.noreveal"


def build_evaluation_requests(
    fold: Fold, config: EvaluationConfig, limit: int | None = None
) -> list[EvaluationRequest]:
    """Return the fold's test requests, indexed from 0: at most `limit` per task, from the newest sessions."""
    for task_name in config.tasks:
        require_one_of("task", task_name, TASKS)
    requests: list[EvaluationRequest] = []
    for task_name in config.tasks or DEFAULT_TASKS:
        task_requests = list(islice(_iter_task_requests(task_name, fold, config), limit))
        if task_name == "purchase" and not task_requests and not config.tasks:
            task_requests = list(islice(_iter_task_requests(FALLBACK_PURCHASE_TASK, fold, config), limit))
        timing_stride = len(task_requests) // TIMED_REQUEST_COUNT + 1
        requests += [
            request._replace(request_index=len(requests) + index, is_timed=index % timing_stride == 0)
            for index, request in enumerate(task_requests)
        ]
    return requests


def _iter_task_requests(task_name: str, fold: Fold, config: EvaluationConfig) -> Iterator[EvaluationRequest]:
    if not fold.is_test_event.any():
        return
    task, first_test_index = TASKS[task_name], fold.first_test_index
    treat_views_as_clicks = task.objective == "list" and not (fold.timeline.events["type"] == CLICK).any()
    event_types, _ = OBJECTIVES[task.objective]
    for session in iter_sessions(fold.timeline, event_types, first_test_index):
        session_id = fold.timeline.id_maps.sessions.get_id(session[0].session) or ""
        is_sampled = zlib.crc32(session_id.encode(), config.seed) < config.sample * 2**32
        if not is_sampled or not fold.is_test_event[session[-1].event_index]:
            continue
        if treat_views_as_clicks:
            session = [event._replace(type=CLICK) if event.type == VIEW else event for event in session]
        event_indices = np.array([event.event_index for event in session])
        for request in task.iter_requests(session, config):
            if not request.relevance_grades or request.time < (fold.cut or 0):
                continue
            if config.frozen:
                prefix = event_indices[: event_indices.searchsorted(request.event_index)][-MAX_HISTORY_INTERACTIONS:]
                request = request._replace(inline_event_indices=prefix.tolist())
            yield EvaluationRequest(0, task_name, request, first_test_index if config.frozen else request.event_index)
