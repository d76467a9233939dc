"""With `background=True`, as in a server, requests never wait for a new model or a large import."""

import threading

import pytest

from reshelf import Shop
from reshelf.ranking.pipeline import Pipeline
from tests.integration.servers import wait_until

TIME = "2030-01-01T00:00:00Z"


@pytest.fixture
def block_loading(monkeypatch):
    """A function that blocks `Pipeline.load` until the event that it returns is set. Loading must be in a thread."""
    unblocked, load = threading.Event(), Pipeline.load

    def wait_and_load(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        assert unblocked.wait(60)
        return load(*arguments)

    yield lambda: monkeypatch.setattr(Pipeline, "load", wait_and_load) or unblocked
    unblocked.set()


def test_background_shop_serves_old_model_until_new_one_is_loaded(untrained_shop, block_loading):
    untrained_shop.train("ar")
    with Shop(untrained_shop.directory, background=True) as serving_shop:
        assert serving_shop.recommend(pipeline="ar").model == "1"
        untrained_shop.train("ar")
        unblocked = block_loading()
        assert serving_shop.recommend(pipeline="ar").model == "1"
        assert not serving_shop.synchronize()
        unblocked.set()
        wait_until(serving_shop.synchronize)
        assert serving_shop.recommend(pipeline="ar").model == "2"


def test_background_shop_applies_live_events_while_import_loads(empty_shop, simulation, block_loading, monkeypatch):
    monkeypatch.setattr("reshelf.shop.MAX_INLINE_IMPORT_EVENTS", 1_000)
    item_ids = simulation.items["item"].unique(maintain_order=True).to_list()
    visitor = {"user": simulation.events["user"].drop_nulls()[-1], "time": TIME}
    empty_shop.observe([{"type": "view", "item": item, "session": "early"} for item in "ab"])
    empty_shop.train("ar")
    with Shop(empty_shop.directory, background=True) as serving_shop:
        assert serving_shop.recommend(1, item="a", pipeline="ar").items == ["b"]
        empty_shop.import_files(simulation.events, simulation.items)
        empty_shop.observe([{"type": "cart", "item": "carted", "session": "late"}])
        expected = empty_shop.rank(item_ids[:50], **visitor)
        unblocked = block_loading()

        assert serving_shop.rank(["other", "carted"], session="late").items[0] == "carted"
        assert serving_shop.rank(item_ids[:50], **visitor).items == item_ids[:50] != expected.items
        unblocked.set()
        wait_until(serving_shop.synchronize)
        assert serving_shop.rank(item_ids[:50], **visitor) == expected
        assert serving_shop.recommend(1, item="a", pipeline="ar").items == ["b"]
