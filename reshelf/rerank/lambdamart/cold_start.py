"""Cold-start augmentation: training the trees to score items without interactions.

The log alone is biased: most of its items without interactions were not on sale, so a model would rank them all last.
Training therefore excludes them, and masks the history of a few other items instead.
"""

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.id_map import NONE
from reshelf.core.jit import Flags, Floats
from reshelf.features.registry import FEATURE_GROUPS
from reshelf.state.counters import ALL_TIME, INTERACTIONS

# For the items of an input list, and for the candidates that a content-based source retrieved.
LIST_DROPOUT_RATE, CANDIDATE_DROPOUT_RATE = 0.04, 0.12

# The `trends` columns that describe an item's brand, color or category, which a cold item has too.
IS_ATTRIBUTE_TREND = [name.startswith(("brand_", "color_", "category_")) for name in FEATURE_GROUPS["trends"].columns]


def is_cold_item(candidates: CandidateSet) -> Flags:
    """Return a mask of the candidates that are in the catalog and have no interactions."""
    state, items = candidates.context.state, candidates.items
    is_listed = state.catalog.item_arrays.status["is_listed"][items]
    return is_listed & (state.counters.items[items, INTERACTIONS, ALL_TIME] == 0)


def apply_history_dropout(candidates: CandidateSet, group_names: list[str], rng: np.random.Generator) -> Floats:
    """Return the feature matrix with interaction features masked for a random sample of catalog items."""
    is_list = candidates.context.objective == "list"
    is_masked = candidates.context.state.catalog.item_arrays.status["is_listed"][candidates.items]
    is_masked &= rng.random(len(candidates)) < (LIST_DROPOUT_RATE if is_list else CANDIDATE_DROPOUT_RATE)
    if is_masked.any():
        is_masked &= np.isnan(candidates.get_feature("items_since"))  # An item in the visitor's history is never cold.
        if not is_list:
            is_masked &= np.isin(candidates.items, _get_content_based_candidates(candidates), kind="sort")
    if not is_masked.any():
        return candidates.get_feature_matrix(group_names)

    cold_offers = candidates.offers[is_masked]
    cold_offers["item"] = NONE
    matrices = [candidates.get_feature_group(name).copy() for name in group_names]
    for name, matrix in zip(group_names, matrices, strict=True):
        if name in candidates.sources:
            matrix[:, is_masked] = np.nan
        elif name in ("reminders", "trends", "discounts"):
            cold_features = candidates.with_offers(cold_offers).get_feature_group(name)
            if name == "trends":
                cold_features = np.where(np.c_[IS_ATTRIBUTE_TREND], matrix[:, is_masked], cold_features)
            matrix[:, is_masked] = cold_features
    return np.concatenate(matrices)


def _get_content_based_candidates(candidates: CandidateSet) -> list[int]:
    return [
        item
        for name, source in candidates.sources.items()
        if source.is_content_based
        for item in candidates.get_source_scores(name).get_top_k(source.candidates).tolist()
    ]
