import lightgbm
import numpy as np
import pytest

from reshelf.rerank.lambdamart.attribution import SaabasAttribution
from reshelf.rerank.lambdamart.tree_ensemble import MAX_LEAVES, TreeEnsemble


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("leaf_count", [2, 7, MAX_LEAVES])
def test_tree_ensemble_matches_lightgbm(seed, leaf_count):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(1_500, 8)).astype(np.float32)
    rows[:, 2:4] = rows[:, 2:4].round()
    labels = (rows.sum(axis=1) + rng.normal(size=len(rows)) > 1).astype(int)
    # Half of the features have NaN in training, and the others only in `test_rows`.
    rows[:, ::2][rng.random((len(rows), 4)) < 0.2 + 0.2 * labels[:, None]] = np.nan
    parameters = {"objective": "lambdarank", "num_leaves": leaf_count, "min_data_in_leaf": 5, "verbose": -1}
    model = lightgbm.train(parameters, lightgbm.Dataset(rows, labels, group=[15] * 100), 20)

    splits = model.trees_to_dataframe().dropna(subset="threshold")
    thresholds = splits["threshold"].to_numpy().clip(-1e38, 1e38).astype(np.float32)
    above, below = np.nextafter(thresholds, 9), np.nextafter(thresholds, -9)
    edge_values = np.concatenate([thresholds, above, below, [np.nan] * 50, [0, np.inf]])
    edge_values = edge_values[~((edge_values != 0) & (abs(edge_values) < 1e-34))]  # LightGBM rounds these to zero.
    test_rows = np.vstack([rows[:101], rng.choice(edge_values, (400, 8))]).astype(np.float32)
    ensemble = TreeEnsemble.from_lightgbm_text(model.model_to_string(), range(8))
    np.testing.assert_allclose(ensemble.score(np.ascontiguousarray(test_rows.T)), model.predict(test_rows), atol=1e-5)


def test_tree_ensemble_scores_constant_when_model_has_no_split():
    data = lightgbm.Dataset(np.zeros((50, 2)), np.full(50, 3.0))
    model = lightgbm.train({"verbose": -1}, data, 3)
    ensemble, features = TreeEnsemble.from_lightgbm_text(model.model_to_string(), [0, 1]), np.ones((2, 3), np.float32)
    assert ensemble.score(features).tolist() == [3, 3, 3]
    assert SaabasAttribution(ensemble, ["a", "a"]).compute_contributions(features)["a"].tolist() == [0, 0, 0]


def test_saabas_attribution_matches_reference():
    rng, groups = np.random.default_rng(0), ["a", "b", "a", "c"]
    rows = rng.normal(size=(400, 4)).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] + rows[:, 2] + (rows[:, 3] > 0)
    model = lightgbm.train({"num_leaves": MAX_LEAVES, "verbose": -1}, lightgbm.Dataset(rows, labels), 8)

    def find_path(node, row):
        side = "threshold" in node and ("left" if row[node["split_feature"]] <= node["threshold"] else "right")
        return [node, *find_path(node[f"{side}_child"], row)] if side else [node]

    expected = {group: np.zeros(9) for group in groups}
    for root in (tree["tree_structure"] for tree in model.dump_model()["tree_info"]):
        paths = [find_path(root, row) for row in rows]
        for item, path in enumerate(paths[:9]):
            means = [np.mean([other[-1]["leaf_value"] for other in paths if node in other]) for node in path]
            for node, delta in zip(path, np.diff(means), strict=False):
                expected[groups[node["split_feature"]]][item] += delta
    ensemble = TreeEnsemble.from_lightgbm_text(model.model_to_string(), range(4))
    actual = SaabasAttribution(ensemble, groups).compute_contributions(rows[:9].T.copy())
    np.testing.assert_allclose([actual[group] for group in expected], list(expected.values()), atol=1e-5)
