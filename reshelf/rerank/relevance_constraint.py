"""Prevents any reranker from moving a poor match for the query above good ones.

A hit may not pass one that the engine ranked higher and scored clearly better. The constraint only demotes, so an
order that agrees with the engine's is unchanged.
"""

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Longs, Records, kernel
from reshelf.state.visitor_history import VisitorHistory

# To pass another, a hit needs this fraction of its engine score, or the higher one if it matches fewer query terms.
MIN_SCORE_RATIO, MIN_SCORE_RATIO_WITH_FEWER_TERMS = 0.7, 0.9
# Only this many of the engine's first hits constrain others, which bounds the work on a long list.
MAX_CONSTRAINING_HITS = 100


def apply_relevance_constraint(candidates: CandidateSet, rows: Longs, scores: Floats) -> tuple[Longs, Floats]:
    """Return `rows` and their `scores` with poor matches demoted, if `candidates` are search hits with scores."""
    context, offers = candidates.context, candidates.offers
    if context.objective != "list" or context.query is None or not len(offers) or not offers[0]["score"] > 0:
        return rows, scores
    # A demoted hit takes the rank and score of the hit that it may not pass, and the stable sort puts it behind.
    ranks = _compute_constrained_ranks(rows, offers, candidates.get_feature("text_match"), context.visitor)
    rows = ranks.argsort(kind="stable")
    return rows, scores[ranks[rows]]


@kernel
def _compute_constrained_ranks(rows: Longs, offers: Records, text_matches: Floats, visitor: VisitorHistory) -> Longs:
    """Return for each row its index in `rows`, raised to that of any hit that it may not pass."""
    ranks = np.zeros(len(rows), np.int64)
    for rank, row in enumerate(rows):
        ranks[row] = rank
    for row in range(len(offers)):
        # A hit is exempt if it matches all query terms, or if the visitor has interacted with it for this query.
        is_exempt = text_matches[row] >= 1
        for event in visitor.interactions:
            is_exempt |= event.item == offers[row].item and event.query == visitor.query and event.query != NONE
        for higher_row in range(0 if is_exempt else min(row, MAX_CONSTRAINING_HITS)):
            has_fewer_terms = text_matches[row] < text_matches[higher_row]
            min_ratio = MIN_SCORE_RATIO_WITH_FEWER_TERMS if has_fewer_terms else MIN_SCORE_RATIO
            if offers[row].score < min_ratio * offers[higher_row].score:
                ranks[row] = max(ranks[row], ranks[higher_row])
    return ranks
