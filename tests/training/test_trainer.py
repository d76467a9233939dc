from datetime import timedelta

import pytest

from reshelf import ReshelfError
from tests.training.helpers import create_small_model_shop


@pytest.fixture
def shop(tmp_path):
    with create_small_model_shop(tmp_path) as shop:
        yield shop


def get_selected_models(training):
    return {result["job"]: result["chosen"] for result in training.jobs}


def build_clicked_lists(clicked_position, start_time, list_count):
    """Return the events of five-item lists with one click each. No item repeats, so position is the only signal."""
    events = []
    for minute in range(list_count):
        time = start_time + timedelta(minutes=minute)
        fields = {"session": str(time), "list": str(time), "time": time}
        events += [{"type": "impression", "item": f"{time}-{n}", "position": n, **fields} for n in range(1, 6)]
        events.append({"type": "click", "item": f"{time}-{clicked_position}", **fields})
    return events


def test_train_keeps_fallback_when_log_is_empty(empty_shop):
    training = empty_shop.train()
    assert (training.version, set(get_selected_models(training).values())) == (None, {"none"})
    assert empty_shop.rank(["a"]).pipeline == "rules"


def test_train_raises_with_reason_when_non_default_pipeline_lacks_data(empty_shop):
    with pytest.raises(ReshelfError, match="no events"):
        empty_shop.train("ar")
    empty_shop.observe([{"type": "view", "item": "a", "user": "u"}])
    with pytest.raises(ReshelfError, match="0 usable examples"):
        empty_shop.train("ar+lambdamart")


def test_rank_uses_view_model_when_log_has_no_lists(shop, simulation):
    shop.import_files(simulation.events.filter(type="view"), items=simulation.items)
    assert get_selected_models(shop.train()) == {"list": "none", "purchase": "none", "view": "new model"}
    items = simulation.items.filter("in_stock")["item"].to_list()[:20]
    ranking = shop.rank(items, events=[{"type": "view", "item": items[-1]}])
    assert ranking.pipeline == "default"
    assert items[-1] in ranking.items[:5]


def test_train_rejects_new_model_when_it_is_worse_on_validation(shop, simulation):
    start, interval = simulation.start, timedelta(hours=12)
    shop.observe(build_clicked_lists(4, start, 200))
    assert get_selected_models(shop.train())["list"] == "new model"

    # A temporary preference dominates the training examples, and has ended by the validation examples.
    shop.observe(build_clicked_lists(2, start + interval, 500))
    shop.observe(build_clicked_lists(4, start + 2 * interval, 100))
    assert get_selected_models(shop.train())["list"] == "current model"
    assert shop.rank(list("abcde")).items[0] == "d"

    shop.observe(build_clicked_lists(2, start + 3 * interval, 500))
    shop.observe(build_clicked_lists(1, start + 4 * interval, 100))
    assert get_selected_models(shop.train())["list"] == "rules"
    assert shop.rank(list("abcde")).pipeline == "rules"


def test_train_selects_fallback_when_validation_has_too_few_sessions(shop, simulation):
    shop.observe(build_clicked_lists(4, simulation.start, 45))
    assert get_selected_models(shop.train())["list"] == "rules"


def test_non_default_pipeline_serves_fallback_when_validation_selects_it(shop, simulation):
    shop.observe(build_clicked_lists(4, simulation.start, 55))
    assert get_selected_models(shop.train("ar+lambdamart"))["list"] == "rules"
    assert shop.rank(list("abcde"), pipeline="ar+lambdamart").pipeline == "rules"
    evaluation = shop.evaluate("ar+lambdamart", tasks="lists")
    assert "`ar+lambdamart` fell back to `rules`" in str(evaluation)


def test_train_corrects_position_bias_when_lists_were_reranked(shop, simulation):
    """The engine's list was shown reversed. Its last item has the most clicks, but fewer than position 1 predicts."""
    clicked_positions = [1] * 8 + [2] * 5 + [3] * 4 + [4] * 3 + [5] * 6
    for hour, position in enumerate(clicked_positions * 2):
        events = build_clicked_lists(position, simulation.start + timedelta(hours=hour), 10)
        shop.observe([e | {"engine_rank": 6 - e["position"]} if "position" in e else e for e in events])
    shop.train()
    assert shop.rank(list("abcde")).items[0] == "a"


def test_trained_model_recommends_cold_start_item_from_attributes(trained_shop, simulation):
    similar_item = simulation.items.filter("in_stock").drop("time").row(0, named=True)
    trained_shop.update_items([similar_item | {"item": "cold-start"}])
    events = [{"type": "view", "item": similar_item["item"]}]
    assert "cold-start" in trained_shop.recommend(20, goal="view", events=events).items
