"""The simulated catalog, with its daily prices, popularity and availability."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.random import Generator

from reshelf.core.jit import Doubles, Longs
from reshelf.events.schema import DAY, EVENT_COLUMNS
from reshelf.events.simulator.vocabulary import BRANDS, CATEGORIES, COLORS, MODEL_NAMES, TAGLINES

MAX_VARIANTS = 3
LATE_LAUNCH_FRACTION = 0.1
SOLD_OUT_FRACTION = 0.03
CAMPAIGN_DAYS = 7
DISCOUNTED_FRACTION = 0.18
DISCOUNTS = (0.1, 0.2, 0.3, 0.4, 0.5)
TRENDING_FRACTION = 0.25
TREND_CYCLE_DAYS = 60


class Catalog:
    """An item is a product in one colour. Days are counted from the start of the simulation."""

    def __init__(self, rng: Generator, size: int, day_count: int) -> None:
        self.product = np.repeat(np.arange(size), rng.integers(1, MAX_VARIANTS + 1, size))[:size]
        self.product_count = product_count = int(self.product[-1]) + 1
        self.ids = pl.select(pl.format("i{}", pl.int_range(1, size + 1))).to_series()
        self.category = self.product % len(CATEGORIES)
        self.brand = rng.integers(len(BRANDS), size=product_count)[self.product]
        self.color = (rng.integers(len(COLORS), size=product_count)[self.product] + np.arange(size)) % len(COLORS)
        self._text_seed = rng.integers(2**30, size=product_count)[self.product]

        # log(list price / the category's base price)
        brand_level = np.linspace(-0.4, 0.4, len(BRANDS))[self.brand]
        self.price_level = brand_level + rng.normal(0, 0.3, product_count)[self.product]
        base_price = np.array([category.base_price for category in CATEGORIES])[self.category]
        self.list_price = np.round(np.ceil(base_price * np.exp(self.price_level)) - 0.05, 2)

        is_late_launch = rng.random(product_count) < LATE_LAUNCH_FRACTION
        is_late_launch[0] = False  # Product 0 is always available, so that the inventory is never empty.
        late_day, early_day = rng.integers(day_count, size=product_count), -rng.integers(1, 365, product_count)
        self.launch_day = np.where(is_late_launch, late_day, early_day)[self.product]
        is_sold_out = (rng.random(size) < SOLD_OUT_FRACTION) & (self.launch_day < 0) & (self.product > 0)
        self.sold_out_day = np.where(is_sold_out, rng.integers(day_count * 3 // 4, day_count, size), np.inf)

        self._appeal = rng.normal(0, 0.5, product_count)
        self._trend_height = (rng.random(product_count) < TRENDING_FRACTION) * rng.uniform(1.5, 3, product_count)
        self._trend_peak = rng.uniform(0, TREND_CYCLE_DAYS, product_count)
        self._trend_width = rng.uniform(2, 6, product_count)
        self._campaign_seed = int(rng.integers(2**62))

    def __len__(self) -> int:
        return len(self.product)

    def get_popularity(self, day: int) -> Doubles:
        """Return each item's constant appeal plus a periodic Gaussian trend."""
        days_from_peak = (day - self._trend_peak) % TREND_CYCLE_DAYS - TREND_CYCLE_DAYS / 2
        trend = self._trend_height * np.exp(-((days_from_peak / self._trend_width) ** 2))
        return (self._appeal + trend)[self.product]

    def get_discounts(self, day: int) -> Doubles:
        """Return each item's discount as a fraction. Campaigns select products at random, so it is unconfounded."""
        rng = np.random.default_rng([self._campaign_seed, day // CAMPAIGN_DAYS])
        is_discounted = rng.random(self.product_count) < DISCOUNTED_FRACTION
        return (is_discounted * rng.choice(DISCOUNTS, self.product_count))[self.product]

    def get_prices(self, day: int) -> Doubles:
        return np.round(self.list_price * (1 - self.get_discounts(day)), 2)

    def to_frame(self, start: int, day: int) -> pl.DataFrame:
        """Return the catalog on `day`. `start` is the simulation's start, in epoch microseconds."""
        style, material, model, tagline = np.unravel_index(
            self._text_seed % (8 * len(MODEL_NAMES) * len(TAGLINES)), (4, 2, len(MODEL_NAMES), len(TAGLINES))
        )
        styles = [name for category in CATEGORIES for name in category.styles]
        materials = [name for category in CATEGORIES for name in category.materials]
        words = pl.DataFrame(
            {
                "item": self.ids,
                "category": _gather_words([category.path for category in CATEGORIES], self.category),
                "noun": _gather_words([category.noun for category in CATEGORIES], self.category),
                "style": _gather_words(styles, self.category * 4 + style),
                "material": _gather_words(materials, self.category * 2 + material),
                "brand": _gather_words(BRANDS, self.brand),
                "color": _gather_words(COLORS, self.color),
                "model": _gather_words(MODEL_NAMES, model),
                "tagline": _gather_words(TAGLINES, tagline),
                "product": self.product + 1,
            }
        )
        return words.select(
            "item",
            pl.format("{} {} {} {}, {}", "brand", "model", "style", "noun", "color").alias("title"),
            pl.format(
                "The {} {} {} by {}, in {} {}. {}", "model", "style", "noun", "brand", "color", "material", "tagline"
            ).alias("description"),
            "category",
            "brand",
            "color",
            pl.Series("price", self.get_prices(day)),
            pl.Series("list_price", self.list_price),
            pl.Series("in_stock", day < self.sold_out_day),
            pl.format("g{}", "product").alias("group"),
            pl.Series("time", start + self.launch_day * DAY).cast(EVENT_COLUMNS["time"]),
            "material",
            "style",
        )


class GroupedSampler:
    """Samples from `items` by weight within a group. `item_groups` and `weight` are indexed by item."""

    def __init__(self, item_groups: Longs, group_count: int, items: Longs, weight: Doubles) -> None:
        self.items = items[np.argsort(item_groups[items].astype(np.int16), kind="stable")]
        self.size = np.bincount(item_groups[items], minlength=group_count)
        self.start = np.cumsum(self.size) - self.size
        self._cumulative_weight = np.concatenate([[0], np.cumsum(weight[self.items])])

    def sample_items(self, rng: Generator, group: Longs) -> Longs:
        """Return one sampled item for each entry of `group`, or -1 where that group is empty."""
        start, size = self.start[group], self.size[group]
        low, high = self._cumulative_weight[start], self._cumulative_weight[start + size]
        index = self._cumulative_weight.searchsorted(low + (high - low) * rng.random(len(group)), side="right") - 1
        return np.where(size > 0, self.items[np.minimum(index, start + size - 1)], -1)


class DailyInventory:
    """The available items of one day, with their prices, popularity and samplers."""

    def __init__(self, rng: Generator, catalog: Catalog, day: int, trend: float) -> None:
        self.catalog = catalog
        self.popularity = catalog.get_popularity(day)
        self.discount = catalog.get_discounts(day)
        self.price = catalog.get_prices(day)
        self.is_available = (catalog.launch_day <= day) & (day < catalog.sold_out_day)

        items = rng.permutation(np.flatnonzero(self.is_available))
        weight = np.exp(np.clip(trend, -2, 2) * self.popularity)
        color_groups = catalog.category * len(COLORS) + catalog.color
        brand_groups = catalog.category * len(BRANDS) + catalog.brand
        self.by_category = GroupedSampler(catalog.category, len(CATEGORIES), items, weight)
        self.by_color = GroupedSampler(color_groups, len(CATEGORIES) * len(COLORS), items, weight)
        self.by_brand = GroupedSampler(brand_groups, len(CATEGORIES) * len(BRANDS), items, weight)


def _gather_words(words: Sequence[str], index: Longs) -> pl.Series:
    return pl.Series(words).gather(index)
