"""The shadow mode report: how the orders that were computed but not shown rank the items that visitors chose."""

from datetime import datetime

import msgspec
import polars as pl

from reshelf.evaluation.online import intervals
from reshelf.evaluation.online.ab_test import add_visitor_column
from reshelf.evaluation.online.intervals import Estimate
from reshelf.events.schema import sort_in_replay_order
from reshelf.events.sessionization import sessionize_events
from reshelf.replay.labeling import build_latest_requests
from reshelf.replay.timeline import Timeline

MAX_LISTS = 100_000


class ShadowReport(msgspec.Struct):
    """One pipeline's shadow order against the shown order. MRR is averaged within each visitor, then over visitors.

    Attributes:
        pipeline: The pipeline that ran in shadow mode.
        lists: The number of its lists with an interaction.
        visitors: The number of visitors who saw those lists.
        shown: The MRR of the best-ranked item with an interaction, in the shown order, with its 95% interval.
        shadow: The same in the shadow order.
        gain: The paired difference, `shadow` minus `shown`.
    """

    pipeline: str
    lists: int
    visitors: int
    shown: Estimate
    shadow: Estimate
    gain: Estimate


def build_shadow_reports(events: pl.LazyFrame, since: datetime | None = None) -> list[ShadowReport]:
    """Return one report per pipeline, on the latest MAX_LISTS lists with an interaction from `since` on."""
    events = add_visitor_column(events).filter(since is None or pl.col("time") >= since)
    shadow_visitors = events.filter(pl.col("shadow_position").is_not_null()).select("visitor")
    events = events.join(shadow_visitors, on="visitor", how="semi", maintain_order="left")
    frame = sessionize_events(sort_in_replay_order(events.collect()))
    if frame.is_empty():
        return []
    timeline = Timeline(frame)
    items, target_rows = timeline.events["item"], []
    for request_index, request in enumerate(build_latest_requests(timeline, "list", MAX_LISTS)):
        impressions = zip(request.list_event_indices, items[list(request.list_event_indices)].tolist(), strict=True)
        target_rows += [(request_index, index) for index, item in impressions if item in request.relevance_grades]
    targets = pl.DataFrame(target_rows, {"request_index": pl.Int64, "event_index": pl.Int64}, orient="row")
    visitor_means = (
        frame[targets["event_index"]]
        .with_columns(targets["request_index"])
        .group_by("pipeline", "visitor", "request_index")
        # An item that a business rule would have hidden has no `shadow_position`, and scores 0.
        .agg(shown=1 / pl.min("position"), shadow=(1 / pl.min("shadow_position")).fill_null(0), list=pl.first("list"))
        .filter(pl.col("list").is_in(frame.drop_nulls("shadow_position")["list"].implode()))
        .group_by("pipeline", "visitor")
        .agg(pl.mean("shown", "shadow"), lists=pl.len())
        .sort("pipeline", "visitor")
    )
    reports = []
    for (pipeline,), group in visitor_means.partition_by("pipeline", as_dict=True).items():
        shown, shadow = group["shown"].to_numpy(), group["shadow"].to_numpy()
        estimates = map(intervals.estimate_mean, (shown, shadow, shadow - shown))
        reports.append(ShadowReport(str(pipeline), int(group["lists"].sum()), len(group), *estimates))
    return reports
