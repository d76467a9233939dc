import sys
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest

from reshelf import ReshelfError
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.rerank.pointwise.base import sample_balanced_views
from reshelf.rerank.pointwise.deeprank import DeepRankReranker
from reshelf.rerank.pointwise.random_forest import RandomForestReranker
from reshelf.training import trainer
from tests.rerank.helpers import NOON, observe_sessions


@pytest.fixture(scope="module")
def examples():
    """The label is the XOR of two thresholded features, which no linear model can fit."""
    rng = np.random.default_rng(0)
    features = rng.random((4, 4_000), np.float32)
    labels = (features[0] > 0.5) ^ (features[1] > 0.5)
    features[2, rng.random(4_000) < 0.3] = features[3] = np.nan
    return features, labels


def test_sample_balanced_views_labels_purchase_in_same_or_next_session(small_shop):
    observe_sessions(
        small_shop, "belt", "boot boot scarf", "sandal sneaker purchase:boot purchase:belt purchase:sandal sandal"
    )
    timeline = small_shop.build_timeline()
    positives, negatives = sample_balanced_views(timeline, 10, seed=0)
    assert positives.tolist() == [2, 4]
    assert negatives.tolist() == [3, 5]


def test_sample_balanced_views_excludes_bots_and_caps_outliers(empty_shop):
    users = [*(f"user-{index}" for index in range(20)), *["outlier"] * 50, "bot"]
    for day, user in enumerate(users):
        interactions = [("view", "other")] * (1_000 if user == "bot" else 1) + [("view", "a"), ("purchase", "a")]
        common = {"user": user, "session": str(day), "time": NOON + timedelta(days=day)}
        empty_shop.observe([{"type": event_type, "item": item, **common} for event_type, item in interactions])
    timeline = empty_shop.build_timeline()
    for event_indices in sample_balanced_views(timeline, 1_000, seed=0):
        actual = Counter(map(timeline.id_maps.users.get_id, timeline.events["user"][event_indices].tolist()))
        assert actual == dict.fromkeys(users[:20], 1) | {"outlier": 3}


def test_random_forest_matches_scikit_learn(examples):
    from sklearn.ensemble import RandomForestClassifier

    features, labels = examples
    reranker = RandomForestReranker()
    reranker.model = reranker.fit_parameters(features[:, :2_000], labels[:2_000])
    reference = RandomForestClassifier(23, max_depth=49, min_samples_leaf=0.02, random_state=0)
    expected = reference.fit(features.T[:2_000], labels[:2_000]).predict_proba(features.T[2_000:])[:, 1]
    assert reranker.predict(features[:, 2_000:]) == pytest.approx(expected, abs=1e-5)


def test_deeprank_fits_xor_and_ignores_feature_missing_in_training(examples):
    features, labels = examples
    reranker = DeepRankReranker(weight_decay=0.001)
    reranker.model = reranker.fit_parameters(features[:, :3_000], labels[:3_000])
    scores = reranker.predict(features[:, 3_000:])
    assert ((scores > 0) == labels[3_000:]).mean() > 0.9
    assert np.array_equal(reranker.predict(np.vstack([features[:3, 3_000:], features[:1, :1_000]])), scores)


def test_thesis_requires_torch_for_training_only(untrained_shop, returning_user, monkeypatch):
    untrained_shop.train("thesis")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert untrained_shop.recommend(pipeline="thesis", **returning_user).pipeline == "thesis"
    with pytest.raises(ReshelfError, match=r"reshelf\[neural\]"):
        untrained_shop.train("thesis")


def test_train_raises_when_log_has_no_purchases(small_shop):
    observe_sessions(small_shop, "boot belt")
    with pytest.raises(ReshelfError, match="led to a purchase"):
        small_shop.train("sknn+rf")


def test_fit_pipelines_shares_classifier_across_sources(untrained_shop):
    timeline = untrained_shop.build_timeline()
    pipelines = [Pipeline.from_name(name, {}) for name in ("sknn+rf", "ar+rf")]
    results = trainer.fit_pipelines(pipelines, Replayer(timeline))
    assert pipelines[0].reranker is pipelines[1].reranker
    assert results["sknn+rf"] == results["ar+rf"] != []
