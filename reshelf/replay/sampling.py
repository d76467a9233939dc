"""Selection of training requests: bot sessions are excluded, and each visitor's request count is capped."""

from collections import Counter
from itertools import compress

import numpy as np
import polars as pl

from reshelf.api.requests import Objective
from reshelf.core.jit import Flags, Longs, Records
from reshelf.events.schema import CLICK, SEARCH, SECOND, VIEW
from reshelf.replay.labeling import iter_session_requests
from reshelf.replay.timeline import LabeledRequest, Timeline

# A session is a bot's at BOT_REQUEST_COUNT searches, clicks and views, at FAST_BOT_REQUEST_COUNT of them with a rate of
# one per second, or at BOT_CLICK_COUNT clicks. Purchases do not count: a large order is not evidence of a bot.
BOT_REQUEST_COUNT, FAST_BOT_REQUEST_COUNT, BOT_CLICK_COUNT = 1_000, 100, 100

# The cap on one visitor's requests is MAX_VISITOR_FRACTION of the requests that as many median visitors would have,
# clipped to these multiples of the median. It is relative so that a shop of frequent customers keeps their requests.
MAX_VISITOR_FRACTION = 0.02
MIN_MEDIAN_MULTIPLE, MAX_MEDIAN_MULTIPLE = 3, 20
MIN_VISITOR_QUOTA = 16


def select_training_requests(timeline: Timeline, objective: Objective, limit: int) -> list[LabeledRequest]:
    """Return about `limit` requests of the newest sessions in replay order, without bots and capped per visitor."""
    bot_sessions = set(find_bot_sessions(timeline.events).tolist())
    # Without `quota`, one user with many sessions could exhaust `limit` and so define the median.
    quota = max(int(MAX_VISITOR_FRACTION * limit), MIN_VISITOR_QUOTA)
    visitors = get_session_visitors(timeline)
    request_counts: Counter[int] = Counter()
    requests: list[LabeledRequest] = []
    for session, session_requests in iter_session_requests(timeline, objective):
        if session in bot_sessions or request_counts[visitors[session]] >= quota:
            continue
        previous_count = len(requests)
        requests.extend(session_requests)
        request_counts[visitors[session]] += len(requests) - previous_count
        if len(requests) >= limit:
            break
    requests.sort(key=lambda request: request.event_index)
    return list(compress(requests, cap_visitor_rows(visitors[[request.session for request in requests]])))


def find_bot_sessions(events: Records) -> Records:
    """Return the indices of the sessions that exceed a bot threshold."""
    is_request = np.isin(events["type"], (SEARCH, CLICK, VIEW))
    is_long = np.bincount(events["session"], is_request) >= min(FAST_BOT_REQUEST_COUNT, BOT_CLICK_COUNT)
    request_events = events[is_request & is_long[events["session"]]]
    sessions = (
        pl.DataFrame({name: request_events[name] for name in ("session", "type", "time")})
        .group_by("session")
        .agg(
            request_count=pl.len(),
            click_count=(pl.col("type") == CLICK).sum(),
            seconds=(pl.col("time").max() - pl.col("time").min()) / SECOND,
        )
    )
    request_count = pl.col("request_count")
    # A duration of 0 results from dates without times, not from speed.
    is_fast = (request_count >= FAST_BOT_REQUEST_COUNT) & pl.col("seconds").is_between(1, request_count)
    is_bot = (request_count >= BOT_REQUEST_COUNT) | is_fast | (pl.col("click_count") >= BOT_CLICK_COUNT)
    return sessions.filter(is_bot)["session"].to_numpy()


def get_session_visitors(timeline: Timeline) -> Longs:
    """Return a visitor key for each session index: the index of its user or anonymous id, else a negative number."""
    keys = timeline.session_keys
    # Sessions that a timeout has split share their `session_id`, which is the index of the first of them.
    sessions = np.where(keys["session_id"], keys["session_id"], np.arange(len(keys)))
    return np.where(keys["visitor"], keys["visitor"], -sessions)


def cap_visitor_rows(visitor_keys: Records) -> Flags:
    """Return a mask of the rows to keep. A visitor above the cap keeps evenly spaced rows, including the last."""
    is_kept = np.ones(len(visitor_keys), np.bool_)
    if not len(visitor_keys):
        return is_kept
    rows = visitor_keys.argsort(kind="stable")
    _, starts, counts = np.unique(visitor_keys[rows], return_index=True, return_counts=True)
    multiple = np.clip(MAX_VISITOR_FRACTION * len(counts), MIN_MEDIAN_MULTIPLE, MAX_MEDIAN_MULTIPLE)
    cap = int(multiple * np.quantile(counts, 0.5, method="lower"))
    for start, count in zip(starts[counts > cap], counts[counts > cap], strict=True):
        is_kept[rows[start : start + count]] = False
        is_kept[rows[np.linspace(start + count - 1, start, cap, dtype=int)]] = True
    return is_kept
