"""Content-based candidates, which include items that have no interactions."""

from dataclasses import dataclass

import numpy as np

from reshelf.api.parameters import Count
from reshelf.candidates.base import CandidateSource
from reshelf.candidates.scores import ItemScores, SparseScores, create_empty_scores
from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, kernel
from reshelf.state.catalog import BRAND, CATEGORY, COLOR, MAX_TITLE_TOKENS, PRICE_LEVEL, ItemArrays
from reshelf.state.request_context import RequestContext


@dataclass(kw_only=True)
class ContentSource(CandidateSource):
    """Scores the `shelf` newest items in the category of the visitor's last item by their similarity to it.

    The similarity sums the shared title tokens, weighted by rarity, and matches of brand, color and price level.
    """

    feature_objectives = ()
    is_content_based = True

    shelf: Count = 150

    def score_items(self, context: RequestContext) -> ItemScores:
        item_arrays, recent_items = context.state.catalog.item_arrays, context.visitor.recent_items
        if not len(recent_items) or not context.state.items_by_category:
            return create_empty_scores()
        last_item = int(recent_items["item"][0])
        category_items = context.state.items_by_category.get(item_arrays.attributes[last_item, CATEGORY], [])
        items = np.array(category_items[: -self.shelf - 1 : -1], np.int32)
        return SparseScores.from_items(items, _compute_similarities(item_arrays, last_item, items))


@kernel
def _compute_similarities(item_arrays: ItemArrays, last_item: int, items: Ints) -> Floats:
    scores, title_tokens = np.zeros(len(items), np.float32), item_arrays.title_tokens
    for row, item in enumerate(items):
        score = 0.01
        for attribute in (BRAND, COLOR, PRICE_LEVEL):
            value = item_arrays.attributes[last_item, attribute]
            score += 0.1 * (value != NONE and value == item_arrays.attributes[item, attribute])
        for index in range(MAX_TITLE_TOKENS):
            token = title_tokens[last_item, index]
            if token == NONE:
                break
            match_count = 0
            for other_index in range(MAX_TITLE_TOKENS):
                match_count += title_tokens[item, other_index] == token
            if match_count:
                score += 1 / np.sqrt(item_arrays.document_frequency[token])
        scores[row] = score
    return scores
