"""The event log in replay order, encoded for the kernels that serving uses, and the labelled request type."""

from collections.abc import Iterable, Sequence
from copy import copy
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from reshelf.api.requests import Objective
from reshelf.core.id_map import NONE, create_categorical_dtype
from reshelf.core.jit import Flags
from reshelf.events.schema import EVENT_TYPES, UNSEEN
from reshelf.replay.catalog_history import CatalogChange, build_catalog_history
from reshelf.replay.sessionization import assign_sessions
from reshelf.state.id_maps import IdMaps
from reshelf.store.event_log import EventLog

# The columns that labelled requests need in addition to the encoded events.
LIST_COLUMNS = ("list", "engine_rank", "engine_score", "pipeline")
CATEGORICAL_COLUMNS = ("item", "user", "session", "anonymous_id", "query", "list", "pipeline")
# The id prefix of a list that is not in the log, but was backfilled by running its query again.
BACKFILLED_LIST_PREFIX = "rebuilt-"


class LabeledRequest(NamedTuple):
    """A past request, with the items that the visitor then interacted with as its labels.

    Users, sessions, items and queries are indices into the timeline's `id_maps`, where 0 (NONE) means none.

    Attributes:
        event_index: The number of events in the timeline that precede the request.
        objective: "list", "purchase" or "view".
        time: Microseconds since the Unix epoch.
        user: The user's index.
        session: The session's index, after sessionization.
        relevance_grades: Grades by item index; higher is more relevant, and an absent item is not relevant. In
            training, a click or view is 1, a wish or cart 2, and a purchase 3.
        query: The search query's index.
        weight: The sample weight. It is below 1 for the `purchase` requests of a session that has several.
        list_event_indices: For the `list` objective, the timeline indices of the input list's events, one for each
            item, in the engine's order. Otherwise empty.
        context_item: The item whose page is being viewed, which must not be recommended.
        inline_event_indices: The timeline indices of the session's events so far, if they may be withheld from the
            state and passed inline. Otherwise empty.
    """

    event_index: int
    objective: Objective
    time: int
    user: int
    session: int
    relevance_grades: dict[int, int]
    query: int = NONE
    weight: float = 1.0
    list_event_indices: Sequence[int] = ()
    context_item: int = NONE
    inline_event_indices: Sequence[int] = ()


class Timeline:
    """An event log in replay order, with its ids encoded as indices.

    Attributes:
        catalog: The catalog's changes, sorted by time.
        events: ENCODED_EVENT_DTYPE records.
        session_keys: A SESSION_KEY_DTYPE record for each session index.
        lists: The LIST_COLUMNS of each event.
    """

    def __init__(self, events: pl.DataFrame, catalog: Iterable[CatalogChange] = ()) -> None:
        """`events` is any subset of `EventLog.read_events` or `read_compact_events`, in their order."""
        self.catalog = sorted(catalog, key=lambda change: change.time)
        self.id_maps = IdMaps.create_empty()
        self.events = self.id_maps.encode_frame(events)
        self.session_keys = assign_sessions(self.events, events, self.id_maps)
        self.lists = events.select(LIST_COLUMNS)
        for change in self.catalog:
            self.id_maps.items.get_or_insert(change.item.item)

    @classmethod
    def from_log(cls, log: EventLog) -> "Timeline":
        return cls(read_compact_events(log), build_catalog_history(log.read_item_records()))

    def __len__(self) -> int:
        return len(self.events)

    @property
    def logged_event_count(self) -> int:
        """The number of events that come from the log, and not from backfilled lists."""
        list_ids = self.lists["list"].filter(self.events["type"] == UNSEEN).cast(pl.String)
        return len(self) - int(list_ids.str.starts_with(BACKFILLED_LIST_PREFIX).sum())

    def get_catalog_update_batches(self) -> list[tuple[int, list[CatalogChange]]]:
        """Return the catalog's changes in batches, each with the index of the event before which it is applied."""
        event_indices = np.searchsorted(self.events["time"], [change.time for change in self.catalog]).tolist()
        batches = groupby(zip(event_indices, self.catalog, strict=True), key=lambda pair: pair[0])
        return [(event_index, [change for _, change in batch]) for event_index, batch in batches]

    def get_engine_scores(self, event_indices: Sequence[int]) -> list[float | None]:
        scores = self.lists["engine_score"]
        if scores.null_count() == len(scores):
            return [None] * len(event_indices)
        return scores.gather(list(event_indices)).to_list()

    def get_request_ids(self, request: LabeledRequest) -> tuple[int, int]:
        """Return the anonymous id and session id logged on the session's event just after or before `request`."""
        for event_index in (request.event_index, request.event_index - 1):
            event = self.events[min(max(event_index, 0), len(self) - 1)]
            if event["session"] == request.session and event["time"] == request.time:
                return int(event["anonymous_id"]), int(event["session_id"])
        return NONE, int(self.session_keys["session_id"][request.session])

    def filter_events(self, is_kept: Flags, until: int | None = None) -> "Timeline":
        """Return the events in the mask `is_kept` with the same id maps, and the catalog changes before `until`."""
        subset = copy(self)
        if is_kept[: (count := np.count_nonzero(is_kept))].all():  # A prefix needs no copy.
            subset.events, subset.lists = self.events[:count], self.lists[:count]
        else:
            subset.events, subset.lists = self.events[is_kept], self.lists.filter(is_kept)
        subset.catalog = [change for change in self.catalog if until is None or change.time < until]
        return subset


def read_compact_events(log: EventLog) -> pl.DataFrame:
    """Return the columns that a timeline needs, in replay order and in narrow types. Missing sessions stay null."""
    stored = log.scan_events()

    def read_column(column: pl.Expr) -> pl.Series:
        return stored.select(column).collect(engine="streaming").to_series()

    time_and_type = pl.col("time").dt.epoch("us") * len(EVENT_TYPES) + pl.col("type").to_physical()
    sort_keys = (pl.col("offset"), time_and_type)
    order = pl.Series(np.lexsort([read_column(key).to_numpy() for key in sort_keys]), dtype=pl.UInt32)
    columns = [
        *map(pl.col, ("time", "type", "position", "engine_rank")),
        *(pl.col(name).cast(pl.Float32) for name in ("price", "list_price", "engine_score")),
        *(pl.col(name).cast(create_categorical_dtype()) for name in CATEGORICAL_COLUMNS),
    ]
    # A column of nulls takes memory only once it is written to.
    unsorted = map(read_column, columns)
    return pl.DataFrame([series.gather(order) if series.count() else series.clear(len(series)) for series in unsorted])
