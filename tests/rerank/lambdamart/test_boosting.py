import lightgbm
import numpy as np
import pytest

from reshelf.rerank.lambdamart.boosting import Booster, ExampleSequence, build_parameters, train_trees
from reshelf.rerank.lambdamart.examples import CompressedMatrix, Example


@pytest.mark.parametrize("seed", range(2))
def test_booster_trains_same_trees_from_batches_as_from_dense_matrix(seed, capfd):
    rng = np.random.default_rng(seed)
    matrices = [rng.random((4, item_count), np.float32) for item_count in rng.integers(2, 60, 1_000)]
    examples = []
    for matrix in matrices:
        gains = (matrix[0] == matrix[0].max()).astype(np.float32)
        matrix[matrix < 0.2] = np.nan
        features = CompressedMatrix.from_matrix(matrix)
        examples.append(Example(None, features, gains, np.zeros_like(gains), 1.0, False, None))
    parameters = build_parameters(len(examples), 0.1, seed) | {"bin_construct_sample_cnt": 2_000}
    batched, reference = Booster(examples, [0, 3], parameters), Booster(examples, [0, 3], parameters)
    dense_dataset = lightgbm.Dataset(np.hstack(matrices)[[0, 3]].T, reference.groups.targets, params=parameters)
    reference.model = lightgbm.Booster(parameters, dense_dataset)

    assert dense_dataset.num_data() > 3 * ExampleSequence.batch_size
    assert batched.add_trees(5).partition("parameters")[0] == reference.add_trees(5).partition("parameters")[0]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("max_trees", [1, 30])
def test_train_trees_stops_at_max_trees(max_trees):
    examples = []
    for matrix in np.random.default_rng(0).random((400, 2, 10), np.float32):
        gains = (matrix[0] == matrix[0].max()).astype(np.float32)
        features = CompressedMatrix.from_matrix(matrix)
        examples.append(Example(None, features, gains, np.zeros_like(gains), 1.0, False, np.zeros_like(gains)))
    result = train_trees(examples[:300], examples[300:], ["a", "b"], max_trees, learning_rate=0.1, seed=0)
    assert result.text.count("\nTree=") == max_trees
