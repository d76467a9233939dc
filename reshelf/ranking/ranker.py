"""From a request to its ranking. `Shop.rank`, `Shop.recommend` and `Shop.search` all run these steps:

1. `RequestContext.from_request` resolves the ids and loads the visitor's history.
2. `Ranker._route_request` selects the experiment arm, the pipeline's name and the business rules.
3. `PipelineCache.get_serving_pipeline` returns that pipeline with its model, or the fallback.
4. `Pipeline.build_candidate_set` wraps the input list, or retrieves candidates from the sources.
5. `Pipeline.rank` calls `Reranker.score`, which computes the features that it reads, and sorts by score.
6. `RuleEngine.apply_rules` filters and reorders, if there are business rules.
7. `build_explanations` attributes the scores to factors, if the request sets `explain`.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from reshelf.api.config import ORIGINAL, ShopConfig
from reshelf.api.requests import RankRequest, RecommendRequest, Request
from reshelf.api.responses import Ranking
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Records
from reshelf.errors import InputError
from reshelf.ranking.arms import ArmAssigner
from reshelf.ranking.candidate_expansion import Recommendation, is_cold_context_item, recommend_with_rules
from reshelf.ranking.impression_logging import RankingResult
from reshelf.ranking.pipeline import Pipeline, to_finite_scores
from reshelf.ranking.pipeline_cache import PipelineCache
from reshelf.rerank.business_rules.engine import RuleEngine
from reshelf.rerank.business_rules.matching import RuleInput
from reshelf.rerank.business_rules.ranked_rows import UNSCORED_ROW, RankedRows
from reshelf.rerank.business_rules.rule_set import NO_RULES, RuleSet
from reshelf.rerank.explanations.builder import build_explanations, explain_original_order
from reshelf.state.catalog import OFFER_DTYPE, build_offers, keep_available_rows
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext
from reshelf.store.event_log import EventLog

# Recommendations have no input order, so this pipeline serves them for `original`.
UNPERSONALIZED_PIPELINE = "trending"
NO_OFFERS = np.zeros(0, OFFER_DTYPE)


class RequestRouting(NamedTuple):
    pipeline_name: str | None  # None selects the default pipeline
    rule_set: RuleSet
    arm_label: str | None  # None outside an experiment, and for a request without visitor ids


class Ranker:
    """Ranks the requests of one shop. The caller holds the state's lock for the duration of each request."""

    def __init__(self, pipeline_cache: PipelineCache, config: ShopConfig, log: EventLog) -> None:
        self._pipeline_cache, self._is_shadow_mode = pipeline_cache, config.shadow
        self._shop_rules = NO_RULES.merge(config.rules)
        self._rules_by_placement: dict[str | None, RuleSet] = {
            placement: self._shop_rules.merge(rules) for placement, rules in config.placements.items()
        }
        self._arm_assigner = None
        if config.experiment is not None:
            if config.shadow:
                raise InputError("shadow: expected false when `experiment` is set, because no arm would be shown")
            self._arm_assigner = ArmAssigner(config.experiment, log)
            for arm in config.experiment.arms.values():
                if arm.pipeline != ORIGINAL:  # An invalid arm fails when the shop opens, not at its first request.
                    pipeline_cache.check_pipeline(arm.pipeline)

    def rank(self, request: RankRequest, state: OnlineState) -> RankingResult:
        """Reorder the request's input list."""
        context = RequestContext.from_request(state, request, "list")
        item_ids, offers = context.resolve_offers(request.items)
        return self.rank_offers(request, context, item_ids, offers)

    def rank_offers(
        self, request: Request, context: RequestContext, item_ids: list[str], offers: Records
    ) -> RankingResult:
        """Reorder an input list or a search's hits. `item_ids` and `offers` are parallel, in input order."""
        routing = self._route_request(request, context.state)
        if routing.pipeline_name == ORIGINAL:
            return _keep_original_order(request, context, item_ids, offers, routing)

        pipeline = self._pipeline_cache.get_serving_pipeline(routing.pipeline_name, "list", context.state)
        candidates = pipeline.build_candidate_set(context, offers)
        ranked_rows = _rank_input_list(pipeline, candidates, item_ids, routing.rule_set)
        ranking = _build_ranking([item_ids[row] for row in ranked_rows.rows.tolist()], ranked_rows, pipeline, routing)

        if self._is_shadow_mode:  # `ranking` is only logged.
            return _keep_original_order(request, context, item_ids, offers, routing)._replace(shadow=ranking)
        if request.explain:
            ranking.explanations = build_explanations(pipeline.reranker, candidates, ranked_rows)
        return RankingResult(ranking, context.visitor.time, offers.take(ranked_rows.rows), ranked_rows.rows)

    def recommend(self, request: RecommendRequest, state: OnlineState) -> RankingResult:
        """Select the best `request.k` items of the catalog."""
        routing = self._route_request(request, state)
        pipeline_name = UNPERSONALIZED_PIPELINE if routing.pipeline_name == ORIGINAL else routing.pipeline_name
        pipeline = self._pipeline_cache.get_serving_pipeline(pipeline_name, request.goal, state)
        context = RequestContext.from_request(state, _add_cart_events(request), request.goal, request.item)

        if routing.rule_set is NO_RULES and not request.cart and not is_cold_context_item(context):
            items, candidates, ranked_rows = _recommend_without_rules(pipeline, context, request)
        else:
            displayed_items = np.append(context.get_item_indices(request.cart or []), np.int32(context.context_item))
            rule_engine = RuleEngine(routing.rule_set, context, displayed_items)
            items, candidates, ranked_rows = recommend_with_rules(pipeline, rule_engine, request.k)
        ranking = _build_ranking(context.get_item_ids(items), ranked_rows, pipeline, routing)

        if request.explain:
            ranking.explanations = build_explanations(pipeline.reranker, candidates, ranked_rows)
        # Only impression logging reads the offers.
        offers = NO_OFFERS if request.shown is None else build_offers(state.catalog.item_arrays, items)
        return RankingResult(ranking, context.visitor.time, offers)

    def prepare(self, state: OnlineState) -> None:
        """Load the models and arm assignments for a rebuilt `state`, while the previous one still serves."""
        self._pipeline_cache.prepare(state)
        if self._arm_assigner:
            self._arm_assigner.prepare(state)

    def _route_request(self, request: Request, state: OnlineState) -> RequestRouting:
        """Select the pipeline and merge the rules. A request that names a pipeline bypasses the experiment."""
        rule_set = self._rules_by_placement.get(request.placement, self._shop_rules)
        if self._arm_assigner is None or request.pipeline is not None:
            return RequestRouting(request.pipeline, rule_set.merge(request.rules), None)
        arm_label, arms = self._arm_assigner.get_arm(request, state), self._arm_assigner.arms
        arm = arms[arm_label or next(iter(arms))]  # The first arm serves a request without visitor ids.
        return RequestRouting(arm.pipeline, rule_set.merge(arm.rules).merge(request.rules), arm_label)


