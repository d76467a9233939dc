"""Plug-ins in a shop, with the example package that docs/guides/extend.md shows."""

import json
import shutil
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from reshelf import ComponentNotFoundError, InputError, Shop, SparseScores
from reshelf.testing.harness import SourceTestHarness

RATING_PIPELINE = """
[pipelines.default]
features.rating = { method = "shop_plugins.rating:RatingFeatures" }
sources.popular = { method = "shop_plugins.long_sessions:LongSessionSource", min_length = 1 }
reranker = { method = "lambdamart", groups = ["list"], jobs = ["list"], trees = 50 }
"""
RATINGS = {f"item-{index}": 1 + index / 100 for index in range(400)}


@pytest.fixture(scope="module")
def rating_directory(tmp_path_factory):
    """A trained shop whose visitors click the best-rated item of each list."""
    directory, rng = tmp_path_factory.mktemp("rating"), np.random.default_rng(0)
    (directory / "reshelf.toml").write_text(RATING_PIPELINE)
    events = []
    for index in range(400):
        items = rng.choice(list(RATINGS), 5, replace=False).tolist()
        fields = {"session": f"s{index}", "time": datetime(2025, 3, 1, tzinfo=UTC) + timedelta(minutes=index)}
        events += [{"type": "impression", "item": item, "position": n, **fields} for n, item in enumerate(items, 1)]
        events.append({"type": "click", "item": max(items, key=RATINGS.get), **fields})
    with Shop(directory) as shop:
        shop.update_items([{"item": item, "rating": rating, "review_count": 50} for item, rating in RATINGS.items()])
        shop.observe(events)
        shop.train()
    return directory


@pytest.fixture
def directory(rating_directory, tmp_path):
    return shutil.copytree(rating_directory, tmp_path / "shop")


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_feature_plugin_orders_new_items_and_explains_them(directory):
    with Shop(directory) as shop:
        shop.update_items([{"item": f"{stars}-stars", "rating": stars, "review_count": 50} for stars in (1, 3, 5)])
        ranking = shop.rank(["1-stars", "3-stars", "5-stars"], explain=True)
    assert (ranking.pipeline, ranking.items) == ("default", ["5-stars", "3-stars", "1-stars"])
    factors = ranking.explanations[0].factors
    assert max(factors, key=factors.get) == "rating"


def test_evaluate_measures_gain_of_feature_plugin(directory):
    without_rating = RATING_PIPELINE.replace("default", "plain").replace("features.rating", "# ")
    (directory / "reshelf.toml").write_text(RATING_PIPELINE + without_rating)
    with Shop(directory) as shop:
        mrr = dict(shop.evaluate(["default", "plain"], tasks="lists").table().select("pipeline", "mrr").rows())
    assert mrr["default"] > 0.85 > mrr["plain"]


def test_tune_searches_plugin_parameters(directory):
    with Shop(directory) as shop:
        tuning = shop.tune("default", trials=1, tasks="lists")
    assert {"rating.prior_count", "popular.min_length"} <= tuning.trials[0]["parameters"].keys()
    with Shop(directory) as shop:
        assert shop.config.pipelines["default-tuned"] == tuning.spec


def test_features_table_extends_preset(tmp_path, simulation):
    (tmp_path / "reshelf.toml").write_text('[pipelines.default.features.rating]\nmethod = "trends"')
    with Shop(tmp_path) as shop:
        shop.import_files(simulation.events.head(500))
        rows = shop.feature_rows("next", max_cases=5)
    assert rows["rating.popularity"].equals(rows["popularity"])
    assert "graph.walk" in rows.columns


@pytest.mark.parametrize("is_in_config", [True, False])
def test_rules_serves_when_plugin_of_stored_model_is_missing(directory, caplog, is_in_config):
    replace_text(directory / "models/default/1/manifest.json", "shop_plugins.rating", "uninstalled")
    replace_text(directory / "reshelf.toml", "shop_plugins.rating", "uninstalled")
    if not is_in_config:
        (directory / "reshelf.toml").unlink()
    with Shop(directory) as shop:
        assert shop.rank(["item-1", "item-2"]).pipeline == "rules"
        assert "cannot load the feature group plug-in 'uninstalled:RatingFeatures'" in caplog.text
        if is_in_config:
            with pytest.raises(ComponentNotFoundError, match="No module named 'uninstalled'"):
                shop.train()


@pytest.fixture
def unimported_module(tmp_path, monkeypatch):
    (tmp_path / "unimported.py").write_text("from shop_plugins.rating import RatingFeatures")
    monkeypatch.syspath_prepend(tmp_path)
    return "unimported"


@pytest.mark.parametrize("pipeline", ["unimported:X", "sknn+unimported:X", "unimported:X+rules", "fm+unimported:X"])
def test_request_never_imports(empty_shop, unimported_module, pipeline):
    with pytest.raises(InputError, match=r"reshelf\.toml"):
        empty_shop.rank(["a"], pipeline=pipeline)
    assert unimported_module not in sys.modules


def test_stored_model_never_imports(directory, unimported_module):
    manifest_path = directory / "models/default/1/manifest.json"
    replace_text(manifest_path, "shop_plugins.rating", unimported_module)
    assert unimported_module in json.loads(manifest_path.read_text())["about"]["spec"]["features"]["rating"]["method"]
    with Shop(directory) as shop:
        assert shop.rank(["item-1"]).pipeline == "rules"
    assert unimported_module not in sys.modules


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('reranker = "absent:Reranker"', "No module named 'absent'"),
        ('reranker = { method = "cascade", parts = ["fm", "absent:Reranker"] }', "No module named 'absent'"),
        ('reranker = "shop_plugins.budget:Absent"', "has no attribute 'Absent'"),
        ('reranker = "shop_plugins.rating:RatingFeatures"', "expected a subclass of reshelf.Reranker"),
        ('reranker = "reshelf:Reranker"', "does not implement score"),
        ('reranker = "rules"\nfeatures.absent = {}', "'absent' is not a feature group"),
    ],
)
def test_shop_reports_unloadable_plugin_of_untrained_pipeline(tmp_path, table, message):
    (tmp_path / "reshelf.toml").write_text(f"[pipelines.mine]\n{table}")
    with pytest.raises(ComponentNotFoundError, match=message):
        Shop(tmp_path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('features.trends = { method = "discounts" }', "'trends' is a built-in group"),
        ('features.sknn = { method = "trends" }', "'sknn' is a feature group"),
        ('features.x = { method = "shop_plugins.rating:RatingFeatures", prior = 1 }', "it takes prior_count"),
    ],
)
def test_shop_rejects_invalid_features_table(tmp_path, table, message):
    (tmp_path / "reshelf.toml").write_text(f'[pipelines.mine]\nreranker = "rules"\n{table}')
    with pytest.raises(InputError, match=message):
        Shop(tmp_path)


def test_get_item_ids_returns_empty_id_for_unknown_item():
    context = SourceTestHarness([["a"]]).build_context(["inline"])
    assert context.get_item_ids(context.get_item_indices(["a", "unknown", "inline"])) == ["a", "", "inline"]


def test_sparse_scores_rejects_arguments_of_different_length():
    with pytest.raises(ValueError, match=r"got \(3,\) and \(2,\)"):
        SparseScores.from_items([1, 2, 3], [0.5, 0.5])
