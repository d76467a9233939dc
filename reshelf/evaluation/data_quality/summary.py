"""The data quality check: a log's statistics, the objectives and factors that it supports, and its issues."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

import polars as pl

from reshelf.evaluation.data_quality.checks import DataQualityIssue, LogSample, find_issues
from reshelf.events.schema import EVENT_TYPES, INTERACTION_TYPES
from reshelf.store.event_log import EventLog

TYPE = pl.col("type")


@dataclass
class Support:
    """Whether the log supports an objective or a factor.

    Attributes:
        supported: Whether the examined events include any of the required data.
        basis: How much of that data there is, as text, such as "12 items with a price".
    """

    supported: bool
    basis: str

    @classmethod
    def from_count(cls, count: int, description: str) -> Self:
        return cls(count > 0, f"{count:,} {description}" if count else f"no {description}")


@dataclass
class Check:
    """The result of `Shop.check`.

    Attributes:
        events: The number of events in the log.
        first: The time of the earliest event, in UTC. None if the log is empty.
        last: The time of the latest event.
        types: The number of events of each type that occurs.
        users: The number of distinct user ids in the events.
        items: The number of distinct item ids in the events.
        catalog_items: The number of items in the catalog.
        examined: The number of latest events, about 300,000 in a large log, on which `sessions`, `jobs`, `factors`
            and all `findings` except gaps are based.
        sessions: The number of sessions in the examined events.
        jobs: The support for each objective: `list`, `purchase` and `view`.
        factors: The support for each ranking factor, such as `reminders` or `brand`.
        findings: The data quality issues. Empty if none was detected.
    """

    events: int
    first: datetime | None
    last: datetime | None
    types: dict[str, int]
    users: int
    items: int
    catalog_items: int
    examined: int
    sessions: int
    jobs: dict[str, Support]
    factors: dict[str, Support]
    findings: list[DataQualityIssue]


def check_log(log: EventLog) -> Check:
    """Summarize `log`, and check its latest events for data quality issues."""
    sample = LogSample.from_log(log)
    events = log.scan_events()
    type_counts = dict(events.group_by("type").len().collect(engine="streaming").rows())
    distinct_counts = pl.col("user", "item").drop_nulls().n_unique()
    totals = events.select(distinct_counts, first=pl.col("time").min(), last=pl.col("time").max())
    user_count, item_count, first_time, last_time = totals.collect(engine="streaming").row(0)
    return Check(
        events=sum(type_counts.values()),
        first=first_time,
        last=last_time,
        types={name: type_counts[name] for name in EVENT_TYPES if name in type_counts},
        users=user_count,
        items=item_count,
        catalog_items=len(sample.catalog),
        examined=len(sample.events),
        sessions=sample.events["session"].n_unique(),
        jobs=_check_objectives(sample.events),
        factors=_check_factors(sample),
        findings=find_issues(sample),
    )


def _check_objectives(events: pl.DataFrame) -> dict[str, Support]:
    list_key = pl.col("list").fill_null(pl.col("time").cast(pl.String))
    impressions = events.filter(type="impression").select("session", "item", list=list_key)
    interactions = events.filter(TYPE.is_in(INTERACTION_TYPES))
    list_count = impressions.join(interactions, on=["session", "item"], how="semi").n_unique(["session", "list"])
    sessions = events.group_by("session").agg(
        has_conversion=TYPE.is_in(["cart", "purchase"]).any(),
        has_several_views=((TYPE == "view").sum() > 1) | ((TYPE == "click").sum() > 1),
    )
    return {
        "list": Support.from_count(list_count, "shown lists with an interaction"),
        "purchase": Support.from_count(int(sessions["has_conversion"].sum()), "sessions with a cart or purchase"),
        "view": Support.from_count(int(sessions["has_several_views"].sum()), "sessions with several views"),
    }


def _check_factors(sample: LogSample) -> dict[str, Support]:
    events, catalog = sample.events, sample.catalog
    interactions = events.filter(TYPE.is_in(INTERACTION_TYPES))
    repeat_count = len(interactions) - interactions.select(pl.coalesce("user", "session"), "item").n_unique()
    users = events.drop_nulls("user").group_by("user").agg(is_returning=pl.col("session").n_unique() > 1)
    prices = pl.concat(rows.select("item", "price", "list_price") for rows in (events, catalog)).drop_nulls("price")
    is_reduced = (pl.col("price").min() < pl.col("price").max()) | (pl.col("price") < pl.col("list_price")).any()
    priced_items = prices.group_by("item").agg(is_reduced=is_reduced)
    evidence = {
        "reminders": (repeat_count, "repeated interactions with an item"),
        "trends": (max(events["time"].dt.date().n_unique() - 1, 0), "days to compare with an earlier one"),
        "discounts": (int(priced_items["is_reduced"].sum()), "items with a reduced or changing price"),
        "price level": (len(priced_items), "items with a price"),
        **{name: (catalog[name].count(), f"items with a {name}") for name in ("brand", "category", "color")},
        "position": (events.filter(type="impression")["position"].count(), "impressions with a position"),
        "query": (events["query"].count(), "events with a query"),
        "earlier visits": (int(users["is_returning"].sum()), "users with several sessions"),
    }
    return {factor: Support.from_count(count, description) for factor, (count, description) in evidence.items()}
