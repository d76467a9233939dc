"""Running pipelines on test requests during a replay. A prediction depends on no other request."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.api.requests import Objective
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Ints, Records
from reshelf.core.progress import track_progress
from reshelf.evaluation.offline.baselines import Baselines, get_baseline_names
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.tasks import TASKS, EvaluationRequest
from reshelf.events.schema import CLICK, VIEW
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory, build_visitor_history

# The inner keys are the pipelines' names in the result tables.
PipelinesByObjective = Mapping[Objective, Mapping[str, Pipeline]]

PROGRESS_LABEL = "Ranking the test requests"
TIMING_SCHEMA = {"request_index": pl.Int32, "pipeline": pl.Categorical, "latency_ms": pl.Float64}


class Predictions(NamedTuple):
    items: pl.DataFrame  # request_index, pipeline, rank (from 1), item
    timings: pl.DataFrame  # as in TIMING_SCHEMA

    @classmethod
    def from_parts(cls, parts: Iterable["Predictions"]) -> "Predictions":
        """Concatenate the predictions of different requests or pipelines."""
        return cls(*(pl.concat(frames) for frames in zip(*parts, strict=True)))


def predict_rankings(
    requests: Iterable[EvaluationRequest],
    replayer: Replayer,
    pipelines: PipelinesByObjective,
    config: EvaluationConfig,
    baselines: Baselines | None = None,
) -> Predictions:
    """Rank each request with each pipeline and baseline. `replayer` must not be past the earliest request."""
    sorted_requests = sorted(requests, key=lambda request: request.event_index)
    request_indices: list[int] = []
    pipeline_names: list[str] = []
    rankings: list[Ints] = []
    timings = []
    for request in track_progress(sorted_requests, PROGRESS_LABEL, len(sorted_requests)):
        labeled_request, k = request.labeled_request, config.k or TASKS[request.task].k
        context = _build_context(request, replayer, config)
        offers = replayer.build_offers(labeled_request)
        candidate_cache: dict[tuple, CandidateSet] = {}
        for name, pipeline in pipelines[labeled_request.objective].items():
            key = (*pipeline.sources, *map(id, pipeline.sources.values()), repr(pipeline.feature_groups))
            if key not in candidate_cache:
                candidate_cache[key] = pipeline.build_candidate_set(context, offers, k)
            pipeline_names.append(name)
            rankings.append(_rank_items(pipeline, candidate_cache[key], offers, k))
            if request.is_timed:  # The timed run bypasses `candidate_cache`.
                start = time.perf_counter()
                _rank_items(pipeline, pipeline.build_candidate_set(context, offers, k), offers, k)
                timings.append((request.request_index, name, 1_000 * (time.perf_counter() - start)))
        if baselines:
            pipeline_names += get_baseline_names(labeled_request.objective)
            impressions = replayer.timeline.events[list(labeled_request.list_event_indices)]
            rankings += baselines.recommend(context, k) if offers is None else baselines.rank(context, impressions)
        request_indices += [request.request_index] * (len(pipeline_names) - len(request_indices))
    items = _flatten_rankings(request_indices, pipeline_names, rankings)
    return Predictions(items, pl.DataFrame(timings, TIMING_SCHEMA, orient="row"))


def _build_context(request: EvaluationRequest, replayer: Replayer, config: EvaluationConfig) -> RequestContext:
    """Advance `replayer` to the request, and return the context with only the history that its task allows."""
    replayer.advance_to(request.event_index)
    context = replayer.build_context(request.labeled_request)
    if TASKS[request.task].has_restricted_history:
        context.visitor = _restrict_history(context.visitor, config.sessions)
    return context


def _restrict_history(history: VisitorHistory, session_count: int) -> VisitorHistory:
    """Keep `session_count` earlier sessions and, of the current session's interactions, only the views and clicks."""
    sessions_ago, is_view = history.interactions["sessions_ago"], np.isin(history.interactions["type"], (VIEW, CLICK))
    interactions = history.interactions[(sessions_ago <= session_count) & (is_view | (sessions_ago > 0))]
    exposures = history.exposures[history.exposures["sessions_ago"] <= session_count]
    sessions = history.sessions[: session_count + 1]
    return build_visitor_history(interactions, exposures, sessions, history.time, history.query)


def _rank_items(pipeline: Pipeline, candidates: CandidateSet, offers: Records | None, k: int) -> Ints:
    if offers is None:
        return pipeline.recommend(candidates, k).rows
    return candidates.items[pipeline.rank(candidates).rows]


def _flatten_rankings(request_indices: list[int], pipeline_names: list[str], rankings: list[Ints]) -> pl.DataFrame:
    """Return one row per ranked item. The three lists are parallel."""
    lengths = np.fromiter(map(len, rankings), np.int64, len(rankings))
    ranking_indices, offsets = np.repeat(np.arange(len(rankings)), lengths), np.cumsum(lengths) - lengths
    return pl.DataFrame(
        {
            "request_index": np.array(request_indices, np.int32)[ranking_indices],
            "pipeline": pl.Series(pipeline_names, dtype=pl.Categorical).gather(ranking_indices),
            "rank": (np.arange(1, len(ranking_indices) + 1) - offsets[ranking_indices]).astype(np.int32),
            "item": np.concatenate([np.zeros(0, np.int32), *rankings]),
        }
    )
