"""Predictions joined with their targets: the rank of each target, and statistics of the returned items."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from reshelf.core.jit import Longs
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.prediction import Predictions
from reshelf.evaluation.offline.splits import build_session_table
from reshelf.evaluation.offline.tasks import TASKS, EvaluationRequest
from reshelf.events.schema import CLICK
from reshelf.replay.timeline import Timeline

# Each segment's minimum number of earlier sessions.
VISITOR_SEGMENTS = {"new": 0, "occasional": 1, "regular": 3, "frequent": 10}


class Judgments(NamedTuple):
    targets: pl.DataFrame  # one row per pipeline and target, with its `rank`
    statistics: pl.DataFrame  # one row per task and pipeline: coverage, popularity, reminders, latency_ms


def classify_visitors(earlier_session_counts: pl.Series) -> pl.Series:
    """Return the visitor segment for each count."""
    segments = pl.Series(list(VISITOR_SEGMENTS), dtype=pl.Enum(list(VISITOR_SEGMENTS)))
    return segments[pl.Series(list(VISITOR_SEGMENTS.values())).search_sorted(earlier_session_counts, "right") - 1]


def judge_predictions(
    requests: Sequence[EvaluationRequest],
    predictions: Predictions,
    task_pipelines: pl.DataFrame,
    timeline: Timeline,
    interaction_counts: Longs,
    config: EvaluationConfig,
) -> Judgments:
    """Find the rank of each request's targets in `predictions`.

    `task_pipelines` has a row for each `task` and `pipeline` that ran. `interaction_counts` is indexed by item.
    """
    sessions = build_session_table(timeline)
    request_table = _build_request_table(requests, config).join(sessions, on="session")
    request_table = request_table.with_columns(visitor_kind=classify_visitors(request_table["earlier_sessions"]))
    visitor_sessions = sessions.filter(pl.col("visitor").is_in(request_table["visitor"].implode()))
    first_interactions = _find_first_interactions(timeline, visitor_sessions)
    is_seen = (pl.col("first_interaction_index") < pl.col("event_index")).fill_null(False)

    targets = (
        request_table.explode("item")
        .join(first_interactions, on=("visitor", "item"), how="left")
        .with_columns(seen=is_seen)
        .join(task_pipelines, on="task")
        .join(predictions.items, on=("request_index", "pipeline", "item"), how="left")
        .drop("event_index", "first_interaction_index", "earlier_sessions", "k")
    )

    top_k = (
        predictions.items.join(
            request_table.select("request_index", "task", "k", "visitor", "event_index"), on="request_index"
        )
        .filter(pl.col("rank") <= pl.col("k"))
        .join(first_interactions, on=("visitor", "item"), how="left")
    )
    top_k = top_k.with_columns(popularity=interaction_counts[top_k["item"]] / max(interaction_counts.max(), 1))
    item_count = max(len(timeline.id_maps.items.index_by_id), 1)
    statistics = top_k.group_by("task", "pipeline").agg(
        coverage=pl.col("item").n_unique() / item_count, popularity=pl.mean("popularity"), reminders=is_seen.mean()
    )
    timings = predictions.timings.join(request_table.select("request_index", "task"), on="request_index")
    latencies = timings.group_by("task", "pipeline").agg(pl.median("latency_ms"))
    return Judgments(targets, statistics.join(latencies, on=("task", "pipeline"), how="left"))


def _build_request_table(requests: Sequence[EvaluationRequest], config: EvaluationConfig) -> pl.DataFrame:
    """Return one row per request, with its targets as a list in `item`."""
    labeled = [request.labeled_request for request in requests]
    return pl.DataFrame(
        {
            "request_index": pl.Series([request.request_index for request in requests], dtype=pl.Int32),
            "task": [request.task for request in requests],
            "k": [config.k or TASKS[request.task].k for request in requests],
            "event_index": [request.event_index for request in labeled],
            "time": pl.Series([request.time for request in labeled], dtype=pl.Datetime("us", "UTC")),
            "session": pl.Series([request.session for request in labeled], dtype=pl.Int32),
            "list_length": pl.Series([len(request.list_event_indices) or None for request in labeled], dtype=pl.Int32),
            "item": pl.Series([list(request.relevance_grades) for request in labeled], dtype=pl.List(pl.Int32)),
        }
    )


def _find_first_interactions(timeline: Timeline, sessions: pl.DataFrame) -> pl.DataFrame:
    events = pl.DataFrame({name: timeline.events[name] for name in ("type", "session", "item")}).with_row_index()
    interactions = events.filter(pl.col("type") >= CLICK).join(sessions, on="session")
    return interactions.group_by("visitor", "item").agg(first_interaction_index=pl.min("index"))
