"""Backfills result lists, for a log that has queries but not their results, by running the queries again.

The lists are added to the timeline as `unseen` events. Those do not change the state, so features equal the ones
that serving would compute.
"""

from collections.abc import Sequence
from operator import attrgetter

import polars as pl

from reshelf.api.requests import Filters
from reshelf.core.progress import show_step, track_progress
from reshelf.events.schema import INTERACTION_TYPES, add_missing_columns, sort_in_replay_order
from reshelf.events.sessionization import sessionize_events
from reshelf.replay.catalog_history import CatalogChange, build_catalog_history
from reshelf.replay.timeline import BACKFILLED_LIST_PREFIX, Timeline, read_compact_events
from reshelf.search.searcher import Searcher
from reshelf.state.id_maps import normalize_query
from reshelf.store.event_log import EventLog

MAX_BACKFILLED_SEARCHES = 20_000

TYPE, SESSION, TEXT, EVENT_INDEX = pl.col("type"), pl.col("session"), pl.col("text"), pl.col("event_index")
IS_LIST_EVENT = TYPE.is_in(["impression", "unseen"])
IS_INTERACTION = TYPE.is_in(INTERACTION_TYPES)


def build_backfilled_timeline(log: EventLog, searcher: Searcher) -> Timeline:
    """Return the log's timeline, with a list for each recent search that has none and whose hits got an interaction."""
    with show_step("Reading the log"):
        events, catalog = read_compact_events(log), build_catalog_history(log.read_item_records())
    if (catalog or searcher.config.url) and len(session_events := _find_incomplete_sessions(events)):
        events = _add_backfilled_lists(events, session_events, catalog, searcher)
    return Timeline(events, catalog)


def _has_query() -> pl.Expr:
    return TYPE.is_in(["search", "click"]) & (pl.col("query").cast(pl.String).str.strip_chars() != "")


def _find_incomplete_sessions(events: pl.DataFrame) -> pl.DataFrame:
    """Return the events of sessions with a query that none of their lists has. Only these are processed further."""
    columns = ("event_index", "time", "type", "item", "user", "anonymous_id", "session", "logged_session", "query")
    sessionized = sessionize_events(events).with_columns(logged_session=events["session"])
    session_events = sessionized.lazy().with_row_index("event_index").select(columns)
    listed_queries = session_events.filter(IS_LIST_EVENT).select("session", "query").drop_nulls().unique()
    unlisted_queries = session_events.filter(_has_query()).join(listed_queries, on=["session", "query"], how="anti")
    incomplete = session_events.join(unlisted_queries, on="session", how="semi", maintain_order="left")
    return incomplete.with_columns(pl.col(pl.Categorical).cast(pl.String)).collect(engine="streaming")


def _add_backfilled_lists(
    events: pl.DataFrame, session_events: pl.DataFrame, catalog: Sequence[CatalogChange], searcher: Searcher
) -> pl.DataFrame:
    queries = session_events["query"].drop_nulls().unique()
    text = pl.col("query").replace(queries, [*map(normalize_query, queries)])
    session_events = session_events.with_columns(text=text)
    search_events = _find_searches_without_list(session_events).tail(MAX_BACKFILLED_SEARCHES)
    if search_events.is_empty():
        return events

    hits_by_text = _fetch_hits(search_events["text"].unique().sort(), searcher)
    hits = search_events.join(hits_by_text, on="text", maintain_order="left_right")
    list_id = pl.format("{}{}", pl.lit(BACKFILLED_LIST_PREFIX), EVENT_INDEX)
    lists = _remove_later_items(hits, catalog).with_columns(list=list_id)
    attributions = _attribute_to_lists(session_events, lists)
    lists = lists.join(attributions, on="list", how="semi", maintain_order="left")
    attributed_ids = attributions["list"].cast(events.schema["list"])
    list_ids = events["list"].clone().scatter(attributions["interaction_index"], attributed_ids)
    unseen = lists.with_columns(type=pl.lit("unseen"), position="engine_rank", session="logged_session")
    unseen = add_missing_columns(unseen).select(events.columns).cast(events.schema)
    return sort_in_replay_order(pl.concat([events.with_columns(list=list_ids), unseen]))


def _find_searches_without_list(session_events: pl.DataFrame) -> pl.DataFrame:
    """Return the searches that no list follows. If only clicks have a query, the first click represents the search."""
    has_list = IS_LIST_EVENT.any().over(SESSION, TEXT) | IS_LIST_EVENT.shift(-1, fill_value=False).over(SESSION)
    is_first = EVENT_INDEX.eq(EVENT_INDEX.min().over(SESSION, TEXT))
    is_search = (TYPE == "search") | (is_first & ~IS_LIST_EVENT.any().over(SESSION))
    precedes_interaction = EVENT_INDEX.le(EVENT_INDEX.filter(IS_INTERACTION).max().over(SESSION))
    return session_events.filter(_has_query(), ~has_list, is_search, precedes_interaction).drop("item")


def _fetch_hits(texts: pl.Series, searcher: Searcher) -> pl.DataFrame:
    engine, window = searcher.get_engine(), searcher.config.window
    tracked_texts = track_progress(texts, "Backfilling search results", len(texts))
    results = [engine.search(text, Filters(), window) for text in tracked_texts]
    items, scores = [hits.items for hits in results], [hits.scores for hits in results]
    columns = {"text": texts, "item": items, "engine_score": scores}
    schema = {"text": pl.String(), "item": pl.List(pl.String), "engine_score": pl.List(pl.Float64)}
    return pl.DataFrame(columns, schema).explode("item", "engine_score").drop_nulls("item")


def _remove_later_items(hits: pl.DataFrame, catalog: Sequence[CatalogChange]) -> pl.DataFrame:
    """Remove the items that were added to the catalog after the search, and renumber `engine_rank`."""
    creation_times: dict[str, int] = {}
    for change in sorted(catalog, key=attrgetter("time")):
        creation_times.setdefault(change.item.item, change.time)
    creation_time = pl.col("item").replace_strict(creation_times, default=0, return_dtype=pl.Int64)
    engine_rank = pl.int_range(1, pl.len() + 1).over(EVENT_INDEX)
    return hits.filter(creation_time <= pl.col("time").dt.epoch("us")).with_columns(engine_rank=engine_rank)


def _attribute_to_lists(session_events: pl.DataFrame, lists: pl.DataFrame) -> pl.DataFrame:
    """Map each interaction to the session's last preceding backfilled list that contains its item.

    `replay/attribution.py` attributes by an event's `list`, and otherwise by the last impression of the item.
    A backfilled list has no impressions, so this attributes by membership, and the caller writes the result to `list`.
    Items with a logged impression are left to that module. Views count only in sessions without clicks.
    """
    is_redundant_view = (TYPE == "view") & (TYPE == "click").any().over(SESSION)
    has_impression = (TYPE == "impression").any().over(SESSION, "item")
    interactions = session_events.filter(IS_INTERACTION, ~is_redundant_view, ~has_impression)
    list_items = lists.select("session", "item", "event_index", "list")
    pairs = interactions.select("session", "item", "event_index", interaction_index="event_index").join_asof(
        list_items, on="event_index", by=["session", "item"], check_sortedness=False
    )
    return pairs.drop_nulls("list").select("interaction_index", "list")
