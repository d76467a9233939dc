from datetime import timedelta

from reshelf.candidates.sequences import get_latest_steps
from reshelf.testing.harness import START, SourceTestHarness


def test_get_latest_steps_returns_known_steps_of_newest_session():
    harness = SourceTestHarness([["a", "b", "c"]])
    source = harness.fit_source("ct")
    interactions = [("view", "c", "old"), ("click", "a", "new"), ("view", "a", "new"), ("uncart", "c", "new")]
    interactions += [("view", "unknown", "new"), ("click", "b", "new")]
    events = [
        {"type": event_type, "item": item, "session": session, "time": START + timedelta(seconds=second)}
        for second, (event_type, item, session) in enumerate(interactions)
    ]
    context = harness.build_context(events)
    assert context.get_item_ids(source.model_to_state_index[get_latest_steps(source, context, 10)]) == ["b", "a"]
