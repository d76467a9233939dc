import inspect
from dataclasses import fields

import pytest

import reshelf
from reshelf import errors
from reshelf.api import keywords
from reshelf.api.requests import RankRequest, RecommendRequest, SearchRequest
from reshelf.evaluation.analysis import analyze
from reshelf.evaluation.offline import EvaluationConfig
from reshelf.ingest.options import ReadOptions


@pytest.mark.parametrize(
    ("method", "keyword_type", "accepted_names"),
    [
        ("rank", keywords.RankKeywords, RankRequest.__struct_fields__),
        ("recommend", keywords.RecommendKeywords, RecommendRequest.__struct_fields__),
        ("search", keywords.SearchKeywords, SearchRequest.__struct_fields__),
        ("evaluate", keywords.EvaluationKeywords, EvaluationConfig.__struct_fields__),
        ("import_files", keywords.ImportKeywords, [field.name for field in fields(ReadOptions)]),
        ("analyze", keywords.AnalysisKeywords, list(inspect.signature(analyze).parameters)[1:]),
    ],
)
def test_keyword_type_lists_accepted_keywords(method, keyword_type, accepted_names):
    named_parameters = inspect.signature(getattr(reshelf.Shop, method)).parameters
    assert keyword_type.__annotations__.keys() == set(accepted_names) - named_parameters.keys()


def test_package_exports_documented_classes_and_every_exception():
    assert {name for name, _ in inspect.getmembers(errors, inspect.isclass)} <= set(reshelf.__all__)
    assert [name for name in reshelf.__all__ if not getattr(reshelf, name).__doc__] == []
