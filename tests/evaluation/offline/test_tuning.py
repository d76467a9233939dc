import optuna
import pytest

from reshelf import InputError, Shop
from reshelf.candidates.registry import SOURCES
from reshelf.evaluation.offline import tuning
from reshelf.ranking.pipeline import Pipeline
from reshelf.rerank.registry import RERANKERS


@pytest.mark.parametrize(
    "name", ["default", "sknn+fm_filter+trend", *SOURCES, *sorted(set(RERANKERS) - {"weighted", "cascade"})]
)
def test_suggest_spec_returns_valid_parameters_that_round_trip(name, tmp_path):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(3):
        spec = tuning.suggest_spec(Pipeline.from_name(name, {}), study.ask())
        Pipeline("varied", spec)
    tuning.write_pipeline(tmp_path, "varied", spec)
    with Shop(tmp_path) as shop:
        assert Pipeline.from_name("varied", shop.config.pipelines).spec == spec


def test_tune_rejects_pipeline_without_parameters(empty_shop):
    with pytest.raises(InputError, match="no parameters"):
        empty_shop.tune("discount")
