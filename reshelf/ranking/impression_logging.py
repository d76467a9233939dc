"""Conversion of a served ranking to impression events, and their logging."""

import logging
import uuid
from collections.abc import Callable, Iterable
from math import isnan
from typing import NamedTuple

from reshelf.api.requests import Request
from reshelf.api.responses import Ranking
from reshelf.core.jit import Floats, Records
from reshelf.errors import StoreError
from reshelf.events.schema import Event, to_datetime
from reshelf.events.validation import validate_timestamp

# Returns the events that it stored, or None if it only queued them.
EventSink = Callable[[list[Event]], list[Event] | None]

FALLBACK_PIPELINE_LABEL = "fallback"

logger = logging.getLogger("reshelf")


class RankingResult(NamedTuple):
    """A ranking with the data needed to log it. The arrays are in the ranking's order."""

    ranking: Ranking
    time: int  # of the request, in microseconds
    offers: Records
    input_rows: Records | None = None  # each item's index in the input list; None for recommendations
    shadow: Ranking | None = None  # in shadow mode, the pipeline's ranking, which is logged but not served


def build_input_order_ranking(item_ids: Iterable[str], pipeline: str = FALLBACK_PIPELINE_LABEL) -> Ranking:
    """Return the distinct `item_ids` in their order, with scores that count down to 1."""
    distinct_ids = list(dict.fromkeys(item_ids))
    return Ranking(distinct_ids, [float(score) for score in range(len(distinct_ids), 0, -1)], pipeline)


def log_ranking(request: Request, result: RankingResult, sink: EventSink) -> Ranking:
    """Return the ranking. If `request.shown` is set, first assign its list id and pass its events to `sink`."""
    if request.shown is not None:
        request.check_loggable()
        result.ranking.list = uuid.uuid4().hex
        log_shown_list(result.ranking, build_list_events(request, result), sink)
    return result.ranking


def log_shown_list(ranking: Ranking, events: list[Event], sink: EventSink) -> None:
    """Pass `events` to `sink`, and clear `ranking.list` if it stores none. A store failure is logged, not raised."""
    try:
        if not events or sink(events) == []:  # The log drops the events of an erased session.
            ranking.list = None
    except (StoreError, OSError) as error:
        logger.error("a shown list could not be logged: %s", error)
        ranking.list = None


def build_list_events(request: Request, result: RankingResult) -> list[Event]:
    """Return an event for each ranked item: `impression` among the first `shown`, else `unseen`."""
    ranking, shown_count = result.ranking, request.shown or 0
    timestamp = validate_timestamp(to_datetime(result.time))
    engine_ranks = [None] * len(ranking.items) if result.input_rows is None else (result.input_rows + 1).tolist()
    pipeline_ranking = result.shadow or ranking
    shadow_items = result.shadow.items if result.shadow else []
    shadow_positions = {item: position for position, item in enumerate(shadow_items, 1)}
    offer_columns = (_to_optional_floats(result.offers[name]) for name in ("price", "list_price", "score"))
    rows = zip(ranking.items, engine_ranks, *offer_columns, strict=True)
    return [
        Event(
            "impression" if position <= shown_count else "unseen",
            timestamp,
            item,
            request.user,
            request.session,
            anonymous_id=request.anonymous_id,
            price=price,
            list_price=list_price,
            query=request.query,
            list=ranking.list,
            position=position,
            engine_rank=engine_rank,
            engine_score=score,
            placement=request.placement,
            pipeline=pipeline_ranking.pipeline,
            arm=ranking.arm,
            model=pipeline_ranking.model,
            shadow_position=shadow_positions.get(item),
        )
        for position, (item, engine_rank, price, list_price, score) in enumerate(rows, 1)
    ]


def _to_optional_floats(values: Floats) -> list[float | None]:
    # Rounding to 7 significant digits removes the float32 error: 9.99 is logged as 9.99.
    return [None if isnan(value) else float(f"{value:.7g}") for value in values.tolist()]
