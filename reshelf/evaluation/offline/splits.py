"""Train/test splits of a timeline, and the filters applied to its events."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags
from reshelf.errors import InputError
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.events.schema import CLICK, VIEW, to_datetime, to_micros
from reshelf.replay.sampling import get_session_visitors
from reshelf.replay.timeline import Timeline

TEST_FRACTION = 0.2
# More test events would take longer and barely narrow the confidence intervals.
MAX_TEST_EVENTS = 200_000


class Fold(NamedTuple):
    timeline: Timeline
    is_test_event: Flags  # one flag per event of `timeline`; the others are training events
    cut: int | None  # the start of the test events, in microseconds; None for the split by user

    def get_training_timeline(self, start_index: int = 0) -> Timeline:
        """Return the training events from `start_index` on, with the catalog as of `cut`."""
        is_kept = ~self.is_test_event
        is_kept[:start_index] = False
        return self.timeline.filter_events(is_kept, self.cut)

    @property
    def first_test_index(self) -> int:
        return int(self.is_test_event.argmax())


def iter_folds(timeline: Timeline, config: EvaluationConfig) -> Iterator[Fold]:
    """Yield the folds of `config.split`, with the filters of `config` applied."""
    if not len(timeline):
        raise InputError("the log has no events to evaluate on")
    split = {"time": _split_by_time, "sliding": _split_by_window, "users": _split_by_user}[config.split]
    for fold in split(_apply_event_filters(timeline, config), config):
        yield _drop_rare_items(fold, config.min_item_support)


def build_session_table(timeline: Timeline) -> pl.DataFrame:
    """Return each `session`, its `visitor` (from `get_session_visitors`) and their count of `earlier_sessions`."""
    sessions = pl.DataFrame({"session": timeline.events["session"]}).unique(maintain_order=True)
    sessions = sessions.with_columns(visitor=pl.Series(get_session_visitors(timeline)).gather(sessions["session"]))
    return sessions.with_columns(earlier_sessions=pl.int_range(pl.len()).over("visitor"))


def _split_by_time(timeline: Timeline, config: EvaluationConfig) -> Iterator[Fold]:
    """Yield one fold, cut at `config.cut` or else before the latest TEST_FRACTION of the events."""
    times = timeline.events["time"]
    if not len(times):
        raise InputError("too few events to split into training and test events, after the filters")
    test_count = min(int(TEST_FRACTION * len(times)) + 1, MAX_TEST_EVENTS)
    cut = to_micros(config.cut) if config.cut else int(times[-test_count])
    if not times[0] < cut <= times[-1]:
        first, last = (f"{to_datetime(time):%Y-%m-%d %H:%M:%S}" for time in (times[0], times[-1]))
        actual = f"{config.cut or to_datetime(cut):%Y-%m-%d %H:%M:%S %Z}".rstrip()
        raise InputError(f"cut: expected a time with events on both sides, from {first} to {last} UTC, got {actual}")
    yield Fold(timeline, times >= cut, cut)


def _split_by_window(timeline: Timeline, config: EvaluationConfig) -> Iterator[Fold]:
    """Yield consecutive slices with equal event counts, each with its own cut."""
    indices = np.arange(len(timeline))
    for start, end in pairwise(np.linspace(0, len(timeline), config.folds + 1)):
        yield from _split_by_time(timeline.filter_events((start <= indices) & (indices < end)), config)


def _split_by_user(timeline: Timeline, config: EvaluationConfig) -> Iterator[Fold]:
    """Yield folds that each omit one bucket of users, and test the latest TEST_FRACTION of the others' sessions."""
    sessions = build_session_table(timeline)
    session_count = pl.len().over("visitor")
    is_recent = pl.col("earlier_sessions") >= session_count - (TEST_FRACTION * session_count).ceil()
    test_sessions = sessions.filter(session_count > 1, is_recent)["session"]
    if test_sessions.is_empty():
        raise InputError("split: 'users' requires a user with at least 2 sessions, and the log has none")
    user_by_session = np.zeros(len(timeline.id_maps.sessions), np.int32)
    user_by_session[sessions["session"]] = sessions["visitor"].clip(lower_bound=NONE)
    shuffled_users = np.random.default_rng(config.seed).permutation(len(timeline.id_maps.users) - 1)
    # Anonymous visitors get bucket -1, so that every fold includes them.
    bucket_by_user = np.append(-1, shuffled_users % config.folds)
    for bucket in range(config.folds):
        subset = timeline.filter_events(bucket_by_user[user_by_session[timeline.events["session"]]] != bucket)
        yield Fold(subset, np.isin(subset.events["session"], test_sessions), None)


def _apply_event_filters(timeline: Timeline, config: EvaluationConfig) -> Timeline:
    if config.drop_repeats:
        events = pl.DataFrame({name: timeline.events[name] for name in ("session", "type", "item")})
        is_view_or_click = pl.col("type").is_in((CLICK, VIEW))
        previous_item = pl.when(is_view_or_click).then("item").forward_fill().shift().over("session", "type")
        is_kept = events.select(~is_view_or_click | pl.col("item").ne_missing(previous_item))
        timeline = timeline.filter_events(is_kept.to_series().to_numpy())
    if config.min_session_length > 1:
        sessions = timeline.events["session"]
        session_lengths = np.bincount(sessions, timeline.events["type"] >= CLICK)
        timeline = timeline.filter_events(session_lengths[sessions] >= config.min_session_length)
    return timeline


def _drop_rare_items(fold: Fold, min_support: int) -> Fold:
    """Drop the interactions with items that have fewer than `min_support`. Counting test events would leak them."""
    if min_support == 1:
        return fold
    items, is_interaction = fold.timeline.events["item"], fold.timeline.events["type"] >= CLICK
    is_kept = ~is_interaction | (np.bincount(items, is_interaction & ~fold.is_test_event)[items] >= min_support)
    return Fold(fold.timeline.filter_events(is_kept), fold.is_test_event[is_kept], fold.cut)
