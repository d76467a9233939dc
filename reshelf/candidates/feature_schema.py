"""The names of the features that a pipeline can compute."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reshelf.candidates.base import CandidateSource
from reshelf.features.base import FeatureGroup
from reshelf.features.registry import FEATURE_GROUPS, FEATURE_LOCATIONS


class FeatureSchema(NamedTuple):
    """A pipeline's feature groups: the built-in ones, those that it configures, and one for each source.

    Attributes:
        sources: By name. A source's group holds its `columns`, and `relative`: the first one divided by its maximum.
        feature_groups: By name, those of the pipeline's `features` table.
    """

    sources: Mapping[str, CandidateSource] = {}
    feature_groups: Mapping[str, FeatureGroup] = {}

    @property
    def group_names(self) -> list[str]:
        return list({**FEATURE_GROUPS, **self.feature_groups, **self.sources})

    def get_columns(self, group_name: str) -> tuple[str, ...]:
        if group := FEATURE_GROUPS.get(group_name) or self.feature_groups.get(group_name):
            return group.columns
        return *self.sources[group_name].columns, "relative"

    def get_feature_names(self, group_names: Iterable[str]) -> list[str]:
        """Return the names of the rows of `CandidateSet.get_feature_matrix(group_names)`."""
        return [
            column if name in FEATURE_GROUPS else f"{name}.{column}"
            for name in group_names
            for column in self.get_columns(name)
        ]

    def get_factor(self, group_name: str) -> str:
        """Return the key of `Explanation.factors` that the group's contributions add to."""
        component = (
            FEATURE_GROUPS.get(group_name) or self.feature_groups.get(group_name) or self.sources.get(group_name)
        )
        return (component and component.factor) or group_name


def get_group_name(feature: str) -> str:
    return FEATURE_LOCATIONS[feature][0] if feature in FEATURE_LOCATIONS else feature.rpartition(".")[0]
