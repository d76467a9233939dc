"""Replays a timeline into an online state, and builds request contexts with the code that serving uses."""

from collections import deque

import numpy as np

from reshelf.core.jit import Records
from reshelf.events.schema import UNSEEN
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.state.catalog import build_offers
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext, load_visitor_history, override_offer_field
from reshelf.state.visitor_history import HISTORY_EVENT_DTYPE, NO_SESSION


class Replayer:
    """An online state that advances through a timeline. `event_index` is the next event to apply."""

    def __init__(self, timeline: Timeline, event_index: int = 0, state: OnlineState | None = None) -> None:
        """The events before `event_index` are skipped, or are already in `state`."""
        self.timeline, self.event_index = timeline, event_index
        self.state = state or OnlineState(timeline.id_maps)
        self._catalog_batches = deque(timeline.get_catalog_update_batches())

    def advance_to(self, event_index: int) -> None:
        """Apply the events before `event_index`, and the catalog updates that take effect by then."""
        while self._catalog_batches and self._catalog_batches[0][0] <= event_index:
            batch_event_index, changes = self._catalog_batches.popleft()
            self._apply_events_until(batch_event_index)
            self.state.apply_item_updates([change.item for change in changes])
        self._apply_events_until(event_index)

    def advance_and_build_context(self, request: LabeledRequest) -> RequestContext:
        """Advance to `request`, and return the context that it would have had in serving."""
        self.advance_to(request.event_index)
        return self.build_context(request)

    def build_context(self, request: LabeledRequest) -> RequestContext:
        """Return the context of `request` without advancing. Inline events are passed if the state lacks them."""
        anonymous_id, session_id = self.timeline.get_request_ids(request)
        pending_indices = [index for index in reversed(request.inline_event_indices) if index >= self.event_index]
        inline_events = self._to_history_events(self.timeline.events[pending_indices]) if pending_indices else None
        visitor = load_visitor_history(
            self.state, request.user, anonymous_id, session_id or NO_SESSION, request.time, request.query, inline_events
        )
        query = self.timeline.id_maps.queries.ids[request.query] or None
        return RequestContext(self.state, visitor, request.objective, query, request.context_item)

    def build_offers(self, request: LabeledRequest) -> Records | None:
        """Return the request's input list with its logged prices and engine scores, or None if it has no list."""
        if not request.list_event_indices:
            return None
        events = self.timeline.events[list(request.list_event_indices)]
        offers = build_offers(self.state.catalog.item_arrays, np.ascontiguousarray(events["item"]))
        override_offer_field(offers, "price", events["price"].tolist())
        override_offer_field(offers, "list_price", events["list_price"].tolist())
        override_offer_field(offers, "score", self.timeline.get_engine_scores(request.list_event_indices))
        return offers

    def _to_history_events(self, events: Records) -> Records:
        records = np.zeros(len(events), HISTORY_EVENT_DTYPE)
        for field in ("time", "type", "item", "price", "query", "position"):
            records[field] = events[field]
        known_prices = self.state.catalog.item_arrays.status["price"][events["item"]]
        np.copyto(records["price"], known_prices, where=np.isnan(events["price"]))
        return records[events["type"] != UNSEEN]

    def _apply_events_until(self, event_index: int) -> None:
        if event_index > self.event_index:
            self.state.apply_events(self.timeline.events[self.event_index : event_index])
            self.event_index = event_index
