"""Event generation, page by page. Sessions advance in batches, so NumPy vectorizes the work and nothing is compiled."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from reshelf.core.jit import Doubles, Longs
from reshelf.events import schema
from reshelf.events.simulator import choice_model
from reshelf.events.simulator.catalog import DailyInventory
from reshelf.events.simulator.population import MAX_PAGES, Sessions
from reshelf.events.simulator.result_pages import (
    DIRECT,
    SEARCH_RESULTS,
    ResultPages,
    get_offsets_within_runs,
    sample_pages,
)
from reshelf.events.simulator.vocabulary import QUERIES

# Per cart line.
PURCHASE_RATE = 0.65
UNCART_RATE = 0.15
# Per purchase.
REFUND_RATE = 0.05
DOUBLE_QUANTITY_RATE = 0.08

# An encoded event. -1 is a missing value, and `list` is the page's index within its session.
EVENT_DTYPE = np.dtype(
    [(name, np.int64) for name in ("time", "session")]
    + [(name, np.int32) for name in ("item", "user")]
    + [("price", np.float64), ("query", np.int16)]
    + [(name, np.int8) for name in ("type", "list", "position", "engine_rank", "quantity")]
)
EventArray = np.ndarray[Any, np.dtype[np.void]]

# Takes the pages, their times and each list entry's relevance. Returns the entries' indices in display order.
Reorder = Callable[[DailyInventory, Sessions, ResultPages, Longs, Doubles], Longs]


class BrowsingBatch:
    """Generates the events of a batch of one day's sessions, from the first page to the checkout."""

    def __init__(
        self, rng: Generator, effects: choice_model.Effects, inventory: DailyInventory, sessions: Sessions
    ) -> None:
        self.rng, self.effects, self.inventory, self.sessions = rng, effects, inventory, sessions
        self._last_item = np.full(len(sessions), -1)
        self._cart_keys = np.empty(0, np.int64)  # session index × catalog size + item

    def iter_steps(self, reorder: Reorder | None) -> Iterator[list[EventArray]]:
        """Yield the events of all sessions for each page index in order, then those of the checkout."""
        for page_index in range(self.sessions.page_count.max()):
            yield list(self._simulate_pages(page_index, reorder))
        yield list(self._simulate_checkout())

    def _simulate_pages(self, page_index: int, reorder: Reorder | None) -> Iterator[EventArray]:
        rng, sessions = self.rng, self.sessions
        active = np.flatnonzero(sessions.page_count > page_index)
        pages = sample_pages(rng, self.inventory, sessions, active, self._last_item[active])
        page_time = sessions.start[active] + page_index * sessions.page_duration[active]
        page, position, item = pages.page, pages.position, pages.item
        session, is_logged = active[page], pages.kind[page] != DIRECT
        utility = choice_model.compute_utility(self.effects, self.inventory, sessions, session, item)

        engine_rank = np.full(len(page), -1)
        if reorder:
            order = reorder(self.inventory, sessions, pages, page_time, choice_model.compute_relevance(utility))
            item, utility, engine_rank = item[order], utility[order], position[order]

        searches = np.flatnonzero(pages.kind == SEARCH_RESULTS)
        yield self._build_events(schema.SEARCH, page_time[searches], active[searches], query=pages.query[searches])

        def build_list_events(event_type: int, time: Longs, rows: Longs, **fields: Longs) -> EventArray:
            fields |= {"query": pages.query[page[rows]], "position": position[rows]}
            return self._build_events(event_type, time, session[rows], item[rows], list=page_index, **fields)

        rows = np.flatnonzero(is_logged)
        yield build_list_events(schema.IMPRESSION, page_time[page[rows]], rows, engine_rank=engine_rank[rows])

        examination = choice_model.compute_examination_probability(self.effects, position)
        is_clicked = is_logged & (rng.random(len(page)) < choice_model.compute_relevance(utility) * examination)
        # A direct view is a multinomial logit choice among the entries of its page.
        noisy_utility = utility + rng.gumbel(size=len(page))
        max_utility = np.full(len(active), -np.inf)
        np.maximum.at(max_utility, page, noisy_utility)
        rows = np.flatnonzero(is_clicked | (~is_logged & (noisy_utility == max_utility[page])))

        # The views from one page divide its duration, in display order.
        view_counts = np.bincount(page[rows], minlength=len(active))
        view_offsets = get_offsets_within_runs(view_counts)
        dwell_time = sessions.page_duration[session[rows]] // (view_counts[page[rows]] + 1)
        time = page_time[page[rows]] + (dwell_time * (view_offsets + rng.uniform(0.3, 1, len(rows)))).astype(np.int64)
        yield build_list_events(schema.CLICK, time[is_clicked[rows]], rows[is_clicked[rows]])
        yield from self._simulate_views(time + dwell_time // 50, dwell_time, session[rows], item[rows], utility[rows])
        for offset in range(view_counts.max()):
            view_rows = rows[view_offsets == offset]
            sessions.record_view(session[view_rows], item[view_rows])
            self._last_item[session[view_rows]] = item[view_rows]

    def _simulate_views(
        self, time: Longs, dwell_time: Longs, session: Longs, item: Longs, utility: Doubles
    ) -> Iterator[EventArray]:
        yield self._build_events(schema.VIEW, time, session, item)
        mask = self.rng.random(len(item)) < choice_model.compute_wish_probability(utility)
        yield self._build_events(schema.WISH, (time + dwell_time // 6)[mask], session[mask], item[mask])
        cart_keys = session * len(self.inventory.catalog) + item
        mask = self.rng.random(len(item)) < choice_model.compute_cart_probability(utility)
        mask[mask] = ~np.isin(cart_keys[mask], self._cart_keys)
        self._cart_keys = np.concatenate([self._cart_keys, cart_keys[mask]])
        yield self._build_events(schema.CART, (time + dwell_time // 4)[mask], session[mask], item[mask])

    def _simulate_checkout(self) -> Iterator[EventArray]:
        rng, sessions = self.rng, self.sessions
        session, item = np.divmod(self._cart_keys, len(self.inventory.catalog))
        time = sessions.start[session] + sessions.page_count[session] * sessions.page_duration[session]
        outcome = rng.random(len(item))
        mask = outcome > 1 - UNCART_RATE
        yield self._build_events(schema.UNCART, time[mask], session[mask], item[mask])

        mask = outcome < PURCHASE_RATE
        session, item, time = session[mask], item[mask], time[mask] + sessions.page_duration[session[mask]] // 2
        quantity = 1 + (rng.random(len(item)) < DOUBLE_QUANTITY_RATE)
        yield self._build_events(schema.PURCHASE, time, session, item, quantity=quantity)
        sessions.remove_view(session, item)

        mask = (rng.random(len(item)) < REFUND_RATE) & (sessions.user[session] >= 0)
        refund_time = time[mask] + rng.integers(2 * schema.DAY, 10 * schema.DAY, mask.sum())
        yield self._build_events(schema.REFUND, refund_time, session[mask], item[mask], quantity=quantity[mask])

    def _build_events(
        self, event_type: int, time: Longs, session: Longs, item: Longs | None = None, **fields: Longs | int
    ) -> EventArray:
        events = np.full(len(time), np.array(-1).astype(EVENT_DTYPE))
        events["type"], events["time"] = event_type, time
        events["user"], events["session"] = self.sessions.user[session], self.sessions.id[session]
        if item is not None:
            events["item"], events["price"] = item, self.inventory.price[item]
        for name, values in fields.items():
            events[name] = values
        return events


def decode_events(events: EventArray, inventory: DailyInventory) -> pl.DataFrame:
    """Return `events` as a frame with the public event fields, in replay order."""
    encoded = pl.DataFrame({name: np.ascontiguousarray(events[name]) for name in EVENT_DTYPE.names or ()})
    encoded = schema.sort_in_replay_order(encoded).select(pl.when(pl.all() >= 0).then(pl.all()).name.keep())
    event_type, session = pl.col("type"), pl.col("session") + 1
    return encoded.select(
        pl.col("time").cast(schema.EVENT_COLUMNS["time"]),
        pl.lit(pl.Series(schema.EVENT_TYPES, dtype=schema.EVENT_COLUMNS["type"])).gather(event_type).alias("type"),
        pl.lit(inventory.catalog.ids).gather("item").alias("item"),
        pl.format("u{}", pl.col("user") + 1).alias("user"),
        # A refund occurs days later, outside the session of its order.
        pl.format("s{}", pl.when(event_type != schema.REFUND).then(session)).alias("session"),
        "price",
        pl.lit(pl.Series(inventory.catalog.list_price)).gather("item").alias("list_price"),
        pl.col("quantity").cast(pl.Float64),
        pl.format("o{}", pl.when(event_type >= schema.PURCHASE).then(session)).alias("order"),
        pl.lit(pl.Series(QUERIES)).gather("query").alias("query"),
        pl.format("l{}", pl.col("session") * MAX_PAGES + pl.col("list") + 1).alias("list"),
        pl.col("position", "engine_rank").cast(pl.Int32),
    )
