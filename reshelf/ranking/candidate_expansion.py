"""Progressively deeper retrieval, for recommendations under business rules or with a cold context item."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet, merge_eligible_items
from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints
from reshelf.core.top_k import select_top_k
from reshelf.ranking.pipeline import Pipeline, to_finite_scores
from reshelf.rerank.business_rules.engine import RuleEngine
from reshelf.rerank.business_rules.matching import RuleInput, is_in, match_any
from reshelf.rerank.business_rules.ranked_rows import UNSCORED_ROW, RankedRows
from reshelf.state.catalog import CATEGORY, build_offers
from reshelf.state.counters import ALL_TIME, MONTH, SESSIONS
from reshelf.state.id_maps import RESERVED_ITEM_COUNT
from reshelf.state.request_context import RequestContext

# The number of items that an expansion reads from each source, from a category and from the most popular items.
EXPANSION_DEPTH = 2_000
# The number of popular items that become candidates, or `k` if that is larger.
POPULAR_CANDIDATE_COUNT = 100
# A context item is cold if it occurs in fewer sessions than this.
MIN_WARM_ITEM_SESSIONS = 5


class Recommendation(NamedTuple):
    items: Ints  # best first, parallel to `ranked_rows`
    candidates: CandidateSet
    ranked_rows: RankedRows


def recommend_with_rules(pipeline: Pipeline, rule_engine: RuleEngine, k: int) -> Recommendation:
    """Rank and apply the rules, expanding the candidates until `k` unburied items remain or the catalog is used up."""
    context = rule_engine.context
    pinned_ids = [item_id for item_id, position in rule_engine.rule_set.pins.items() if position <= k]
    pinned_items = context.get_item_indices(pinned_ids)
    for candidates, backfill in _expand_candidates(pipeline, rule_engine, k):
        rows, scores = pipeline.rank(candidates)
        rows, scores = rows[scores > -np.inf], scores[scores > -np.inf]
        backfill, is_backfill_demoted = pipeline.filter_backfill(context, backfill)
        items = merge_eligible_items(context, [candidates.items[rows], backfill, pinned_items])
        is_demoted = is_in(items, backfill[is_backfill_demoted]) if is_backfill_demoted.any() else None
        result = rule_engine.apply_rules(RuleInput.from_items(context, items), k, is_demoted=is_demoted)
        if len(result.indices) == k and not result.is_buried.any():
            break
    # One entry appended to `rows` and `scores` represents all unscored items.
    indices = np.minimum(result.indices, len(rows))
    model_scores = np.array(to_finite_scores(np.append(scores, np.float32(-np.inf))))[indices]
    ranked_rows = RankedRows.from_rule_result(np.append(rows, UNSCORED_ROW)[indices], model_scores, result.is_featured)
    return Recommendation(items[result.indices], candidates, ranked_rows)


def is_cold_context_item(context: RequestContext) -> bool:
    """Return whether the context item occurs in too few sessions for the sources to find related items."""
    item = context.context_item
    return item != NONE and context.state.counters.items[item, SESSIONS, ALL_TIME] < MIN_WARM_ITEM_SESSIONS


def _expand_candidates(pipeline: Pipeline, rule_engine: RuleEngine, k: int) -> Iterator[tuple[CandidateSet, Ints]]:
    """Yield up to three increasingly large pairs of candidates to score and unscored backfill items."""
    context = rule_engine.context
    candidates = pipeline.build_candidate_set(context, k=k)
    if is_cold_context_item(context) and pipeline.tie_break_source is None:
        candidates = _replace_items(candidates, [candidates.items, _get_same_category_items(context, k)])
    yield candidates, candidates.items[:0]

    allowed_items = _get_allowed_catalog_items(rule_engine)
    popular_items = _select_most_popular(context, allowed_items, EXPANSION_DEPTH)
    source_items = [
        _get_allowed_source_items(candidates, name, rule_engine, k)
        for name, source in candidates.sources.items()
        if source.candidates
    ]
    popular_candidates = popular_items[: max(k, POPULAR_CANDIDATE_COUNT)]
    items = merge_eligible_items(context, [candidates.items, *source_items, popular_candidates])
    candidates = _replace_items(candidates, [_filter_allowed_items(rule_engine, items)])
    yield candidates, popular_items

    if len(allowed_items) > EXPANSION_DEPTH:
        yield candidates, _select_most_popular(context, allowed_items, len(allowed_items))


def _get_same_category_items(context: RequestContext, k: int) -> Ints:
    """Return the most popular items of the context item's category."""
    category = context.state.catalog.item_arrays.attributes[context.context_item, CATEGORY]
    items = context.state.items_by_category.get(category, [])[-EXPANSION_DEPTH:] if category != NONE else []
    return _select_most_popular(context, np.array(items, np.int32), max(k, POPULAR_CANDIDATE_COUNT))


def _select_most_popular(context: RequestContext, items: Ints, limit: int) -> Ints:
    """Return up to `limit` of `items` by descending monthly session count. Ties keep their order."""
    counts = context.state.counters.items[items, SESSIONS, MONTH]
    indices = select_top_k(np.fmax(counts / counts.max(initial=1e-300), 1e-30).astype(np.float32), limit)
    return items[indices[np.argsort(-counts[indices], kind="stable")]]


def _replace_items(candidates: CandidateSet, item_lists: list[Ints]) -> CandidateSet:
    items = merge_eligible_items(candidates.context, item_lists)
    return candidates.with_offers(build_offers(candidates.context.state.catalog.item_arrays, items))


def _filter_allowed_items(rule_engine: RuleEngine, items: Ints) -> Ints:
    return items[rule_engine.get_allowed_mask(RuleInput.from_items(rule_engine.context, items))]


def _get_allowed_source_items(candidates: CandidateSet, source_name: str, rule_engine: RuleEngine, k: int) -> Ints:
    """Return the source's best allowed items among its top EXPANSION_DEPTH."""
    item_scores = candidates.get_source_scores(source_name)
    items = merge_eligible_items(candidates.context, [item_scores.get_top_k(EXPANSION_DEPTH)])
    items = _filter_allowed_items(rule_engine, items)
    limit = max(candidates.sources[source_name].candidates, k)
    return items[np.argsort(-item_scores.get_scores(items)[0], kind="stable")[:limit]]


def _get_allowed_catalog_items(rule_engine: RuleEngine) -> Ints:
    """Return all allowed items that the catalog lists or that have an interaction."""
    state = rule_engine.context.state
    items = np.arange(RESERVED_ITEM_COUNT, len(state.id_maps.items), dtype=np.int32)
    prices = state.catalog.item_arrays.status["price"][RESERVED_ITEM_COUNT : len(state.id_maps.items)]
    if rule_engine.rule_set.only:  # `only` is usually selective, so applying it first shrinks the other rules' input.
        items = items[match_any(rule_engine.rule_set.only[-1], RuleInput(rule_engine.context, items, prices))]
    items = _filter_allowed_items(rule_engine, items)
    is_offered = state.catalog.item_arrays.status["is_listed"][items]
    is_offered[~is_offered] = state.counters.items[items[~is_offered], SESSIONS, ALL_TIME] > 0
    return items[is_offered]
