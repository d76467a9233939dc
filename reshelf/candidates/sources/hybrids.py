"""Hybrid sources, which fuse the scores of their member sources."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from reshelf.api.parameters import Count, SearchSpace
from reshelf.candidates.base import CandidateSource, TrainableSource
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.registry import create_source
from reshelf.candidates.scores import DotProductScores, ItemScores, SparseScores
from reshelf.candidates.validated_scores import ValidatedScores, compute_item_scores
from reshelf.core.jit import Floats, Ints
from reshelf.errors import InputError
from reshelf.state.request_context import RequestContext
from reshelf.store.model_store import ModelArrays

Members = Annotated[dict[str, dict[str, Any]], Meta(min_length=2, max_length=20)]

# The weight of the previous stage's score in a cascade. It orders the items that a stage does not score.
TIE_BREAK_WEIGHT = np.float32(1e-3)


@dataclass(kw_only=True)
class HybridSource(TrainableSource):
    """`sources` maps each member's name to its parameters, as in a pipeline."""

    sources: Members = field(default_factory=lambda: {"sr": {}, "vstan": {}})

    def __post_init__(self) -> None:
        self.members = [create_source(name, parameters) for name, parameters in self.sources.items()]
        # Keyed by the prefix of the member's stored arrays.
        self.trainable_members = {
            f"{index}.": member for index, member in enumerate(self.members) if isinstance(member, TrainableSource)
        }

    def suggest_parameters(self, space: SearchSpace) -> dict[str, Any]:
        parameters, members = space.suggest_fields(self), {}
        for (name, table), member in zip(self.sources.items(), self.members, strict=True):
            fixed_fields = () if self.is_shortlisting(member) else ("candidates",)
            members[name] = table | member.suggest_parameters(space.get_subspace(name, fixed_fields))
        return parameters | {"sources": members}

    def is_shortlisting(self, member: CandidateSource) -> bool:
        """Return whether the member's `candidates` limits the items that a later member scores."""
        return False

    def fit_parameters(self, dataset: SessionDataset) -> ModelArrays:
        models = {prefix: member.fit_parameters(dataset) for prefix, member in self.trainable_members.items()}
        return {prefix + name: value for prefix, model in models.items() for name, value in model.items()}

    def prepare_scoring(self) -> None:
        for prefix, member in self.trainable_members.items():
            model = {name.removeprefix(prefix): value for name, value in self.model.items() if name.startswith(prefix)}
            member.set_model(model, self.model_to_state_index)


@dataclass(kw_only=True)
class WeightedSource(HybridSource):
    """score(i) = Σ weight × the member's score, normalized to a maximum of 1. Without `weights`, each weight is 1."""

    weights: list[Annotated[float, Meta(ge=0, le=1_000)]] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.weights) not in (0, len(self.members)):
            raise InputError(f"weights: expected one for each of the {len(self.members)} sources, got {self.weights}")

    def suggest_parameters(self, space: SearchSpace) -> dict[str, Any]:
        parameters = super().suggest_parameters(space)
        return parameters | {"weights": [space.get_subspace(name).suggest_weight() for name in self.sources]}

    def score_items(self, context: RequestContext) -> ItemScores:
        member_scores = [NormalizedScores.from_source(member, context) for member in self.members]
        weights = np.array(self.weights or [1] * len(member_scores), np.float32)[:, None]

        def fuse_scores(items: Ints) -> Floats:
            scores = weights * np.array([normalized.get_scores(items) for normalized in member_scores])
            return np.where(np.isnan(scores).all(axis=0), np.nan, np.fmax(scores, 0).sum(axis=0))

        return FusedScores(member_scores, fuse_scores)


