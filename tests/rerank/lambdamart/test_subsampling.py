import numpy as np
import pytest

from reshelf.api.config import PipelineSpec
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.rerank.lambdamart import reranker
from reshelf.rerank.lambdamart.reranker import LambdaMartReranker
from reshelf.training import trainer

MAX_CASES = 900


def partition_requests(requests, validation_count):
    views = [request for request in requests if request.objective == "view"]
    others = [request for request in requests if request.objective != "view"]
    return views[:-validation_count], views[-validation_count:], others


@pytest.mark.parametrize("min_sample_size", [100, 500])
def test_select_requests_subsamples_only_view_training_requests(untrained_shop, monkeypatch, min_sample_size):
    timeline = untrained_shop.build_timeline()
    requests = LambdaMartReranker(max_cases=MAX_CASES).select_requests(timeline)
    monkeypatch.setattr(reranker, "MIN_VIEW_SAMPLE_SIZE", min_sample_size)
    sampled_requests = LambdaMartReranker(max_cases=MAX_CASES).select_requests(timeline)

    validation_count = int(0.15 * sum(request.objective == "view" for request in requests)) + 1
    population, *expected = partition_requests(requests, validation_count)
    sample, *actual = partition_requests(sampled_requests, validation_count)
    assert actual == expected
    assert len(sample) == max(len(population) // 3, min_sample_size)
    assert sample[0] == population[0]
    assert sample[-1] in population[-4:]


def test_build_example_corrects_for_fewer_negatives_when_subsampled(untrained_shop, monkeypatch):
    fitted_examples = []
    monkeypatch.setattr(LambdaMartReranker, "fit", lambda self, examples, *_: fitted_examples.append(examples) or [])
    spec = PipelineSpec(
        sources={"recent": {}, "trending": {}},
        reranker={"method": "lambdamart", "jobs": ["view"], "max_cases": MAX_CASES},
    )
    for min_sample_size in (MAX_CASES, 400):
        monkeypatch.setattr(reranker, "MIN_VIEW_SAMPLE_SIZE", min_sample_size)
        trainer.fit_pipelines([Pipeline("views", spec)], Replayer(untrained_shop.build_timeline()))

    def measure_negatives(examples):
        """Return the mean number of sampled negatives, and of the negatives that they represent."""
        biases = [example.biases[example.gains == 0] for example in examples if not example.is_validation]
        return np.mean([(len(values), np.exp(values).sum()) for values in biases], axis=0)

    (row_count, represented_count), (subsampled_row_count, actual) = map(measure_negatives, fitted_examples)
    assert subsampled_row_count < 0.8 * row_count
    assert actual == pytest.approx(represented_count, rel=0.1)
