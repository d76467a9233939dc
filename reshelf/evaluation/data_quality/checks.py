"""Detection of tracking and export errors in a log, each with its remedy."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Self

import polars as pl

from reshelf.evaluation.reporting.formatting import format_count
from reshelf.events.item_updates import MergedCatalog, build_item_frame
from reshelf.events.schema import sort_in_replay_order
from reshelf.events.sessionization import sessionize_events
from reshelf.replay.sampling import BOT_CLICK_COUNT, BOT_REQUEST_COUNT, FAST_BOT_REQUEST_COUNT
from reshelf.store.event_log import EventLog

# Tracking errors appear in any large sample, so the cost of the checks need not grow with the log.
SAMPLE_EVENTS = 300_000
# A day without events is reported only if the median day has at least this many.
MIN_DAILY_EVENTS = 20
# With fewer views and clicks, an identical time of day could be a coincidence.
MIN_TIMESTAMP_COUNT = 20
# A view this close to a click on the same item is taken to be the page that the click opened.
CLICK_VIEW_TOLERANCE = timedelta(seconds=2)
# The checks on purchases and on clicks need at least this many, to rule out coincidence.
MIN_EVENT_COUNT = 5

TYPE = pl.col("type")


@dataclass
class DataQualityIssue:
    """A likely tracking or export error.

    Attributes:
        kind: `unmatched_purchases`, `views_before_clicks`, `dates_only`, `gaps`, `bots`, `missing_items` or
            `no_catalog`.
        message: The evidence and its consequence.
        fix: The remedy.
    """

    kind: str
    message: str
    fix: str


@dataclass
class LogSample:
    """The latest SAMPLE_EVENTS events, sessionized; the current catalog; and the whole log's daily event counts."""

    events: pl.DataFrame
    catalog: pl.DataFrame
    daily_counts: pl.DataFrame

    @classmethod
    def from_log(cls, log: EventLog) -> Self:
        all_events = log.scan_events().drop("offset")
        minute = (pl.col("time").dt.epoch("ms") // 60_000 * 60_000).cast(pl.Datetime("ms", "UTC"))
        minute_counts = all_events.group_by(minute).len().sort("time").collect(engine="streaming")
        remaining_counts = minute_counts["len"].cast(pl.Int64).cum_sum(reverse=True)
        start_time = (
            minute_counts["time"].filter(remaining_counts >= SAMPLE_EVENTS).cast(pl.Datetime("us", "UTC")).max()
        )
        latest_events = all_events if start_time is None else all_events.filter(pl.col("time") >= start_time)
        events = sort_in_replay_order(latest_events.tail(2 * SAMPLE_EVENTS).collect(engine="streaming"))
        catalog = MergedCatalog()
        for record in log.read_item_records():
            catalog.add_updates(record.body, record.recorded)
        return cls(
            sessionize_events(events),
            build_item_frame([merged.item for merged in catalog.items.values()], include_attributes=False),
            minute_counts.group_by(day=pl.col("time").dt.date()).agg(pl.col("len").sum()).sort("day"),
        )


def find_issues(sample: LogSample) -> list[DataQualityIssue]:
    return [issue for check in CHECKS if len(sample.events) and (issue := check(sample))]


def get_report_warnings(log: EventLog) -> list[str]:
    """Return the issues as notes for a report. `bots` is omitted: it includes a session id, and reports are shared."""
    issues = find_issues(LogSample.from_log(log))
    return [f"Data quality warning: {issue.message}" for issue in issues if issue.kind != "bots"]


def _check_gaps(sample: LogSample) -> DataQualityIssue | None:
    days = sample.daily_counts.with_columns(missing_days=pl.col("day").diff().dt.total_days() - 1)
    gaps = days.filter(pl.col("missing_days") > 0)
    if gaps.is_empty() or days.select(pl.col("len").median() < MIN_DAILY_EVENTS).item():
        return None
    next_day, _, gap_days = gaps.sort("missing_days", descending=True, maintain_order=True).row(0)
    return DataQualityIssue(
        "gaps",
        f"Events are missing for {format_count(int(gaps['missing_days'].sum()), 'day')}."
        f" The longest gap runs from {next_day - timedelta(days=gap_days)} to {next_day - timedelta(days=1)}.",
        "If the shop was open then, import those days: trend features treat a gap as a fall in demand.",
    )


def _check_bots(sample: LogSample) -> DataQualityIssue | None:
    requests = sample.events.filter(TYPE.is_in(["search", "click", "view"]))
    duration = (pl.col("time").max() - pl.col("time").min()).dt.total_seconds()
    sessions = requests.group_by("session").agg(requests=pl.len(), seconds=duration, clicks=(TYPE == "click").sum())
    request_count = pl.col("requests")
    # A duration of 0 comes from dates without a time of day, not from a high request rate.
    is_fast = (request_count >= FAST_BOT_REQUEST_COUNT) & pl.col("seconds").is_between(1, request_count)
    is_bot = (request_count >= BOT_REQUEST_COUNT) | is_fast | (pl.col("clicks") >= BOT_CLICK_COUNT)
    bot_sessions = sessions.filter(is_bot).sort("requests", "session", descending=True)
    if bot_sessions.is_empty():
        return None
    session, max_requests, seconds, _ = bot_sessions.row(0)
    fraction = bot_sessions["requests"].sum() / len(requests)
    return DataQualityIssue(
        "bots",
        f"Bots probably generated {format_count(len(bot_sessions), 'session')}, with {fraction:.1%}"
        f" of all searches, clicks and views. Session {session!r} made {max_requests:,} in {seconds:,} seconds.",
        "Exclude crawlers and test traffic from the export: they inflate popularity.",
    )


def _check_unmatched_purchases(sample: LogSample) -> DataQualityIssue | None:
    seen_items = sample.events.filter(TYPE.is_in(["view", "click", "impression"])).select("item").unique()
    purchases = sample.events.filter(type="purchase").select("item")
    unmatched = purchases.join(seen_items, on="item", how="anti", maintain_order="left")
    if seen_items.is_empty() or len(purchases) < MIN_EVENT_COUNT or len(unmatched) <= len(purchases) / 2:
        return None
    titles = sample.catalog.select("item", "title").drop_nulls()
    seen_titles = seen_items.join(titles, on="item")
    title_match_count = len(unmatched.join(titles, on="item").join(seen_titles, on="title", how="semi"))
    fix = "Import into a new shop with --map item=COLUMN, naming a column that purchases and views share."
    if title_match_count > len(unmatched) / 4:
        fix = (
            f"The product names match for {title_match_count:,} of them. Import into a new shop with"
            " --map item=item_name (or your file's column of names)."
        )
    return DataQualityIssue(
        "unmatched_purchases",
        f"{len(unmatched):,} of {len(purchases):,} purchases have an item id that no view, click or impression has,"
        f" such as {unmatched['item'][0]!r}. Training cannot relate them to earlier events.",
        fix,
    )


def _check_missing_items(sample: LogSample) -> DataQualityIssue | None:
    event_items = sample.events.select("item").drop_nulls()
    missing_items = event_items.join(sample.catalog, on="item", how="anti", maintain_order="left")["item"]
    if missing_items.is_empty():
        return None
    if sample.catalog.is_empty():
        message = "There is no catalog, so ranking cannot use brand, category or color."
        return DataQualityIssue("no_catalog", message, "Import one with --items FILE.")
    return DataQualityIssue(
        "missing_items",
        f"The catalog lacks {format_count(missing_items.n_unique(), 'item')}, such as {missing_items[0]!r},"
        f" with {len(missing_items):,} of {len(event_items):,} events.",
        "Import a catalog that has them, with the same ids as the events, using --items FILE.",
    )


def _check_views_before_clicks(sample: LogSample) -> DataQualityIssue | None:
    clicks, views = (sample.events.filter(type=name).select("session", "item", "time") for name in ("click", "view"))

    def has_adjacent_view(strategy: Literal["backward", "forward"]) -> pl.Series:
        matches = clicks.join_asof(
            views.with_columns(viewed=True),
            on="time",
            by=["session", "item"],
            strategy=strategy,
            tolerance=CLICK_VIEW_TOLERANCE,
            # At equal times, the replay order puts the click first.
            allow_exact_matches=strategy == "forward",
            check_sortedness=False,
        )
        return matches["viewed"].is_not_null()

    if len(clicks) < MIN_EVENT_COUNT:
        return None
    misordered_count = (has_adjacent_view("backward") & ~has_adjacent_view("forward")).sum()
    if misordered_count < max(len(clicks) / 10, MIN_EVENT_COUNT):
        return None
    return DataQualityIssue(
        "views_before_clicks",
        f"{misordered_count:,} of {len(clicks):,} clicks come at most {CLICK_VIEW_TOLERANCE.seconds} seconds after a"
        " view of the same item. Such a view is likely the page that the click opened, and it leaks the click into"
        " the reminder features.",
        "Timestamp clicks, impressions and views with one clock when they occur, or move the views after their clicks.",
    )


def _check_dates_only(sample: LogSample) -> DataQualityIssue | None:
    times = sample.events.filter(TYPE.is_in(["click", "view"]))["time"]
    if len(times) < MIN_TIMESTAMP_COUNT or len(sample.daily_counts) < 2 or times.dt.time().n_unique() > 1:
        return None
    return DataQualityIssue(
        "dates_only",
        "Views have a date but no time of day, so their order within a session is unknown.",
        "Import into a new shop with --map time=COLUMN, naming a column with the full time.",
    )


CHECKS: tuple[Callable[[LogSample], DataQualityIssue | None], ...] = (
    _check_unmatched_purchases,
    _check_views_before_clicks,
    _check_dates_only,
    _check_gaps,
    _check_bots,
    _check_missing_items,
)
