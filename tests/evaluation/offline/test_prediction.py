from polars.testing import assert_frame_equal

from reshelf.evaluation.offline import EvaluationConfig
from reshelf.evaluation.offline.baselines import Baselines
from reshelf.evaluation.offline.prediction import Predictions, predict_rankings
from reshelf.evaluation.offline.splits import iter_folds
from reshelf.evaluation.offline.tasks import TASKS, build_evaluation_requests
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline


def test_predict_rankings_is_independent_of_request_partitioning(untrained_shop):
    config = EvaluationConfig(sample=0.2)
    fold = next(iter_folds(Timeline.from_log(untrained_shop.log), config))
    requests, baselines = build_evaluation_requests(fold, config), Baselines(fold.get_training_timeline())
    pipelines = {task.objective: {"rules": Pipeline.from_name("rules", {})} for task in TASKS.values()}
    expected = predict_rankings(requests, Replayer(fold.timeline), pipelines, config, baselines)
    actual = Predictions.from_parts(
        predict_rankings(requests[n::3], Replayer(fold.timeline), pipelines, config, baselines) for n in range(3)
    )
    assert_frame_equal(actual.items, expected.items, check_row_order=False)
