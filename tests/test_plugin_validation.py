"""An invalid plug-in raises an error that names it, and a result of another numeric type is converted."""

from dataclasses import dataclass, field

import numpy as np
import optuna
import pytest
import tomlkit

from reshelf import CandidateSource, FeatureGroup, InputError, Reranker, Shop, SparseScores, TrainableSource
from reshelf.api.parameters import SearchSpace
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.scores import DotProductScores
from reshelf.testing.harness import SourceTestHarness, build_events

ITEMS = ["a", "b", "c"]


class StubReranker(Reranker):
    def score(self, candidates):
        return self.get_result(candidates)


class StubSource(CandidateSource):
    def score_items(self, context):
        return self.get_result(context.get_item_indices(ITEMS))


class StubFeatures(FeatureGroup):
    columns = ("value",)

    def compute_features(self, context, offers, out):
        return np.ones(len(offers))


class UndecoratedSource(StubSource):
    weight: float = 1.0


@dataclass(kw_only=True)
class UnannotatedSource(StubSource):
    candidates = 10


class InitializedSource(StubSource):
    def __init__(self):
        self.weight = 1.0


class ArraySource(StubSource, TrainableSource):
    def fit_parameters(self, dataset):
        return np.bincount(dataset.items)


@dataclass
class FixedScores:
    top_items: object
    scores: object

    def get_top_k(self, k):
        return self.top_items

    def get_scores(self, item_indices):
        return self.scores


def get_path(component_class):
    return f"{__name__}:{component_class.__name__}"


@pytest.fixture
def open_shop(tmp_path, monkeypatch):
    def open_shop(get_result=None, **pipeline):
        for stub_class in (StubReranker, StubSource):
            monkeypatch.setattr(stub_class, "get_result", staticmethod(get_result), raising=False)
        (tmp_path / "reshelf.toml").write_text(tomlkit.dumps({"pipelines": {"default": pipeline}}))
        shop = Shop(tmp_path)
        shop.observe(build_events([ITEMS]))
        return shop

    return open_shop


@pytest.mark.parametrize(
    "scores",
    [[0, 2, 1], np.array([0, 2, 1], np.uint8), np.array([0, 2, 1]) + 10**15, np.array([0.0, 2, 1]), [-np.inf, 1, 1]],
)
def test_rank_accepts_numeric_scores(open_shop, scores):
    with open_shop(lambda candidates: scores, reranker=get_path(StubReranker)) as shop:
        assert shop.rank(ITEMS, explain=True).items == ["b", "c", "a"]
        assert shop.rank(ITEMS, rules={"max_per_brand": 2}).items == ["b", "c", "a"]


@pytest.mark.parametrize("is_part", [False, True])
@pytest.mark.parametrize("scores", [None, [1, 2], [1, 2, 3, 4], [[1], [2], [3]], ITEMS, [1, np.nan, 2], [1, np.inf, 2]])
def test_rank_rejects_invalid_scores(open_shop, scores, is_part):
    reranker = get_path(StubReranker) + "+trend" * is_part
    with (
        open_shop(lambda _: scores, reranker=reranker) as shop,
        pytest.raises(ValueError, match="StubReranker"),
    ):
        shop.rank(ITEMS)


@pytest.mark.parametrize("name", ["absent", "sknn.absent", "absent.score"])
def test_get_feature_rejects_unknown_name(open_shop, name):
    shop = open_shop(lambda candidates: candidates.get_feature(name), reranker=get_path(StubReranker))
    with shop, pytest.raises(ValueError, match=f"'{name}' is not a built-in feature, nor one of .*sknn.score"):
        shop.rank(ITEMS)


