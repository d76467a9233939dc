"""Exposure: when the item was shown to this visitor before."""

import numpy as np

from reshelf.core.jit import Floats, Records, kernel
from reshelf.events.schema import DAY, IMPRESSION
from reshelf.features.base import FeatureGroup, declare_columns
from reshelf.state.request_context import RequestContext
from reshelf.state.visitor_history import VisitorHistory

COLUMNS = declare_columns(
    shown_before="it was shown to the visitor before",
    days_since_first_shown="days since it was first shown",
    days_since_last_shown="days since it was last shown",
    sessions_since_first_shown="sessions since it was first shown",
    sessions_since_last_shown="sessions since it was last shown",
)


class ExposureFeatures(FeatureGroup):
    columns = COLUMNS._fields
    factor = "reminders"

    def compute_features(self, context: RequestContext, offers: Records, out: Floats) -> None:
        _compute_features(context.visitor, offers, out)


@kernel
def _compute_features(visitor: VisitorHistory, offers: Records, out: Floats) -> None:
    for row, offer in enumerate(offers):
        out[COLUMNS.shown_before, row] = 0
        for exposure in visitor.exposures:
            if exposure.item == offer.item and exposure.type == IMPRESSION:
                days = max(visitor.time - exposure.time, 0) / DAY
                if np.isnan(out[COLUMNS.days_since_last_shown, row]):
                    out[COLUMNS.days_since_last_shown, row] = days
                    out[COLUMNS.sessions_since_last_shown, row] = exposure.sessions_ago
                out[COLUMNS.days_since_first_shown, row] = days
                out[COLUMNS.sessions_since_first_shown, row] = exposure.sessions_ago
                out[COLUMNS.shown_before, row] = 1
