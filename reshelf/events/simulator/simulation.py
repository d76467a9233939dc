"""The simulator's public API: the daily loop, optionally in a closed loop with a caller's ranking function."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.core.jit import Doubles, Longs
from reshelf.core.progress import track_progress
from reshelf.errors import InputError
from reshelf.events.schema import DAY, REFUND, get_current_micros, to_datetime, to_micros
from reshelf.events.simulator.browsing import EVENT_DTYPE, BrowsingBatch, EventArray, decode_events
from reshelf.events.simulator.catalog import Catalog, DailyInventory
from reshelf.events.simulator.choice_model import Effects
from reshelf.events.simulator.population import Population, Sessions
from reshelf.events.simulator.result_pages import DIRECT, ResultPages
from reshelf.events.simulator.vocabulary import QUERIES

DEFAULT_END = datetime(2025, 6, 1, tzinfo=UTC)
MAX_EVENTS = 200_000_000
MAX_ITEMS = 10_000_000
MAX_VISITORS = 20_000_000
MAX_DAYS = 3_650

MEAN_PAGES_PER_SESSION = 4.5
EVENTS_PER_PAGE = 5.0  # an estimate; each day's session count corrects for the accumulated error
MIN_SESSIONS_PER_VISITOR = 1.5
SESSION_BATCH_SIZE = 20_000
# Small, so that the events passed to `observe` are never far ahead of the list passed to `rank`.
CLOSED_LOOP_BATCH_SIZE = 16


class ShownList(NamedTuple):
    """A list that is about to be shown, as passed to the `rank` callback.

    Attributes:
        items: The item ids, in the shop's own order.
        prices: Each item's current price.
        relevance: Each item's true click probability, without position bias.
        user: The user id, or None for an anonymous visitor.
        session: The session id.
        time: The time of the request.
        query: The query text, or None unless the list is a search result.
        item: The item whose page contains the list, or None.
    """

    items: list[str]
    prices: list[float]
    relevance: list[float]
    user: str | None
    session: str
    time: datetime
    query: str | None
    item: str | None


Rank = Callable[[ShownList], Sequence[str]]
Observe = Callable[[pl.DataFrame], object]


class Simulation:
    """A simulated shop, as returned by `simulate`.

    Attributes:
        events: The log from `start` until `end`.
        effects: The strengths of the choice model's effects.
    """

    def __init__(self, seed: int, effects: Effects, items: int, visitors: int, start: int, days: int) -> None:
        self.effects = effects
        self.events = pl.DataFrame()
        self._rng = np.random.default_rng(seed)
        self._catalog = Catalog(self._rng, items, days)
        self._population = Population(self._rng, visitors)
        self._start_micros, self._day_count = start, 0
        self._pending_refunds = np.empty(0, EVENT_DTYPE)

    @property
    def start(self) -> datetime:
        """The start of the first simulated day."""
        return to_datetime(self._start_micros)

    @property
    def end(self) -> datetime:
        """The end of the last simulated day."""
        return to_datetime(self._end_micros)

    @property
    def items(self) -> pl.DataFrame:
        """The catalog, with the prices and availability of the last simulated day."""
        return self._catalog.to_frame(self._start_micros, self._day_count - 1)

    @property
    def _end_micros(self) -> int:
        return self._start_micros + self._day_count * DAY

    def run(self, events: int, days: int, *, rank: Rank | None = None, observe: Observe | None = None) -> pl.DataFrame:
        """Simulate more days with the same catalog and visitors.

        Args:
            events: The approximate number of events to add.
            days: The number of days to add.
            rank: Called before each list is shown. Returns the list's item ids in display order.
            observe: Called with frames of events. It gets each event once, before that session's next list.

        Returns:
            The new events, which are also appended to `self.events`.

        Raises:
            InputError: A count is out of range, the days end in the future, or `rank` returns no permutation.
        """
        _check_range("events", events, MAX_EVENTS)
        _check_range("days", days, MAX_DAYS)
        if self._end_micros + days * DAY > get_current_micros():
            raise InputError(f"end: expected a time in the past, but {days} days from {self.end} end in the future")

        # Sessions are shortened where that is necessary for every visitor to appear.
        min_sessions = max(self._population.size - self._population.active_count, 1) * MIN_SESSIONS_PER_VISITOR
        mean_pages = float(np.clip(events / (min_sessions * EVENTS_PER_PAGE), 1, MEAN_PAGES_PER_SESSION))
        prior_events_per_session = mean_pages * EVENTS_PER_PAGE
        frames, event_count, session_count = [], 0, 0
        for remaining_days in track_progress(range(days, 0, -1), "Simulating days", days):
            events_per_session = (event_count + 50 * prior_events_per_session) / (session_count + 50)
            count = max(round((events - event_count) / remaining_days / events_per_session), 0 if event_count else 1)
            sessions = self._population.sample_sessions(self._rng, count, self._end_micros, remaining_days, mean_pages)
            frames.append(self._simulate_day(sessions, rank, observe))
            event_count, session_count = event_count + len(frames[-1]), session_count + count

        new_events = pl.concat(frames) if rank else pl.concat(frames).drop("engine_rank")
        self.events = pl.concat([self.events, new_events], how="diagonal")
        return new_events

    def _simulate_day(self, sessions: Sessions, rank: Rank | None, observe: Observe | None) -> pl.DataFrame:
        inventory = DailyInventory(self._rng, self._catalog, self._day_count, self.effects.trend)
        day_events: list[EventArray] = []

        def record_events(events: EventArray) -> None:
            day_events.append(events)
            if observe and len(events):
                observe(decode_events(events, inventory))

        batch_size = CLOSED_LOOP_BATCH_SIZE if rank else SESSION_BATCH_SIZE
        for start in range(0, len(sessions), batch_size):
            batch = BrowsingBatch(self._rng, self.effects, inventory, sessions[start : start + batch_size])
            for step in batch.iter_steps(partial(_rank_pages, rank) if rank else None):
                events = np.concatenate(step, dtype=EVENT_DTYPE)
                if (is_refund := events["type"] == REFUND).any():
                    self._pending_refunds = np.concatenate([self._pending_refunds, events[is_refund]])
                    events = events[~is_refund]
                record_events(events)
        self._population.finish_sessions(sessions)
        self._day_count += 1

        is_due = self._pending_refunds["time"] < self._end_micros
        record_events(self._pending_refunds[is_due])
        self._pending_refunds = self._pending_refunds[~is_due]
        return decode_events(np.concatenate(day_events, dtype=EVENT_DTYPE), inventory)


def simulate(
    events: int = 50_000,
    seed: int = 0,
    effects: Effects = Effects(),  # noqa: B008 (frozen)
    items: int | None = None,
    visitors: int | None = None,
    days: int = 30,
    end: datetime | None = None,
) -> Simulation:
    """Simulate the event log and catalog of a fashion shop. Equal arguments give equal results.

    Args:
        events: The approximate event count, including impressions.
        seed: The random seed, at least 0.
        effects: The strengths of the choice model's effects.
        items: The catalog size. The default is `events // 60`, and at least 120.
        visitors: The number of user ids. The default is `events // 60`, and at least 10.
        days: The duration of the log.
        end: The end of the log, in UTC if it has no time zone. The default is 2025-06-01.

    Returns:
        The simulation, with `events` and `items` as Polars frames.

    Raises:
        InputError: An argument is out of range, or the log would start before 1971 or end in the future.
    """
    _check_range("events", events, MAX_EVENTS)
    items = max(events // 60, 120) if items is None else items
    visitors = max(events // 60, 10) if visitors is None else visitors
    _check_range("items", items, MAX_ITEMS)
    _check_range("visitors", visitors, MAX_VISITORS)
    _check_range("days", days, MAX_DAYS)
    if seed < 0:
        raise InputError(f"seed: expected a value of at least 0, got {seed}")
    start = to_micros(end or DEFAULT_END) - days * DAY
    if start < 365 * DAY:
        raise InputError(f"end: expected a time at least {days} days after 1971-01-01, got {end}")
    simulation = Simulation(seed, effects, items, visitors, start, days)
    simulation.run(events, days)
    return simulation


def _rank_pages(
    rank: Rank, inventory: DailyInventory, sessions: Sessions, pages: ResultPages, page_time: Longs, relevance: Doubles
) -> Longs:
    """Call `rank` for each logged list, and return the indices of all list entries in display order."""
    ids, order = inventory.catalog.ids, np.arange(len(pages.item))
    for page in np.flatnonzero((pages.kind != DIRECT) & (pages.length > 0)):
        rows = np.flatnonzero(pages.page == page)
        session, query, context_item = pages.session_index[page], pages.query[page], int(pages.context_item[page])
        row_by_id = dict(zip(ids.gather(pages.item[rows]), rows, strict=True))
        ranked_ids = rank(
            ShownList(
                items=list(row_by_id),
                prices=inventory.price[pages.item[rows]].tolist(),
                relevance=relevance[rows].tolist(),
                user=f"u{sessions.user[session] + 1}" if sessions.user[session] >= 0 else None,
                session=f"s{sessions.id[session] + 1}",
                time=to_datetime(page_time[page]),
                query=QUERIES[query] if query >= 0 else None,
                item=ids[context_item] if context_item >= 0 else None,
            )
        )
        if sorted(ranked_ids) != sorted(row_by_id):
            raise InputError(f"rank: expected each item of {list(row_by_id)} once, got {list(ranked_ids)!s:.500}")
        order[rows] = [row_by_id[item] for item in ranked_ids]
    return order


def _check_range(name: str, value: int, maximum: int) -> None:
    if not 1 <= value <= maximum:
        raise InputError(f"{name}: expected a value from 1 to {maximum:,}, got {value:,}")
