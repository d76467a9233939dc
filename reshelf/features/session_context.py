"""Session context. These features are equal for all items, and let a model condition the other features on them."""

from reshelf.core.jit import Floats, Records, kernel
from reshelf.events.schema import CART, DAY, PURCHASE, SECOND
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory

COLUMNS = declare_columns(
    visit_actions="interactions in this session",
    visit_items="distinct items in this session",
    visit_repeats="fraction of this session's interactions that repeat an item",
    visit_carts="items added to the cart in this session",
    visitor_purchases="the visitor's recent purchases",
    visitor_sessions="the visitor's earlier sessions",
    idle_seconds="seconds since the visitor's last interaction",
    latest_action="type of the visitor's last interaction",
    state_lag="days between the newest event in the online state and the request",
)


class SessionFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "other"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.visitor, context.state.counters.clock, out)


@kernel
def _compute_features(visitor: VisitorHistory, clock: Records, out: Floats) -> None:
    interaction_count = item_count = cart_count = purchase_count = 0
    for interaction in visitor.interactions:
        interaction_count += interaction.sessions_ago == 0
        cart_count += interaction.sessions_ago == 0 and interaction.type == CART
        purchase_count += interaction.type == PURCHASE
    for recent_item in visitor.recent_items:
        item_count += recent_item.sessions_ago == 0
    for row in range(out.shape[1]):
        out[COLUMNS.visit_actions, row] = interaction_count
        out[COLUMNS.visit_items, row] = item_count
        out[COLUMNS.visit_carts, row] = cart_count
        out[COLUMNS.visit_repeats, row] = 1 - item_count / interaction_count
        out[COLUMNS.visitor_purchases, row] = purchase_count
        out[COLUMNS.visitor_sessions, row] = len(visitor.sessions) - 1
        out[COLUMNS.state_lag, row] = max(visitor.time - clock[0].latest, 0) / DAY
        if len(visitor.interactions):
            out[COLUMNS.idle_seconds, row] = max(visitor.time - visitor.interactions[0].time, 0) / SECOND
            out[COLUMNS.latest_action, row] = visitor.interactions[0].type
