"""Decayed counters and their top-k lists."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.events.schema import Event
from reshelf.state.counters import TOP_K_COUNTERS, TOP_K_LENGTH
from reshelf.state.online_state import OnlineState

END = datetime(2024, 1, 1, tzinfo=UTC)


def test_counters_stay_finite_and_top_k_stays_exact_when_events_span_years():
    rng, state = random.Random(0), OnlineState()
    times = sorted(END - rng.random() * timedelta(days=2_000) for _ in range(5_000))
    events = [Event("view", time, str(rng.randrange(500)), session=str(time)) for time in times]
    state.apply_events(state.id_maps.encode_events(events))
    counter, horizon = TOP_K_COUNTERS[1]
    counts = state.counters.items[:, counter, horizon].copy()
    counts[NONE] = 0
    assert np.isfinite(state.counters.items).all()
    assert state.counters.top_items[1].tolist() == np.argsort(-counts)[:TOP_K_LENGTH].tolist()