@dataclass(kw_only=True)
class CascadeSource(HybridSource):
    """Each member passes its top `candidates` items to the next, which reorders them. Other items rank below them."""

    sources: Members = field(default_factory=lambda: {"vstan": {"candidates": 20}, "sr": {}})

    def is_shortlisting(self, member: CandidateSource) -> bool:
        return member is not self.members[-1]

    def score_items(self, context: RequestContext) -> ItemScores:
        member_scores = [NormalizedScores.from_source(member, context) for member in self.members]
        shortlists = [member_scores[0].top_items]

        def fuse_scores(items: Ints) -> Floats:
            scores = member_scores[0].get_scores(items)
            for stage, (shortlist, normalized) in enumerate(zip(shortlists, member_scores[1:], strict=False), 1):
                stage_scores = 2 * stage + np.fmax(normalized.get_scores(items), 0) + TIE_BREAK_WEIGHT * scores
                scores = np.where(np.isin(items, shortlist), stage_scores, scores)
            return scores

        for member in self.members[1:-1]:
            shortlist_scores = SparseScores.from_items(shortlists[-1], fuse_scores(shortlists[-1]))
            shortlists.append(shortlist_scores.get_top_k(member.candidates))
        return FusedScores(member_scores[:1], fuse_scores)


@dataclass(kw_only=True)
class SwitchingSource(HybridSource):
    """Member n scores sessions of up to `lengths[n]` interactions, and the last member scores longer ones.

    If the selected member has no candidate, the first member that has one is used.
    """

    lengths: list[Count] = field(default_factory=lambda: [1])

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.lengths) != len(self.members) - 1 or self.lengths != sorted(self.lengths):
            raise InputError(
                f"lengths: expected one for each of the {len(self.members)} sources except the last, "
                f"in ascending order, got {self.lengths}"
            )

    def suggest_parameters(self, space: SearchSpace) -> dict[str, Any]:
        parameters, lengths = super().suggest_parameters(space), zip(self.sources, self.lengths, strict=False)
        suggested = sorted(space.get_subspace(name).suggest_length(length) for name, length in lengths)
        return parameters | {"lengths": suggested}

    def score_items(self, context: RequestContext) -> ItemScores:
        session_length = context.visitor.interactions["sessions_ago"].tolist().count(0)
        selected = self.members[sum(session_length > length for length in self.lengths)]
        for member in sorted(self.members, key=lambda member: member is not selected):
            normalized = NormalizedScores.from_source(member, context)
            if len(normalized.top_items):
                break
        return FusedScores([normalized], normalized.get_scores)


class NormalizedScores(NamedTuple):
    """A member's primary scores, normalized to a maximum of 1."""

    item_scores: ItemScores
    top_items: Ints
    max_score: np.float32
    are_logits: bool

    @classmethod
    def from_source(cls, source: CandidateSource, context: RequestContext) -> "NormalizedScores":
        item_scores = compute_item_scores(source, context)
        top_items = item_scores.get_top_k(max(source.candidates, 1))
        max_score = item_scores.get_scores(top_items)[0].max() if len(top_items) else np.float32(1)
        unwrapped = item_scores.item_scores if isinstance(item_scores, ValidatedScores) else item_scores
        return cls(item_scores, top_items[: source.candidates], max_score, isinstance(unwrapped, DotProductScores))

    def get_scores(self, item_indices: Ints) -> Floats:
        """Return a one-dimensional array, with NaN for unscored items."""
        scores = self.item_scores.get_scores(item_indices)[0]
        if self.are_logits:  # Only the differences between dot products matter.
            return np.exp(np.maximum(scores - self.max_score, -80))
        return scores / self.max_score


class FusedScores(NamedTuple):
    """The `ItemScores` of a hybrid: `member_scores` supply the candidates, and `fuse_scores` scores them."""

    member_scores: list[NormalizedScores]
    fuse_scores: Callable[[Ints], Floats]

    def get_top_k(self, k: int) -> Ints:
        item_lists = [
            member.top_items if len(member.top_items) >= k else member.item_scores.get_top_k(k)
            for member in self.member_scores
        ]
        items = np.fromiter(dict.fromkeys(np.concatenate(item_lists).tolist()), np.int32)
        return SparseScores.from_items(items, self.fuse_scores(items)).get_top_k(k)

    def get_scores(self, item_indices: Ints) -> Floats:
        return self.fuse_scores(item_indices)[None]
