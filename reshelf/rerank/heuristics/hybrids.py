"""Rerankers that combine other rerankers: weighted sums and cascades."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import SearchSpace
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Floats, Records
from reshelf.events.validation import convert_fields
from reshelf.rerank.base import Reranker, TrainableReranker, score_candidates
from reshelf.rerank.explanations.ablation import compute_group_contributions
from reshelf.rerank.registry import create_reranker, to_reranker_table

# Each part is a reranker's name, a table of `method` and parameters, or a table that names a `source`.
Parts = Annotated[tuple[str | dict[str, Any], ...], Meta(min_length=1, max_length=20)]


@dataclass(kw_only=True)
class SourceScoreReranker(Reranker):
    """A source's score, as a part of a hybrid. Unscored items get the source's lowest score, or 0 if that is lower."""

    source: str

    def get_required_sources(self) -> tuple[str, ...]:
        return (self.source,)

    def score(self, candidates: CandidateSet) -> Floats:
        scores = candidates.get_feature_group(self.source)[0]
        return np.fmax(scores, np.fmin.reduce(scores, initial=0))


@dataclass(kw_only=True)
class HybridReranker(Reranker):
    """Combines the scores of `parts`. An item that any part filters out, with -inf, stays filtered out."""

    parts: Parts

    def __post_init__(self) -> None:
        self._rerankers = [_create_part(part) for part in self.parts]

    def get_required_sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source for part in self._rerankers for source in part.get_required_sources()))

    def suggest_parameters(self, space: SearchSpace) -> dict[str, Any]:
        return {"parts": [self.suggest_part(index, space.get_subspace(index + 1)) for index in range(len(self.parts))]}

    def suggest_part(self, index: int, space: SearchSpace) -> dict[str, Any]:
        return to_reranker_table(self.parts[index]) | self._rerankers[index].suggest_parameters(space)

    def score(self, candidates: CandidateSet) -> Floats:
        return self._filter_and_combine(self._score_parts(candidates))

    def explain(self, candidates: CandidateSet, rows: Records) -> dict[str, Floats]:
        """Zero one part's scores after another, and attribute each change in score to that part's largest factor."""
        part_scores = self._score_parts(candidates)
        contributions: dict[str, Floats] = {}
        for reranker, scores in zip(self._rerankers, part_scores, strict=True):
            before = self._filter_and_combine(part_scores)[rows]
            scores[scores > -np.inf] = 0  # `scores` is a view of `part_scores`.
            after = self._filter_and_combine(part_scores)[rows]
            by_factor = reranker.explain(candidates, rows) or compute_group_contributions(reranker, candidates, rows)
            factor = max(by_factor, key=lambda name: np.nansum(np.abs(by_factor[name])))
            with np.errstate(invalid="ignore"):
                contributions[factor] = contributions.get(factor, 0) + before - after
        return contributions

    def _score_parts(self, candidates: CandidateSet) -> Floats:
        return np.array([score_candidates(reranker, candidates) for reranker in self._rerankers])

    def _filter_and_combine(self, part_scores: Floats) -> Floats:
        is_kept = part_scores.min(axis=0) > -np.inf
        scores = np.full(len(is_kept), -np.inf, np.float32)
        if is_kept.any():
            scores[is_kept] = self.combine_scores(part_scores.compress(is_kept, axis=1))
        return scores

    @abstractmethod
    def combine_scores(self, part_scores: Floats) -> Floats:
        """Return one score for each item. `part_scores` has shape (part_count, item_count), and no -inf."""


@dataclass(kw_only=True)
class WeightedReranker(HybridReranker):
    """score(i) = Σ weight × the part's score, min-max normalized over the items. `weight` defaults to 1."""

    def __post_init__(self) -> None:
        tables = [to_reranker_table(part) for part in self.parts]
        weights = [convert_fields({"weight": table.pop("weight", 1)}, _PartWeight).weight for table in tables]
        self._weights = np.array(weights, np.float32)[:, None]
        self._rerankers = [_create_part(table) for table in tables]

    def suggest_part(self, index: int, space: SearchSpace) -> dict[str, Any]:
        return super().suggest_part(index, space) | {"weight": space.suggest_weight()}

    def combine_scores(self, part_scores: Floats) -> Floats:
        shifted = part_scores - part_scores.min(axis=1, keepdims=True)
        return (self._weights * (shifted / shifted.max(axis=1, keepdims=True, initial=1e-30))).sum(axis=0)


@dataclass(kw_only=True)
class CascadeReranker(HybridReranker):
    """Each part reorders the output of the previous one, so the last is the primary key and the others break ties."""

    def combine_scores(self, part_scores: Floats) -> Floats:
        ascending_rows = np.lexsort(part_scores)
        sorted_scores = part_scores[:, ascending_rows]
        dense_ranks = np.zeros(len(ascending_rows), np.float32)
        dense_ranks[ascending_rows[1:]] = np.cumsum((sorted_scores[:, 1:] != sorted_scores[:, :-1]).any(axis=0))
        return dense_ranks


@dataclass
class _PartWeight:
    weight: Annotated[float, Meta(ge=0, le=1e6)]


def _create_part(spec: str | dict[str, Any]) -> Reranker:
    if isinstance(spec, dict) and set(spec) == {"source"}:
        return convert_fields(spec, SourceScoreReranker)
    if isinstance(reranker := create_reranker(spec), TrainableReranker):
        raise ValueError(f"parts: expected rerankers that need no training, got {to_reranker_table(spec)['method']!r}")
    return reranker


TREND_14_DAYS = {"method": "trend", "days": 14}


@dataclass(kw_only=True)
class TrendAndDiscountReranker(WeightedReranker):
    """WR(trend, discount)-FM, the dissertation's best heuristic for the next purchase."""

    parts: Parts = ("fm_filter", {"method": "trend", "weight": 0.5}, {"method": "discount", "weight": 0.5})


@dataclass(kw_only=True)
class Hr1Reranker(CascadeReranker):
    """HR1: feature matching, with ties broken by the trend."""

    parts: Parts = (TREND_14_DAYS, "fm")


@dataclass(kw_only=True)
class Hr2Reranker(WeightedReranker):
    """HR2: the trend, feature matching and BPR."""

    parts: Parts = (TREND_14_DAYS | {"weight": 0.6}, {"method": "fm", "weight": 0.2}, {"source": "bpr", "weight": 0.2})


@dataclass(kw_only=True)
class Hr3Reranker(WeightedReranker):
    """HR3: the parts of HR2, and reminders."""

    parts: Parts = (
        {"method": "remind", "weight": 0.45},
        TREND_14_DAYS | {"weight": 0.4},
        {"method": "fm", "weight": 0.075},
        {"source": "bpr", "weight": 0.075},
    )
