"""Export of labelled feature rows for external models. The training code computes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.core.jit import Floats, Ints
from reshelf.errors import InputError
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.splits import Fold
from reshelf.evaluation.offline.tasks import TASKS, build_evaluation_requests
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import LabeledRequest, Timeline
from reshelf.rerank.base import FitResult, TrainableReranker
from reshelf.store.model_store import ModelArrays
from reshelf.training import trainer
from reshelf.training.executor_factory import ExecutorFactory


class RecordedExample(NamedTuple):
    request: LabeledRequest
    items: Ints
    features: Floats  # (features, items)


@dataclass(kw_only=True)
class FeatureRecorder(TrainableReranker):
    """Replaces a pipeline's reranker during training, and keeps the examples of `requests` instead of fitting."""

    requests: Sequence[LabeledRequest]

    def select_requests(self, timeline: Timeline) -> Sequence[LabeledRequest]:
        return self.requests

    def build_example(self, request: LabeledRequest, candidates: CandidateSet, timeline: Timeline) -> RecordedExample:
        return RecordedExample(request, candidates.items, candidates.get_feature_matrix(candidates.schema.group_names))

    def fit(self, examples: Sequence[Any], schema: FeatureSchema, current: Any) -> list[FitResult]:
        self.examples: Sequence[RecordedExample] = examples
        return []

    def score(self, candidates: CandidateSet) -> Floats:
        return np.zeros(len(candidates), np.float32)

    def save(self) -> ModelArrays:
        return {}

    def load(self, saved: ModelArrays, schema: FeatureSchema) -> None:
        pass


def export_feature_rows(
    timeline: Timeline, task: str, pipeline: Pipeline, max_cases: int, create_executor: ExecutorFactory
) -> pl.DataFrame:
    """Compute the features of the task's latest requests, each from earlier events only.

    Args:
        timeline: The events and the catalog history.
        task: The task that defines the requests and their targets.
        pipeline: Provides the candidates and features. Its reranker is replaced.
        max_cases: The maximum number of requests.
        create_executor: Selects local or distributed execution.

    Returns:
        One row per request and item, in time order: `case`, `time`, `user`, `session`, the request's number of
        `targets`, `item`, `label` (1 for a target), and every feature.

    Raises:
        InputError: `task` is unknown, is for evaluation only or has no cases, or `max_cases` is below 1.
    """
    if task in TASKS and TASKS[task].has_restricted_history:
        raise InputError(f"task: {task!r} is for evaluation only; use 'purchase' instead")
    if max_cases < 1:
        raise InputError(f"max_cases: expected at least 1, got {max_cases}")
    whole_log = Fold(timeline, np.ones(len(timeline), bool), None)
    task_requests = build_evaluation_requests(whole_log, EvaluationConfig(tasks=(task,)), max_cases)
    if not task_requests:
        raise InputError(f"task {task} has no cases: the log must include {TASKS[task].requirement}")
    pipeline.reranker = recorder = FeatureRecorder(requests=[request.labeled_request for request in task_requests])
    trainer.fit_pipelines([pipeline], Replayer(timeline), create_executor=create_executor)

    requests, items, features = map(list, zip(*recorder.examples, strict=True))
    id_maps, request_indices = timeline.id_maps, np.repeat(np.arange(len(requests)), list(map(len, items)))
    request_table = pl.DataFrame(
        {
            "case": range(len(requests)),
            "time": pl.Series([request.time for request in requests], dtype=pl.Datetime("us", "UTC")),
            "user": pl.Series([id_maps.users.get_id(request.user) for request in requests], dtype=pl.String),
            "session": [id_maps.sessions.get_id(request.session) for request in requests],
            "targets": [len(request.relevance_grades) for request in requests],
        }
    )
    labels = [np.isin(example.items, list(example.request.relevance_grades)) for example in recorder.examples]
    feature_names = pipeline.schema.get_feature_names(pipeline.schema.group_names)
    return request_table[request_indices].with_columns(
        pl.Series("item", id_maps.items.ids).gather(np.concatenate(items)),
        pl.Series("label", np.concatenate(labels), pl.Int8),
        *map(pl.Series, feature_names, np.concatenate(features, axis=1)),
    )
