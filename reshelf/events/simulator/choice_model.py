"""The ground-truth choice model: an item's utility in a session, and the interaction probabilities derived from it."""

from dataclasses import asdict, dataclass, fields
from typing import Self

import numpy as np

from reshelf.core.jit import Doubles, Longs
from reshelf.errors import InputError
from reshelf.events.simulator.catalog import DailyInventory
from reshelf.events.simulator.population import Sessions

MAX_STRENGTH = 10

# The log-odds of each interaction at zero utility.
CLICK_LOG_ODDS = -1.9
WISH_LOG_ODDS = -3.6
CART_LOG_ODDS = -2.9


@dataclass(frozen=True)
class Effects:
    """The strength of each effect on visitors' choices, from 0 to 10: 0 disables it, 1 is typical, 3 is dominant.

    Attributes:
        reminder: Preference for items among the visitor's last 16 views, unless purchased since.
        trend: Preference for popular items. Lists also contain more of them.
        discount: Preference for larger discounts.
        intent: Preference for the category, brand, colour and price level of the session's intent.
        position: Position bias: the examination probability is `position ** (-0.5 * strength)`.

    Raises:
        InputError: A strength is out of range.
    """

    reminder: float = 1.0
    trend: float = 1.0
    discount: float = 1.0
    intent: float = 1.0
    position: float = 1.0

    def __post_init__(self) -> None:
        for name, strength in asdict(self).items():
            if not 0 <= strength <= MAX_STRENGTH:
                raise InputError(f"effect {name}: expected a strength from 0 to {MAX_STRENGTH}, got {strength}")

    @classmethod
    def only(cls, **strengths: float) -> Self:
        """Return effects with the `strengths` given by name, and all others at 0."""
        return cls(**{field.name: 0.0 for field in fields(cls)} | strengths)


def compute_utility(
    effects: Effects, inventory: DailyInventory, sessions: Sessions, session: Longs, item: Longs
) -> Doubles:
    """Return the utility, in log-odds, of each `item` in the corresponding `session`, an index into `sessions`.

    Every term belongs to an effect, so the utility is 0 when all strengths are 0. Each term is centred near its mean
    over impressions, so a strength redistributes clicks between items more than it adds clicks.
    """
    catalog = inventory.catalog
    is_viewed = (sessions.recent_views[session] == item[:, None].astype(np.int32)).any(axis=1)
    intent_match = (
        1.0 * (catalog.category[item] == sessions.category[session])
        + 1.3 * (catalog.brand[item] == sessions.brand[session])
        + 1.0 * (catalog.color[item] == sessions.color[session])
        - 1.5 * np.abs(catalog.price_level[item] - sessions.price_level[session])
    )
    return (
        effects.reminder * 1.8 * (is_viewed - 0.05)
        + effects.trend * 0.7 * (inventory.popularity[item] - 0.3)
        + effects.discount * 3.0 * (inventory.discount[item] - 0.05)
        + effects.intent * (intent_match - 0.7)
    )


def compute_relevance(utility: Doubles) -> Doubles:
    """Return the click probability of an examined item."""
    return _to_probability(CLICK_LOG_ODDS + utility)


def compute_examination_probability(effects: Effects, position: Longs) -> Doubles:
    return position.astype(np.float64) ** (-0.5 * effects.position)


def compute_wish_probability(utility: Doubles) -> Doubles:
    return _to_probability(WISH_LOG_ODDS + 0.5 * utility)


def compute_cart_probability(utility: Doubles) -> Doubles:
    return _to_probability(CART_LOG_ODDS + 0.5 * utility)


def _to_probability(log_odds: Doubles) -> Doubles:
    return 1 / (1 + np.exp(-log_odds))
