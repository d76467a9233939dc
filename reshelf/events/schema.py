"""The fields of an event and of an item, as objects for live calls and as columns for files."""

import hashlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
import polars as pl
from msgspec import Meta

# In replay order: among events of equal time, an earlier type comes first.
# `unseen` is an item of a served list that was below the part shown to the visitor.
EVENT_TYPES = ("search", "impression", "unseen", "click", "view", "wish", "cart", "uncart", "purchase", "refund")
SEARCH, IMPRESSION, UNSEEN, CLICK, VIEW, WISH, CART, UNCART, PURCHASE, REFUND = range(len(EVENT_TYPES))
# The types by which a visitor shows interest in an item.
INTERACTION_TYPES = ("click", "view", "wish", "cart", "purchase")
TYPE_CODES = {name: index for index, name in enumerate(EVENT_TYPES)}
LIST_TYPES = ("impression", "unseen", "click")
ORDER_TYPES = ("purchase", "refund")
# The type that a negative quantity turns an event into.
REVERSED_TYPES = {"purchase": "refund", "cart": "uncart"}

# Times are microseconds since 1970 wherever they are numbers.
SECOND = 1_000_000
DAY = 86_400 * SECOND
SESSION_TIMEOUT = 1_800 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

MAX_ID_LENGTH = 512
MAX_QUERY_LENGTH = 1_000
MAX_TEXT_LENGTH = 50_000
MAX_ATTRIBUTES = 200
MAX_AMOUNT = 1e12
MAX_POSITION = 1_000_000
MAX_TIME_AHEAD = DAY

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Query = Annotated[str, Meta(max_length=MAX_QUERY_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
Score = Annotated[float, Meta(ge=-1e30, le=1e30)]
Position = Annotated[int, Meta(ge=1, le=MAX_POSITION)]


class Event(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An interaction, search or impression. It needs a `user`, a `session` or an `anonymous_id`.

    Attributes:
        type: The event type.
        time: Defaults to the time of arrival. A time without a zone is UTC.
        item: The item id. Only a search has none.
        user: The id of the logged-in user.
        session: The session id.
        price: The unit price that the visitor saw or paid.
        list_price: The unit price before a discount.
        quantity: The number of units.
        order: The order id of a purchase or refund.
        query: The search text.
        list: The id of the list in which the item was shown or clicked.
        position: The item's position in that list, from 1.
        id: Makes retries safe: an event is stored once for each id. The lines of one order may share it.
        anonymous_id: The id of the browser or device.
        engine_rank: In a list that Reshelf served, the item's position in the input list.
        engine_score: In a list that Reshelf served, the search engine's score.
        placement: In a list that Reshelf served, its location on the site.
        pipeline: In a list that Reshelf served, the pipeline that ranked.
        arm: In a list that Reshelf served, the visitor's A/B arm.
        model: In a list that Reshelf served, the model's version.
        shadow_position: In shadow mode, the position that `pipeline` gave the item.
    """

    type: str
    time: datetime | None = None
    item: Id | None = None
    user: Id | None = None
    session: Id | None = None
    price: Amount | None = None
    list_price: Amount | None = None
    quantity: Amount | None = None
    order: Id | None = None
    query: Query | None = None
    list: Id | None = None
    position: Position | None = None
    id: Id | None = None
    anonymous_id: Id | None = None
    engine_rank: Position | None = None
    engine_score: Score | None = None
    placement: Id | None = None
    pipeline: Id | None = None
    arm: Id | None = None
    model: Id | None = None
    shadow_position: Position | None = None


class ReportedEvent(Event, gc=False):
    """An event that a caller sent with a `pipeline`, as distinct from one that Reshelf logged when it served a list."""


class Item(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A product, or an update to one. Omitted fields keep their values.

    Attributes:
        item: The item id.
        title: The product's name.
        description: Further text, for search.
        category: A category path, such as `shoes/boots`.
        brand: The brand.
        color: The color.
        price: The current price.
        list_price: The price before a discount.
        in_stock: False hides the item.
        deleted: True hides the item, and removes it from the search index.
        group: The id that the variants of one product share.
        time: When the update took effect. Defaults to the time of arrival.
        attributes: All other fields, as text.
    """

    item: Id
    title: Text | None = None
    description: Text | None = None
    category: Text | None = None
    brand: Text | None = None
    color: Text | None = None
    price: Amount | None = None
    list_price: Amount | None = None
    in_stock: bool | None = None
    deleted: bool | None = None
    group: Id | None = None
    time: datetime | None = None
    attributes: Annotated[dict[Id, Text], Meta(max_length=MAX_ATTRIBUTES)] = {}


EVENT_COLUMNS = pl.Schema(
    {
        "time": pl.Datetime("us", "UTC"),
        "type": pl.Enum(EVENT_TYPES),
        "item": pl.String(),
        "user": pl.String(),
        "session": pl.String(),
        "price": pl.Float64(),
        "list_price": pl.Float64(),
        "quantity": pl.Float64(),
        "order": pl.String(),
        "query": pl.String(),
        "list": pl.String(),
        "position": pl.Int32(),
        "id": pl.String(),
        "anonymous_id": pl.String(),
        "engine_rank": pl.Int32(),
        "engine_score": pl.Float64(),
        "placement": pl.String(),
        "pipeline": pl.String(),
        "arm": pl.String(),
        "model": pl.String(),
        "shadow_position": pl.Int32(),
    }
)


def get_current_micros() -> int:
    return time.time_ns() // 1_000


def to_micros(timestamp: datetime) -> int:
    """Convert to microseconds since 1970. A timestamp without a zone is UTC."""
    return ((timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)) - EPOCH) // datetime.resolution


def to_datetime(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(micros))


def build_line_id(event_id: str, suffix: str) -> str:
    """Return the id of a further line that shares `event_id`, shortened to `MAX_ID_LENGTH` with a digest."""
    line_id = f"{event_id}/{suffix}"
    if len(line_id) <= MAX_ID_LENGTH:
        return line_id
    return line_id[: MAX_ID_LENGTH - 32] + hashlib.blake2b(line_id.encode(), digest_size=16).hexdigest()


def to_frame(events: Sequence[Event]) -> pl.DataFrame:
    return pl.DataFrame({name: [getattr(event, name) for event in events] for name in EVENT_COLUMNS}, EVENT_COLUMNS)


def add_missing_columns(events: pl.DataFrame) -> pl.DataFrame:
    """Return the frame with exactly the columns and types of `EVENT_COLUMNS`."""
    return events.select(
        (pl.col(name) if name in events.columns else pl.repeat(None, pl.len())).cast(dtype).alias(name)
        for name, dtype in EVENT_COLUMNS.items()
    )


def sort_in_replay_order(events: pl.DataFrame) -> pl.DataFrame:
    """Sort by time, then type, then arrival."""
    return events.sort("time", "type", maintain_order=True)


def get_item_fields(item: Item) -> dict[str, Any]:
    """Return the fields that are set and the attributes, in one flat dictionary."""
    fields = msgspec.structs.asdict(item)
    return fields.pop("attributes") | {name: value for name, value in fields.items() if value is not None}