@pytest.mark.parametrize("is_member", [False, True])
@pytest.mark.parametrize(
    ("get_result", "message"),
    [
        (lambda items: dict.fromkeys(items, 1), "expected ItemScores"),
        (lambda items: SparseScores.from_items(["1", "2"], [1, 2]), "item_indices: expected integers"),
        (lambda items: SparseScores.from_items([10**9], [1]), "expected item indices from 0"),
        (lambda items: SparseScores.from_items([-1], [1]), "expected item indices from 0"),
        (lambda items: SparseScores.from_items(items, [1, 2, np.inf]), "expected finite"),
        (lambda items: SparseScores.from_items(items, np.ones((4, 3))), "expected a table"),
        (lambda items: FixedScores(ITEMS, None), "expected a vector of item indices"),
        (lambda items: FixedScores(items, np.ones((1, 50))), "expected scores of shape"),
        (lambda items: DotProductScores(np.ones(8), np.ones((3, 2)), items, items), "expected vectors of shape"),
    ],
)
def test_recommend_rejects_invalid_source_scores(open_shop, get_result, message, is_member):
    table = {"method": get_path(StubSource)}
    if is_member:
        table = {"method": "weighted", "sources": {"stub": table, "trending": {}}}
    with open_shop(get_result, sources={"custom": table}) as shop, pytest.raises(ValueError, match=message):
        shop.train()
        shop.recommend(2)


def test_recommend_converts_lists_of_source(open_shop):
    sources = {"custom": {"method": get_path(StubSource)}}
    with open_shop(lambda items: FixedScores(items.tolist(), [[1, 3, 2]]), sources=sources) as shop:
        assert shop.recommend(2).items == ["b", "c"]


def test_source_provides_several_columns(open_shop, monkeypatch):
    def get_result(argument):
        if isinstance(argument, np.ndarray):
            return SparseScores.from_items(argument, [[3, 2, 1], [1, 3, 2]])
        return argument.get_feature("custom.second")

    monkeypatch.setattr(StubSource, "columns", ["score", "second"])
    sources = {"custom": {"method": get_path(StubSource)}}
    with open_shop(get_result, sources=sources, reranker=get_path(StubReranker)) as shop:
        assert shop.recommend(3).items == ["b", "c", "a"]


def test_train_rejects_model_that_is_not_dict(open_shop):
    shop = open_shop(sources={"custom": {"method": get_path(ArraySource)}})
    with shop, pytest.raises(ValueError, match=r"ArraySource\.fit_parameters: expected a dict"):
        shop.train()


def test_fit_converts_numbers_to_arrays(monkeypatch):
    monkeypatch.setattr(ArraySource, "fit_parameters", lambda self, dataset: {"mean": 2.5})
    source = ArraySource()
    source.fit(SessionDataset.from_state(SourceTestHarness([ITEMS]).state))
    assert source.model["mean"].shape == ()


def test_train_names_model_value_that_cannot_be_stored(open_shop, monkeypatch):
    monkeypatch.setattr(ArraySource, "fit_parameters", lambda self, dataset: {"counts": {"a": 1}})
    shop = open_shop(sources={"custom": {"method": get_path(ArraySource)}})
    with shop, pytest.raises(ValueError, match=r"source\.custom: 'counts'"):
        shop.train()


def test_rank_rejects_returned_features(open_shop):
    pipeline = {"features": {"custom": {"method": get_path(StubFeatures)}}, "reranker": get_path(StubReranker)}
    shop = open_shop(lambda candidates: candidates.get_feature("custom.value"), **pipeline)
    with shop, pytest.raises(ValueError, match="must write to `out`"):
        shop.rank(ITEMS)


@pytest.mark.parametrize("columns", [None, "value", (), ("a", "a"), ("a.b",), {"a", "b"}])
def test_shop_rejects_invalid_columns(open_shop, monkeypatch, columns):
    monkeypatch.setattr(StubFeatures, "columns", columns)
    with pytest.raises(InputError, match="StubFeatures: columns: expected distinct identifiers"):
        open_shop(features={"custom": {"method": get_path(StubFeatures)}})


@pytest.mark.parametrize("source_class", [UndecoratedSource, UnannotatedSource, InitializedSource])
def test_shop_rejects_declaration_without_effect(open_shop, source_class):
    with pytest.raises(InputError, match="@dataclass"):
        open_shop(sources={"custom": {"method": get_path(source_class)}})


def test_suggest_parameters_skips_fields_without_search_range():
    @dataclass(kw_only=True)
    class ParameterizedReranker(StubReranker):
        weight: float = -1.0
        optional: float | None = 1.0
        unset: float = None
        limit: float = np.inf
        brands: list[str] = field(default_factory=list)

    space = SearchSpace(optuna.create_study().ask(), "reranker")
    assert ParameterizedReranker().suggest_parameters(space).keys() == {"weight"}
