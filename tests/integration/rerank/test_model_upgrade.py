import json
import shutil
from pathlib import Path

from reshelf import Shop
from tests.rerank.helpers import train_models


def test_train_replaces_model_from_earlier_release_once(tmp_path):
    source_directory = Path(__file__).parents[2] / "store" / "model_formats" / "2"
    with Shop(shutil.copytree(source_directory, tmp_path / "shop")) as shop:
        assert train_models(shop)["view"] == "new model"
        assert train_models(shop)["view"] == "current model"
        _, components = shop.models.load("default", shop.models.list_versions("default")[0])
    assert set(json.loads(components["reranker"]["jobs"])["view"]) == {"text", "features", "learned_until", "prior"}
