"""Score attribution by ablation, for rerankers that do not implement `explain`."""

from collections.abc import Sequence

import numpy as np

from reshelf.candidates.candidate_set import CandidateSet
from reshelf.core.jit import Floats, Records
from reshelf.rerank.base import Reranker, score_candidates


def compute_group_contributions(reranker: Reranker, candidates: CandidateSet, rows: Records) -> dict[str, Floats]:
    """Set one feature group after another to its median, and return by group the decrease in the scores of `rows`."""
    ablated, scores, contributions = _MedianAblatedSet(candidates), score_candidates(reranker, candidates)[rows], {}
    for name in candidates.schema.group_names:
        if name == "list" and candidates.context.objective != "list":
            continue
        ablated.ablated_groups.add(name)
        # Not validated: a median can be NaN, and the caller ignores contributions that are not finite.
        previous_scores, scores = scores, np.asarray(reranker.score(ablated), scores.dtype)[rows]
        with np.errstate(invalid="ignore"):
            contributions[name] = previous_scores - scores
    return contributions


class _MedianAblatedSet(CandidateSet):
    """A view of a candidate set in which every item has the median features of `ablated_groups`."""

    def __init__(self, candidates: CandidateSet) -> None:
        vars(self).update(vars(candidates))
        self._original, self.ablated_groups = candidates, set[str]()

    def get_feature_matrix(self, group_names: Sequence[str]) -> Floats:
        return np.concatenate([self.get_feature_group(name) for name in group_names])

    def get_feature_group(self, name: str) -> Floats:
        features = self._original.get_feature_group(name)
        if name not in self.ablated_groups:
            return features
        # NaN sorts last, so a feature that is missing for most items becomes missing for all.
        return np.sort(features)[:, [(len(self) - 1) // 2]].repeat(len(self), axis=1)
