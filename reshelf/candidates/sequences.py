"""The visitor's item sequence, as input for the sequential models."""

from reshelf.candidates.base import TrainableSource
from reshelf.core.accumulator import ABSENT
from reshelf.events.schema import CLICK, REFUND, UNCART, VIEW
from reshelf.state.request_context import RequestContext


def get_latest_steps(source: TrainableSource, context: RequestContext, max_count: int) -> list[int]:
    """Return the model indices of the last `max_count` steps of the newest session that has any, newest first.

    A step is an interaction as `SessionDataset` defines it. Items that the model lacks are skipped.
    """
    interactions = context.visitor.interactions
    items = source.to_model_indices(interactions["item"]).tolist()
    event_types, session_ages = interactions["type"].tolist(), interactions["sessions_ago"].tolist()
    steps: list[int] = []
    session = next_event = None
    for item, event_type, sessions_ago in zip(items, event_types, session_ages, strict=True):
        if len(steps) == max_count or (steps and sessions_ago != session):
            break
        is_click_before_view = event_type == CLICK and next_event == (item, VIEW)
        if item != ABSENT and event_type not in (UNCART, REFUND) and not is_click_before_view:
            steps.append(item)
            session = sessions_ago
        next_event = item, event_type
    return steps
