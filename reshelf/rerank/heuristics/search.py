"""Two rerankers from personalized web search."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Floats
from reshelf.features.tfidf import compute_profile_match
from reshelf.rerank.base import Reranker


@dataclass(kw_only=True)
class PClickReranker(Reranker):
    """PClick: score(i) = the visitor's interactions with i after this query / (all their interactions after it + 0.5).

    A similar query is weighted by its fraction of common terms. Items without such interactions keep their order.
    """

    def score(self, candidates: CandidateSet) -> Floats:
        return np.fmax(candidates.get_feature("pclick"), np.float32(0))


@dataclass(kw_only=True)
class ContentReranker(Reranker):
    """score(i) = the cosine of i's TF-IDF vector and the visitor's profile.

    The profile is `short_weight` × this session's mean vector + (1 − `short_weight`) × that of the earlier sessions.
    """

    short_weight: Annotated[float, Meta(ge=0, le=1)] = 0.6

    def score(self, candidates: CandidateSet) -> Floats:
        *_, cosines = compute_profile_match(candidates.context, candidates.offers, float(self.short_weight))
        return np.fmax(cosines, np.float32(0))
