"""The dissertation's heuristics for intent, trends and discounts. Each reads one feature group."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Flags, Floats, Records
from reshelf.rerank.base import Reranker

AttributeNames = Annotated[tuple[Literal["brand", "color", "category", "price_level"], ...], Meta(min_length=1)]

# The time scale of each popularity feature. The one without decay counts as a year.
DAYS_BY_FEATURE = {"popularity_day": 1, "popularity_week": 7, "popularity_month": 30, "popularity": 365}


@dataclass(kw_only=True)
class SingleFactorReranker(Reranker):
    """A reranker whose explanation attributes the whole score to `factor`."""

    factor: ClassVar[str]

    def explain(self, candidates: CandidateSet, rows: Records) -> dict[str, Floats]:
        return {self.factor: self.score(candidates)[rows]}


@dataclass(kw_only=True)
class FeatureMatchingReranker(SingleFactorReranker):
    """score(i) = the number of i's attributes (`traits`) whose value occurs in the visitor's last `sessions`."""

    factor = "intent"

    traits: AttributeNames = ("brand", "color", "category")
    sessions: Annotated[int, Meta(ge=1, le=3)] = 1

    def score(self, candidates: CandidateSet) -> Floats:
        return (get_attribute_ratios(candidates, self.traits, self.sessions) > 0).sum(axis=0, dtype=np.float32)


@dataclass(kw_only=True)
class FeatureMatchingFilter(FeatureMatchingReranker):
    """Filters out the items that match in no attribute. An item is kept if it or the visitor has no known attribute."""

    def score(self, candidates: CandidateSet) -> Floats:
        return to_filter_scores(np.fmax.reduce(get_attribute_ratios(candidates, self.traits, self.sessions)) == 0)


@dataclass(kw_only=True)
class TrendReranker(SingleFactorReranker):
    """score(i) = i's fraction of all interactions over `days`, interpolated between the two nearest time scales."""

    factor = "trends"

    days: Annotated[float, Meta(ge=1, le=365)] = 1

    def __post_init__(self) -> None:
        knots = np.log(list(DAYS_BY_FEATURE.values()))
        weights = (np.interp(np.log(self.days), knots, basis) for basis in np.eye(len(knots)))
        self._weights = {name: float(weight) for name, weight in zip(DAYS_BY_FEATURE, weights, strict=True) if weight}

    def score(self, candidates: CandidateSet) -> Floats:
        popularity = sum(weight * candidates.get_feature(name) for name, weight in self._weights.items())
        return np.fmax(popularity, np.float32(0))


@dataclass(kw_only=True)
class DiscountReranker(SingleFactorReranker):
    """score(i) = i's discount level, from none (0) to high (3)."""

    factor = "discounts"

    def score(self, candidates: CandidateSet) -> Floats:
        return np.fmax(candidates.get_feature("discount_level"), np.float32(0))


def get_attribute_ratios(candidates: CandidateSet, attributes: AttributeNames, session_count: int) -> Floats:
    """Return by attribute and item the fraction of the visitor's recent interactions that have the item's value."""
    return np.array([candidates.get_feature(f"{attribute}_ratio_{session_count}") for attribute in attributes])


def to_filter_scores(is_excluded: Flags) -> Floats:
    """Return -inf where `is_excluded`, and 0 elsewhere."""
    return np.where(is_excluded, np.float32(-np.inf), np.float32(0))
