"""The items to rank for one request, with lazily computed features."""

from collections.abc import Sequence

import numpy as np

from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.candidates.scores import ItemScores
from reshelf.candidates.validated_scores import compute_item_scores
from reshelf.core.accumulator import create_accumulator, get_or_insert
from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Records, kernel
from reshelf.features.registry import FEATURE_GROUPS, FEATURE_LOCATIONS
from reshelf.state.catalog import build_offers
from reshelf.state.ownership import Ownership
from reshelf.state.request_context import RequestContext


class CandidateSet:
    """The items to rank for one request. Source scores and features are computed on first use and cached.

    Args:
        context: The request.
        schema: The sources and feature groups that can be read.
        offers: The input list. None takes the union of the sources' candidates.
        min_candidate_count: Raises each proposing source's `candidates` to this number.

    Attributes:
        items: The item indices, with 0 for an unknown item. A position in this array is called a row.
        offers: For each row, the fields `item`, `price`, `list_price` and `score`.
    """

    def __init__(
        self,
        context: RequestContext,
        schema: FeatureSchema,
        offers: Records | None = None,
        min_candidate_count: int = 0,
    ) -> None:
        self.context, self.schema, self.sources = context, schema, schema.sources
        self._source_scores: dict[str, ItemScores] = {}
        self._features_by_group: dict[str, Floats] = {}
        self._ownership: Ownership | None = None
        if offers is None:
            proposals = [
                self.get_source_scores(name).get_top_k(max(source.candidates, min_candidate_count))
                for name, source in self.sources.items()
                if source.candidates
            ]
            self.items = merge_eligible_items(context, proposals)
            self.offers = build_offers(context.state.catalog.item_arrays, self.items)
        else:
            self.items, self.offers = offers["item"].copy(), offers

    def __len__(self) -> int:
        return len(self.items)

    @property
    def ownership(self) -> Ownership:
        if self._ownership is None:
            self._ownership = Ownership.from_history(self.context, self.items)
        return self._ownership

    def get_source_scores(self, source_name: str) -> ItemScores:
        if source_name not in self._source_scores:
            self._source_scores[source_name] = compute_item_scores(self.sources[source_name], self.context)
        return self._source_scores[source_name]

    def get_feature(self, name: str) -> Floats:
        """Return one feature for each row, such as `views`, `sknn.score` or a plug-in's `GROUP.COLUMN`. Read-only."""
        if name in FEATURE_LOCATIONS:
            group_name, index = FEATURE_LOCATIONS[name]
        else:
            group_name, _, column = name.rpartition(".")
            try:
                index = self.schema.get_columns(group_name).index(column)
            except (KeyError, ValueError):
                choices = ", ".join(self.schema.get_feature_names([*self.schema.feature_groups, *self.sources]))
                raise ValueError(f"{name!r} is not a built-in feature, nor one of {choices}") from None
        return self.get_feature_group(group_name)[index]

    def get_feature_group(self, name: str) -> Floats:
        """Return the features of a group or source, in shape (column_count, len(self)). Read-only."""
        return self._features_by_group[name] if name in self._features_by_group else self.get_feature_matrix([name])

    def get_feature_matrix(self, group_names: Sequence[str]) -> Floats:
        """Return the groups' features, stacked in shape (feature_count, len(self)). Read-only."""
        column_counts = [len(self.schema.get_columns(name)) for name in group_names]
        matrix, end = np.empty((sum(column_counts), len(self.items)), np.float32), 0
        matrix.fill(np.nan)
        for name, column_count in zip(group_names, column_counts, strict=True):
            out, end = matrix[end : end + column_count], end + column_count
            if name in self._features_by_group:
                out[:] = self._features_by_group[name]
            elif group := FEATURE_GROUPS.get(name) or self.schema.feature_groups.get(name):
                result = group.compute_features(self.context, self.offers, out)
                if result is not None and result is not out:
                    raise ValueError(f"{type(group).__name__}.compute_features must write to `out`, and return None")
            else:
                _write_source_features(self.get_source_scores(name).get_scores(self.items), out)
            self._features_by_group.setdefault(name, out)
        return matrix

    def select_rows(self, rows: Records) -> "CandidateSet":
        """Return a subset. Source features are kept, and the others are recomputed on the subset."""
        subset = self.with_offers(self.offers[rows])
        subset._features_by_group = {
            name: matrix.take(rows, axis=1) for name, matrix in self._features_by_group.items() if name in self.sources
        }
        return subset

    def with_offers(self, offers: Records) -> "CandidateSet":
        """Return other items for the same request, which share the sources' scores."""
        other = CandidateSet(self.context, self.schema, offers)
        other._source_scores = self._source_scores
        return other


@kernel
def _write_source_features(scores: Floats, out: Floats) -> None:
    """Copy `scores` to `out`, and set the last column, `relative`, to the primary score divided by its maximum.

    A tree scores one item at a time, so it cannot derive that ratio.
    """
    max_score = np.float32(1e-30)
    for row in range(scores.shape[1]):
        max_score = scores[0, row] if scores[0, row] > max_score else max_score
        for column in range(len(scores)):
            out[column, row] = scores[column, row]
    for row in range(scores.shape[1]):
        out[-1, row] = -1 if scores[0, row] < -max_score else scores[0, row] / max_score


def merge_eligible_items(context: RequestContext, item_lists: Sequence[Ints]) -> Ints:
    """Return the deduplicated union of `item_lists`, in input order, without unknown, hidden and context items."""
    items = np.concatenate(item_lists) if item_lists else np.zeros(0, np.int32)
    return _filter_eligible_items(items, context.state.catalog.item_arrays.status, context.context_item)


@kernel
def _filter_eligible_items(items: Ints, item_status: Records, context_item: int) -> Ints:
    union = create_accumulator(len(items), 0)
    for item in items:
        if item != NONE and item != context_item and not item_status[item].is_hidden:
            get_or_insert(union, item)
    return union.keys[: union.size[0]]
