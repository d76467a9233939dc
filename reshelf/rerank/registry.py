"""The reranker registry."""

from collections.abc import Mapping
from typing import Any

from reshelf.api.registry import Registry
from reshelf.rerank.base import Reranker

_BUILTIN_CLASSES = {
    "rules": "heuristics.linear:LinearHeuristicReranker",
    "lambdamart": "lambdamart.reranker:LambdaMartReranker",
    "pclick": "heuristics.search:PClickReranker",
    "cb": "heuristics.search:ContentReranker",
    "fm": "heuristics.single_signal:FeatureMatchingReranker",
    "fm_filter": "heuristics.single_signal:FeatureMatchingFilter",
    "trend": "heuristics.single_signal:TrendReranker",
    "discount": "heuristics.single_signal:DiscountReranker",
    "remind": "heuristics.recency:RemindReranker",
    "irec": "heuristics.recency:RecencyReranker",
    "iint": "heuristics.recency:IntensityReranker",
    "isim": "heuristics.recency:ItemSimilarityReranker",
    "ssim": "heuristics.recency:SessionSimilarityReranker",
    "ff": "heuristics.recency:FeatureFilter",
    "weighted": "heuristics.hybrids:WeightedReranker",
    "cascade": "heuristics.hybrids:CascadeReranker",
    "wr": "heuristics.hybrids:TrendAndDiscountReranker",
    "hr1": "heuristics.hybrids:Hr1Reranker",
    "hr2": "heuristics.hybrids:Hr2Reranker",
    "hr3": "heuristics.hybrids:Hr3Reranker",
    "deeprank": "pointwise.deeprank:DeepRankReranker",
    "rf": "pointwise.random_forest:RandomForestReranker",
}
RERANKERS: Registry[Reranker] = Registry(
    "reranker",
    Reranker,
    "reshelf.rerankers",
    {name: f"reshelf.rerank.{path}" for name, path in _BUILTIN_CLASSES.items()},
)


def create_reranker(spec: str | Mapping[str, Any]) -> Reranker:
    return RERANKERS.create_component(to_reranker_table(spec))


def to_reranker_table(spec: str | Mapping[str, Any]) -> dict[str, Any]:
    """Return a new table of `method` and parameters, from such a table, a name, or a cascade's names joined by `+`."""
    if not isinstance(spec, str):
        return dict(spec)
    return {"method": "cascade", "parts": spec.split("+")} if "+" in spec else {"method": spec}
