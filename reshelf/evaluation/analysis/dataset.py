"""The analysis dataset: one row per impression, with its labels and its features at the time of the request.

The column `peers` is the stratum, within which rows are compared: a list or, without lists, a depth in the session.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.core.id_map import NONE
from reshelf.core.progress import track_progress
from reshelf.errors import InputError
from reshelf.evaluation.analysis.bootstrap import MIN_VISITORS
from reshelf.evaluation.analysis.factors import COMPARISONS, COMPUTED_FEATURES
from reshelf.evaluation.offline.judgments import classify_visitors
from reshelf.evaluation.offline.splits import build_session_table
from reshelf.events.schema import CART, CLICK, PURCHASE, VIEW, WISH
from reshelf.features.registry import FEATURE_LOCATIONS
from reshelf.replay.attribution import label_impressions
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.state.catalog import BRAND, CATEGORY, COLOR, GROUP, ItemArrays

DOWNSTREAM_LABELS = {"wished": WISH, "carted": CART, "bought": PURCHASE}

# Replaying one request takes about as long as computing the features of this many rows.
REQUEST_COST_IN_ROWS = 4
# Limits the influence of a single very active visitor, such as a bot.
MAX_VISITOR_ROWS = 5_000
# Views at this depth in their session or deeper form one stratum.
MAX_STRATUM_DEPTH = 20

TYPE = pl.col("type")


@dataclass
class AnalysisDataset:
    rows: pl.DataFrame  # becomes `Analysis.rows`
    views: pl.DataFrame  # of the whole log, with item attributes
    has_lists: bool  # If false, the rows are views instead of impressions.
    has_clicks: bool
    has_views: bool
    has_list_prices: bool
    labels: list[str]  # those for which the log has events
    available_row_count: int  # before sampling

    @property
    def first_funnel_step(self) -> str:
        return "shown" if self.has_lists else "viewed"


def build_dataset(timeline: Timeline, max_rows: int, seed: int) -> AnalysisDataset:
    """Label the impressions or views of sampled visitors, and compute their features by replaying `timeline`."""
    events = _build_event_table(timeline)
    event_types = set(events["type"].unique())
    view_type = VIEW if VIEW in event_types else CLICK
    impressions = label_impressions(events, CLICK if CLICK in event_types else VIEW).with_columns(peers="list_start")
    labels = [label for label, event_type in DOWNSTREAM_LABELS.items() if event_type in event_types]
    if view_type not in event_types or not (labels or len(impressions)):
        raise InputError(
            "there is nothing to analyze: the log needs impressions with clicks or views, "
            "or views with later wish, cart or purchase events"
        )
    # A shop that has only recently begun to log its lists is analyzed by its views.
    converter_count = events.filter(TYPE.is_in(list(DOWNSTREAM_LABELS.values())))["visitor"].n_unique()
    clicker_count = impressions.filter("clicked")["visitor"].n_unique()
    has_lists = len(impressions) > 0 and not clicker_count < MIN_VISITORS <= converter_count

    all_rows = impressions if has_lists else _build_view_rows(events, view_type)
    rows = _sample_visitors(all_rows, max_rows, seed)
    for label in labels:
        is_followed = _is_followed_by(rows, events.filter(type=DOWNSTREAM_LABELS[label]))
        rows = rows.with_columns((is_followed & rows["clicked"] if has_lists else is_followed).alias(label))
    labels = ["clicked", *labels] if has_lists else labels

    replayer = Replayer(timeline if view_type == VIEW else _convert_clicks_to_views(timeline))
    rows = rows.sort("list_start", "position", "event_index")
    rows = rows.hstack(_compute_features(replayer, rows))
    replayer.advance_to(len(timeline))
    item_arrays = replayer.state.catalog.item_arrays
    return AnalysisDataset(
        rows=_select_public_columns(rows, labels, timeline, item_arrays),
        views=_add_item_attributes(events.filter(type=view_type), item_arrays),
        has_lists=has_lists,
        has_clicks=CLICK in event_types,
        has_views=view_type == VIEW,
        has_list_prices=bool((item_arrays.status["list_price"] > 0).any()),
        labels=labels,
        available_row_count=len(all_rows),
    )


def _build_event_table(timeline: Timeline) -> pl.DataFrame:
    """Return the encoded events with `event_index`, `visitor`, `segment` and the visitor's `session_number`."""
    columns = ("time", "type", "item", "user", "session", "query", "position")
    events = pl.DataFrame({name: np.ascontiguousarray(timeline.events[name]) for name in columns})
    # Refunds come from the back office, so they must not count as the visitor's next session.
    events = events.with_columns(timeline.lists["list"]).with_row_index("event_index").filter(TYPE <= PURCHASE)
    sessions = build_session_table(timeline).join(events, "session", how="semi", maintain_order="left")
    sessions = sessions.with_columns(
        session_number=pl.int_range(pl.len()).over("visitor"),
        segment=classify_visitors(sessions["earlier_sessions"]).cast(pl.String),
    )
    return events.join(sessions.drop("earlier_sessions"), "session", maintain_order="left")


