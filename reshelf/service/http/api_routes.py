"""The JSON routes. `RequestDispatcher` calls the handlers directly, and their names are the OpenAPI operation ids."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta

from reshelf.api.requests import RankRequest, RecommendRequest, SearchRequest
from reshelf.api.responses import Ranking, Receipt, SearchRanking
from reshelf.events.schema import Event, Item
from reshelf.events.validation import Rejection, create_batch_parser, parse_item
from reshelf.service import metrics
from reshelf.service.errors import make_overload_error
from reshelf.service.http.request_body import (
    MAX_BATCH_LENGTH,
    MAX_BATCH_VALUES,
    MAX_REQUEST_VALUES,
    decode_batch,
    decode_body,
)
from reshelf.service.runtime.worker import Worker

T = TypeVar("T")

# A larger batch is validated in a thread, so that it does not block ranking.
MAX_INLINE_BATCH_BYTES = 20_000
MAX_PENDING_BYTES = 32 * 2**20


async def rank(worker: Worker, body: bytes) -> Ranking:
    """Reorder a list for a visitor.

    If ranking fails internally, the response has the original order and the pipeline `fallback`.
    """
    await worker.admission.acquire_slot()
    request = decode_body(body, RankRequest)
    input_items = (entry if isinstance(entry, str) else entry.item for entry in request.items)
    return await worker.run_ranking(worker.shop.handle_rank, request, input_items)


async def recommend(worker: Worker, body: bytes) -> Ranking:
    """Find the items that a visitor is most likely to buy or view next.

    If ranking fails internally, the response has no items and the pipeline `fallback`.
    """
    await worker.admission.acquire_slot()
    return await worker.run_ranking(worker.shop.handle_recommend, decode_body(body, RecommendRequest), ())


async def search(worker: Worker, body: bytes) -> SearchRanking:
    """Search the catalog for a visitor.

    If ranking fails internally, the response has the engine's order and the pipeline `fallback`.
    """
    list_events: list[Event] = []
    limiter, request = worker.search_limiter, decode_body(body, SearchRequest)
    ranking = await limiter.run_search(limiter.run_in_thread, worker.shop.searcher.search, request, list_events.extend)
    metrics.get_ranking_counter(ranking.pipeline).inc()
    if list_events and not await worker.log_list(list_events):
        ranking.list = None
    return ranking


async def events(worker: Worker, body: bytes) -> Receipt:
    """Store events.

    They are on disk before the response is sent. An invalid event is rejected by its index, and the rest are stored.
    """
    valid, rejected = await _parse_batch(worker, body, create_batch_parser())
    worker.page_log.flush()
    accepted_count = await asyncio.wrap_future(worker.writer.submit_events(valid)) if valid else 0
    return _record_receipt("event", Receipt(accepted_count, len(valid) - accepted_count, rejected))


async def items(worker: Worker, body: bytes) -> Receipt:
    """Add items to the catalog, or update them.

    Omitted fields keep their values, and unknown fields become attributes.
    """
    valid, rejected = await _parse_batch(worker, body, parse_item)
    if valid:
        await asyncio.to_thread(worker.shop.log.append_record, "items", valid)
    return _record_receipt("item", Receipt(len(valid), 0, rejected))


async def _parse_batch(worker: Worker, body: bytes, parse: Callable[[Any], T]) -> tuple[list[T], list[Rejection]]:
    if len(body) <= MAX_INLINE_BATCH_BYTES:
        return decode_batch(body, parse)
    if worker.pending_bytes > MAX_PENDING_BYTES:
        raise make_overload_error()
    worker.pending_bytes += len(body)
    try:
        return await asyncio.to_thread(decode_batch, body, parse)
    finally:
        worker.pending_bytes -= len(body)


def _record_receipt(kind: str, receipt: Receipt) -> Receipt:
    metrics.get_entry_counter(kind, "accepted").inc(receipt.accepted)
    metrics.get_entry_counter(kind, "duplicate").inc(receipt.duplicates)
    metrics.get_entry_counter(kind, "rejected").inc(len(receipt.rejected))
    return receipt


class Endpoint(NamedTuple):
    """A POST route. The OpenAPI document shows the handler's docstring and return type, `body` and `example`."""

    handler: Callable[[Worker, bytes], Awaitable[Any]]
    body: Any
    example: Any
    max_values: int = MAX_REQUEST_VALUES


ENDPOINTS = {
    "/v1/rank": Endpoint(rank, RankRequest, {"items": ["a", {"item": "b", "price": 9.5}], "user": "u", "session": "s"}),
    "/v1/recommend": Endpoint(recommend, RecommendRequest, {"k": 10, "user": "u", "session": "s"}),
    "/v1/search": Endpoint(search, SearchRequest, {"query": "boots", "user": "u", "session": "s"}),
    "/v1/events": Endpoint(
        events,
        Annotated[list[Event], Meta(max_length=MAX_BATCH_LENGTH)],
        [{"type": "view", "item": "a", "user": "u", "session": "s"}],
        MAX_BATCH_VALUES,
    ),
    "/v1/items": Endpoint(
        items,
        Annotated[list[Item], Meta(max_length=MAX_BATCH_LENGTH)],
        [{"item": "a", "title": "Suede boots", "category": "shoes/boots", "price": 89.0}],
        MAX_BATCH_VALUES,
    ),
}
