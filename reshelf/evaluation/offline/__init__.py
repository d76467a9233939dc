"""Offline evaluation: fit pipelines on the earlier events of a log, and test them on the later ones."""

from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.feature_export import export_feature_rows
from reshelf.evaluation.offline.result import Evaluation
from reshelf.evaluation.offline.runner import evaluate
from reshelf.evaluation.offline.tuning import Tuning, tune

__all__ = ["Evaluation", "EvaluationConfig", "Tuning", "evaluate", "export_feature_rows", "tune"]