def _convert_clicks_to_views(timeline: Timeline) -> Timeline:
    """Return a copy with views for clicks. A search log often has no views, and reminder features count only views."""
    converted = copy(timeline)
    converted.events = timeline.events.copy()
    converted.events["type"][converted.events["type"] == CLICK] = VIEW
    return converted


def _build_view_rows(events: pl.DataFrame, view_type: int) -> pl.DataFrame:
    """Return each view except reloads, as a list of one item.

    An interaction changes the features of the session's next view, so comparing within a session would be biased. The
    stratum is therefore the view's depth in its session.
    """
    views = events.filter(type=view_type).filter(pl.col("item").ne_missing(pl.col("item").shift().over("session")))
    depth = pl.int_range(pl.len()).over("session").clip(0, MAX_STRATUM_DEPTH)
    return views.with_columns(list_start="event_index", position=0, peers=depth)


def _sample_visitors(rows: pl.DataFrame, max_rows: int, seed: int) -> pl.DataFrame:
    """Return the rows of random visitors, until their total cost in rows reaches `max_rows`."""
    rows = rows.with_columns(earlier_rows=pl.int_range(pl.len()).over("visitor"))
    rows = rows.filter(pl.col("earlier_rows").min().over("list_start") < MAX_VISITOR_ROWS)
    cost = pl.max_horizontal(pl.len(), REQUEST_COST_IN_ROWS * pl.col("list_start").n_unique()).cast(pl.Int64)
    visitors = rows.group_by("visitor", maintain_order=True).agg(cost=cost)
    visitors = visitors[np.random.default_rng(seed).permutation(len(visitors))]
    sampled_visitors = visitors.filter(pl.col("cost").cum_sum() - pl.col("cost") < max_rows)
    return rows.join(sampled_visitors, "visitor", how="semi", maintain_order="left")


def _is_followed_by(rows: pl.DataFrame, interactions: pl.DataFrame) -> pl.Series:
    """Return for each row whether its visitor has one of `interactions` with its item, in that session or the next."""
    keys = ["visitor", "item"]
    interactions = interactions.select(*keys, "event_index", later_session_number="session_number")
    joined = rows.join_asof(interactions, on="event_index", by=keys, strategy="forward", check_sortedness=False)
    return (joined["later_session_number"] - joined["session_number"] <= 1).fill_null(False)


def _compute_features(replayer: Replayer, rows: pl.DataFrame) -> pl.DataFrame:
    """Return COMPUTED_FEATURES for each row, as of just before its list. `rows` must be sorted by `list_start`."""
    group_names = list(dict.fromkeys(FEATURE_LOCATIONS[name][0] for name in COMPUTED_FEATURES))
    feature_names = FeatureSchema().get_feature_names(group_names)
    feature_indices = np.array([feature_names.index(name) for name in COMPUTED_FEATURES])
    lists = rows.group_by("list_start", maintain_order=True).agg(
        pl.col("time").min(), pl.col("user", "session", "query").first(), "event_index"
    )
    features, offset = np.empty((len(feature_indices), len(rows)), np.float32), 0
    list_rows = track_progress(lists.iter_rows(), "Replaying the log", len(lists))
    for list_start, time, user, session, query, event_indices in list_rows:
        request = LabeledRequest(list_start, "list", time, user, session, {}, query, list_event_indices=event_indices)
        context = replayer.advance_and_build_context(request)
        candidates = CandidateSet(context, FeatureSchema(), replayer.build_offers(request))
        features[:, offset : offset + len(event_indices)] = candidates.get_feature_matrix(group_names)[feature_indices]
        offset += len(event_indices)
    return pl.DataFrame(dict(zip(COMPUTED_FEATURES, features, strict=True)), nan_to_null=True)


def _select_public_columns(
    rows: pl.DataFrame, labels: list[str], timeline: Timeline, item_arrays: ItemArrays
) -> pl.DataFrame:
    """Return the columns of `Analysis.rows`."""
    variant_group = pl.lit(pl.Series(item_arrays.attributes[rows["item"], GROUP]))
    rows = rows.select(
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        pl.lit(pl.Series(timeline.id_maps.items.ids)).gather("item").alias("item"),
        pl.when(variant_group != NONE).then(-variant_group).otherwise("item").rank("dense").alias("product"),
        "visitor",
        "segment",
        pl.col("peers").rank("dense"),
        *labels,
        pl.col("position").replace(0, None).cast(pl.Float32),
        *COMPUTED_FEATURES,
    )
    return rows.with_columns(**{name: comparison.is_treated for name, comparison in COMPARISONS.items()})


def _add_item_attributes(views: pl.DataFrame, item_arrays: ItemArrays) -> pl.DataFrame:
    return views.select("visitor", "segment", "session", "item").with_columns(
        pl.Series(name, item_arrays.attributes[views["item"], attribute]).replace(NONE, None)
        for name, attribute in {"category": CATEGORY, "brand": BRAND, "color": COLOR}.items()
    )
