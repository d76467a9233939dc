"""The pages that the simulated shop shows. The order within a list is random, and so independent of utility."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from reshelf.core.jit import Longs
from reshelf.events.simulator.catalog import DailyInventory
from reshelf.events.simulator.population import Sessions
from reshelf.events.simulator.vocabulary import BRANDS, CATEGORIES, COLORS, QUERY_PREFIXES

# Page kinds. A direct view comes from outside the log (a menu, an advert, a bookmark), so its list is not logged.
DIRECT, SEARCH_RESULTS, RECOMMENDATIONS = range(3)
KIND_PROBABILITIES = (0.62, 0.14, 0.24)
# Equally likely lengths, by page kind.
LIST_LENGTHS = np.array([[8] * 10, [8, 8, 10, 10, 10, 12, 12, 20, 20, 50], [4, 4, 4, 5, 5, 6, 6, 6, 8, 10]])
RANDOM_CATEGORY_RATE = 0.1

# The sources of a list entry, and their probabilities by page kind.
ANY, POPULAR, SAME_COLOR, SAME_BRAND, VIEWED, ANY_CATEGORY = range(6)
SOURCE_PROBABILITIES = np.array(
    [
        [0.05, 0.30, 0.20, 0.25, 0.15, 0.05],
        [0.30, 0.30, 0.10, 0.10, 0.20, 0.00],
        [0.15, 0.25, 0.10, 0.15, 0.20, 0.15],
    ]
)


class ResultPages(NamedTuple):
    """One page for each of several sessions, as parallel arrays."""

    # By page.
    session_index: Longs
    kind: Longs
    query: Longs  # an index into QUERIES, or -1
    context_item: Longs  # the item whose page contains the recommendations, or -1
    length: Longs
    # By list entry.
    page: Longs
    position: Longs
    item: Longs


def sample_pages(
    rng: Generator, inventory: DailyInventory, sessions: Sessions, session: Longs, last_item: Longs
) -> ResultPages:
    """Sample the next page of each `session`, whose latest view is `last_item`, or -1 if it has none."""
    catalog, by_category, page_count = inventory.catalog, inventory.by_category, len(session)
    kind = rng.choice(len(KIND_PROBABILITIES), page_count, p=KIND_PROBABILITIES)
    kind[(kind == RECOMMENDATIONS) & (last_item < 0)] = DIRECT
    has_context = kind == RECOMMENDATIONS
    context_item = np.where(has_context, last_item, -1)

    category = np.where(has_context, catalog.category[context_item], sessions.category[session])
    is_resampled = (rng.random(page_count) < RANDOM_CATEGORY_RATE) | (by_category.size[category] == 0)
    category[is_resampled] = catalog.category[rng.choice(by_category.items, is_resampled.sum())]
    color = np.where(has_context, catalog.color[context_item], sessions.color[session])
    brand = np.where(has_context, catalog.brand[context_item], sessions.brand[session])
    prefix = np.choose(rng.integers(3, size=page_count), [color, len(COLORS) + brand, len(QUERY_PREFIXES) - 1])
    query = np.where(kind == SEARCH_RESULTS, category * len(QUERY_PREFIXES) + prefix, -1)

    # A cyclic slice of the category's shuffled items fills each list without duplicates. Other sources replace some.
    length = LIST_LENGTHS[kind, rng.integers(LIST_LENGTHS.shape[1], size=page_count)]
    length = np.minimum(length, by_category.size[category])
    page = np.repeat(np.arange(page_count), length)
    entry_category, is_search = category[page], kind[page] == SEARCH_RESULTS
    offset = rng.integers(len(catalog), size=page_count)[page] + get_offsets_within_runs(length)
    item = by_category.items[by_category.start[entry_category] + offset % by_category.size[entry_category]]

    source = (rng.random((len(page), 1)) > SOURCE_PROBABILITIES.cumsum(axis=1)[kind[page], :-1]).sum(axis=1)
    # Search results favour only the colour or brand in the query, not the rest of the session's intent.
    follows_query = is_search & np.isin(source, (ANY, SAME_COLOR, SAME_BRAND))
    query_source = np.select([prefix < len(COLORS), prefix < len(QUERY_PREFIXES) - 1], [SAME_COLOR, SAME_BRAND], ANY)
    source[follows_query] = query_source[page[follows_query]]

    replacement = np.full(len(page), -1)
    rows = np.flatnonzero(source == POPULAR)
    replacement[rows] = by_category.sample_items(rng, entry_category[rows])
    rows = np.flatnonzero(source == SAME_COLOR)
    replacement[rows] = inventory.by_color.sample_items(rng, entry_category[rows] * len(COLORS) + color[page[rows]])
    rows = np.flatnonzero(source == SAME_BRAND)
    replacement[rows] = inventory.by_brand.sample_items(rng, entry_category[rows] * len(BRANDS) + brand[page[rows]])
    rows = np.flatnonzero(source == ANY_CATEGORY)
    replacement[rows] = by_category.sample_items(rng, rng.integers(len(CATEGORIES), size=len(rows)))
    rows = np.flatnonzero(source == VIEWED)
    view_index = np.minimum(rng.geometric(0.3, len(rows)), sessions.recent_views.shape[1]) - 1
    replacement[rows] = sessions.recent_views[session[page[rows]], view_index]

    is_available = (replacement >= 0) & inventory.is_available[replacement]
    rows = np.flatnonzero(is_available & (~is_search | (catalog.category[replacement] == entry_category)))
    # Skip a replacement that would duplicate an item of its page.
    keys = np.concatenate([page * len(catalog) + item, page[rows] * len(catalog) + replacement[rows]])
    first_indices = np.unique(keys, return_index=True)[1]
    rows = rows[first_indices[first_indices >= len(page)] - len(page)]
    item[rows] = replacement[rows]

    rows = np.flatnonzero(item != context_item[page])
    rows = rows[np.argsort(page[rows] + rng.random(len(rows)))]
    length = np.bincount(page[rows], minlength=page_count)
    position = get_offsets_within_runs(length) + 1
    return ResultPages(session, kind, query, context_item, length, page[rows], position, item[rows])


def get_offsets_within_runs(lengths: Longs) -> Longs:
    """Return the concatenation of `arange(length)` for each of `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
