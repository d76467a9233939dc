"""Attribution of clicks and other interactions to the lists that were shown.

A list is a session's impressions with the same `list` id or, without an id, with the same time. An interaction is
attributed to the list whose id it carries, if the session has that list, and otherwise to the session's latest list
with an impression of its item. `attribute_interactions` applies this rule to one session at a time, for training and
evaluation. `label_impressions` is its vectorized form, for the analysis, which labels the whole log.

Three other rules run on different data. tests/replay/test_attribution.py shows where all five agree and differ.

- `link_clicks` (ingest) runs on files before sessionization, so it looks back 30 minutes within a visitor's events.
- `search.result_backfill` has no impressions. It uses the latest repeated query whose hits contain the item.
- `state.updates` stores no list ids. It uses the item's latest impression, or else the session's latest query.
"""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from reshelf.events.schema import CART, CLICK, IMPRESSION, PURCHASE, UNSEEN, VIEW, WISH
from reshelf.replay.sessions import Session, SessionEvent

RELEVANCE_GRADES = {CLICK: 1, VIEW: 1, WISH: 2, CART: 2, PURCHASE: 3}


def attribute_interactions(session: Session) -> Iterator[tuple[list[SessionEvent], list[SessionEvent]]]:
    """Yield each list's impression and `unseen` events, and the interactions attributed to it, both in replay order.

    Reshelf's own recommendations receive their interactions but are not yielded, because they have no input list.
    """
    events_by_list, interactions_by_list = defaultdict(list), defaultdict(list)
    for event in session:
        if event.type in (IMPRESSION, UNSEEN):
            events_by_list[event.list or event.time].append(event)
    latest_list_by_item: dict[int, object] = {}
    for event in session:
        if event.type == IMPRESSION:
            latest_list_by_item[event.item] = event.list or event.time
        elif event.type in RELEVANCE_GRADES:
            list_key = event.list if event.list in events_by_list else latest_list_by_item.get(event.item)
            interactions_by_list[list_key].append(event)
    for list_key, list_events in events_by_list.items():
        if list_events[0].pipeline is None or list_events[0].engine_rank is not None:
            yield list_events, interactions_by_list[list_key]


def label_impressions(events: pl.DataFrame, click_type: int) -> pl.DataFrame:
    """Return the first impression of each item in each list, and whether a click is attributed to it.

    Unlike `attribute_interactions`, this includes Reshelf's own recommendations, and ignores `unseen` events and
    repeated impressions of an item in one list.

    Args:
        events: Encoded events in replay order, with `event_index`, `time`, `type`, `session`, `item` and `list`.
        click_type: The event type that counts as a click.

    Returns:
        Those rows of `events`, with `list_start` (the `event_index` of the list's first impression) and `clicked`.
    """
    event_index, keys = pl.col("event_index"), ["session", "item"]
    impressions = events.filter(type=IMPRESSION).with_columns(list_time=pl.when(pl.col("list").is_null()).then("time"))
    impressions = impressions.with_columns(list_start=event_index.min().over("session", "list", "list_time"))
    impressions = impressions.drop("list_time").unique(["list_start", "item"], keep="first", maintain_order=True)

    clicks = events.filter(type=click_type)
    matched_by_id = impressions.join(clicks, [*keys, "list"], how="semi")["event_index"]
    other_clicks = clicks.join(impressions, ["session", "list"], how="anti").select(*keys, event_index)
    matched_by_item = other_clicks.join_asof(
        impressions.select(*keys, event_index, impression=event_index),
        on="event_index",
        by=keys,
        check_sortedness=False,
    )["impression"]
    clicked_indices = pl.concat([matched_by_id, matched_by_item.drop_nulls()])
    return impressions.with_columns(clicked=event_index.is_in(clicked_indices.implode()))
