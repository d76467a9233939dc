"""The simulated users, and the sampling of their sessions and intents."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from reshelf.core.jit import Doubles, Ints, Longs
from reshelf.events.schema import DAY, SECOND
from reshelf.events.simulator.vocabulary import BRANDS, CATEGORIES, COLORS

MAX_RECENT_VIEWS = 16
MAX_PAGES = 20
ANONYMOUS_FRACTION = 0.12
MAX_NEW_USER_FRACTION = 0.8
# The probability that a session's intent follows the user's preference.
PREFERRED_CATEGORY_RATE, PREFERRED_BRAND_RATE, PREFERRED_COLOR_RATE = 0.45, 0.75, 0.6


@dataclass
class Sessions:
    """The sessions of one day as parallel arrays, sorted by `start`. Each user has at most one."""

    id: Longs
    user: Longs  # -1 if anonymous
    start: Longs
    page_duration: Longs  # microseconds
    page_count: Longs
    category: Longs
    brand: Longs
    color: Longs
    price_level: Doubles
    recent_views: Ints  # shape (len, MAX_RECENT_VIEWS): newest first, across sessions, padded with -1

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def record_view(self, session: Longs, item: Longs) -> None:
        """Prepend each `item` to the views of the corresponding `session`. `session` must have no duplicates."""
        self.recent_views[session] = np.column_stack([item, self.recent_views[session, :-1]])

    def remove_view(self, session: Longs, item: Longs) -> None:
        row, column = np.nonzero(self.recent_views[session] == item[:, None])
        self.recent_views[session[row], column] = -1


class Population:
    """Users with constant preferences. They have their first sessions in index order."""

    def __init__(self, rng: Generator, size: int) -> None:
        self.size = size
        self.active_count = 0  # the users who have had a session
        self.session_count = 0
        self._activity_rate = rng.lognormal(0, 1.5, size)
        self._category = rng.integers(len(CATEGORIES), size=size)
        self._brand = rng.integers(len(BRANDS), size=size)
        self._color = rng.integers(len(COLORS), size=size)
        self._price_level = rng.normal(0, 0.3, size)
        self._recent_views = np.full((size, MAX_RECENT_VIEWS), -1, np.int32)

    def sample_sessions(
        self, rng: Generator, count: int, day_start: int, remaining_days: int, mean_pages: float
    ) -> Sessions:
        """Sample `count` sessions that start and end within the day from `day_start`, in epoch microseconds."""
        user = self._sample_users(rng, count, remaining_days)
        has_user = user >= 0
        page_count = np.minimum(rng.geometric(1 / mean_pages, count), MAX_PAGES)
        page_duration = rng.integers(20 * SECOND, 120 * SECOND, count)
        start = day_start + rng.integers(DAY - (page_count + 1) * page_duration)
        order = np.argsort(start, kind="stable")

        def sample_price_level() -> Doubles:
            preference = np.where(has_user, self._price_level[user], rng.normal(0, 0.3, count))
            return preference + rng.normal(0, 0.1, count)

        def sample_intent(preference: Longs, rate: float, value_count: int) -> Longs:
            is_preferred = has_user & (rng.random(count) < rate)
            return np.where(is_preferred, preference[user], rng.integers(value_count, size=count))

        self.session_count += count
        return Sessions(
            id=np.arange(self.session_count - count, self.session_count),
            user=user,
            start=start[order],
            page_duration=page_duration[order],
            page_count=page_count[order],
            category=sample_intent(self._category, PREFERRED_CATEGORY_RATE, len(CATEGORIES)),
            brand=sample_intent(self._brand, PREFERRED_BRAND_RATE, len(BRANDS)),
            color=sample_intent(self._color, PREFERRED_COLOR_RATE, len(COLORS)),
            price_level=sample_price_level(),
            recent_views=np.where(has_user[:, None], self._recent_views[user], -1),
        )

    def finish_sessions(self, sessions: Sessions) -> None:
        has_user = sessions.user >= 0
        self._recent_views[sessions.user[has_user]] = sessions.recent_views[has_user]

    def _sample_users(self, rng: Generator, count: int, remaining_days: int) -> Longs:
        """Return the user of each session: new users, then returning users by activity rate, then -1 for anonymous."""
        signed_in_count = rng.binomial(count, 1 - ANONYMOUS_FRACTION)
        inactive_count = self.size - self.active_count
        new_user_quota = min(-(-inactive_count // remaining_days), round(signed_in_count * MAX_NEW_USER_FRACTION))
        returning_count = min(signed_in_count - new_user_quota, self.active_count)
        new_count = min(signed_in_count - returning_count, inactive_count)
        waiting_time = rng.exponential(size=self.active_count) / self._activity_rate[: self.active_count]
        returning_users = np.sort(np.argpartition(waiting_time, returning_count - 1)[:returning_count])
        user = np.full(count, -1)
        user[:new_count] = np.arange(self.active_count, self.active_count + new_count)
        user[new_count : new_count + returning_count] = returning_users
        self.active_count += new_count
        return rng.permutation(user)
