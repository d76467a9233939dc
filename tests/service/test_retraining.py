"""The work of a scheduled training. tests/integration/service/test_server.py covers its scheduling."""

import pytest

from reshelf import Shop
from reshelf.service.runtime.background_tasks import train_all_pipelines
from reshelf.training import trainer


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "reshelf.toml").write_text("[pipelines.default]\nsources = { ar = {} }\n")
    with Shop(tmp_path) as shop:
        shop.observe([{"type": "view", "item": item, "session": "s"} for item in "ab"])
        shop.train()
        shop.train()
        yield shop


def test_retraining_skips_rolled_back_pipeline_until_manual_training(shop, caplog):
    shop.train("sr")
    shop.roll_back()
    assert train_all_pipelines(shop.directory)
    assert (shop.recommend().model, shop.recommend(pipeline="sr").model) == ("1", "2")
    assert "default was rolled back" in caplog.text
    assert shop.train().version == "3"
    assert train_all_pipelines(shop.directory)
    assert shop.recommend().model == "4"


def test_retraining_keeps_rollback_made_during_training(shop, monkeypatch):
    fit = trainer.fit_pipelines
    monkeypatch.setattr(trainer, "fit_pipelines", lambda *args, **kwargs: shop.roll_back() and fit(*args, **kwargs))
    assert train_all_pipelines(shop.directory)
    assert shop.recommend().model == "1"