def _rank_input_list(
    pipeline: Pipeline, candidates: CandidateSet, item_ids: list[str], rule_set: RuleSet
) -> RankedRows:
    """Sort the input list by score, then apply `rule_set`."""
    context = candidates.context
    rows, scores = pipeline.rank(candidates)
    if rule_set is NO_RULES:  # The default rules only remove unavailable items, which needs no `RuleEngine`.
        row_count = keep_available_rows(context.state.catalog.item_arrays.status, candidates.items, rows, scores)
        return RankedRows(rows[:row_count], to_finite_scores(scores[:row_count]))
    sorted_ids = [item_ids[row] for row in rows.tolist()]
    rule_input = RuleInput(context, candidates.items[rows], candidates.offers["price"][rows], sorted_ids)
    result = RuleEngine(rule_set, context).apply_rules(rule_input, input_rows=rows)
    model_scores = np.array(to_finite_scores(scores))[result.indices]
    return RankedRows.from_rule_result(rows[result.indices], model_scores, result.is_featured)


def _keep_original_order(
    request: Request, context: RequestContext, item_ids: list[str], offers: Records, routing: RequestRouting
) -> RankingResult:
    """Return the input list in its order, filtered by `only` and `exclude`, and scored 1 / input position."""
    rule_input = RuleInput(context, offers["item"].copy(), offers["price"], item_ids)
    rows = np.flatnonzero(RuleEngine(routing.rule_set.keep_filters(), context).get_allowed_mask(rule_input))
    scores = (1 / (1 + rows)).tolist()
    ranking = Ranking([item_ids[row] for row in rows.tolist()], scores, ORIGINAL, arm=routing.arm_label)
    if request.explain:
        ranking.explanations = explain_original_order(rows, scores)
    return RankingResult(ranking, context.visitor.time, offers.take(rows), rows)


def _add_cart_events(request: RecommendRequest) -> RecommendRequest:
    """Return `request` with an inline `cart` event for each item of its `cart`."""
    if not request.cart:
        return request
    cart_events = [{"type": "cart", "item": item_id} for item_id in request.cart]
    return msgspec.structs.replace(request, events=[*(request.events or ()), *cart_events])


def _recommend_without_rules(pipeline: Pipeline, context: RequestContext, request: RecommendRequest) -> Recommendation:
    """Retrieve and rank once. This is the fast path of `recommend_with_rules`."""
    candidates = pipeline.build_candidate_set(context, k=request.k)
    items, scores = pipeline.recommend(candidates, request.k)
    rows = items[:0]  # Only explanations read the rows.
    if request.explain:
        row_by_item = {item: row for row, item in enumerate(candidates.items.tolist())}
        rows = np.array([row_by_item.get(item, UNSCORED_ROW) for item in items.tolist()], np.intp)
    return Recommendation(items, candidates, RankedRows(rows, to_finite_scores(scores)))


def _build_ranking(
    item_ids: list[str], ranked_rows: RankedRows, pipeline: Pipeline, routing: RequestRouting
) -> Ranking:
    return Ranking(item_ids, ranked_rows.scores, pipeline.name, model=pipeline.version, arm=routing.arm_label)
