"""Component parameters: the base class, constraint types for its fields, and the space that `tune` searches."""

import math
import sys
from abc import ABC
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from msgspec import Meta, inspect

Count = Annotated[int, Meta(ge=1, le=100_000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
# A model's JSON manifest cannot store infinity.
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Seed = Annotated[int, Meta(ge=0)]

# A number is searched from its current value divided by this factor to its value multiplied by it.
SEARCH_RANGE_FACTOR = 4
# A higher limit is only slower, never worse, and a better seed is luck.
UNTUNED_FIELDS = ("seed", "max_cases", "max_positives")


@dataclass(kw_only=True)
class Component(ABC):  # noqa: B024 - the subclasses declare the abstract methods
    """A source, reranker or feature group. Its dataclass fields are its parameters in `reshelf.toml`.

    Attributes:
        is_plugin: Whether the class is defined outside Reshelf. Only a plug-in's scores are validated on each request.
    """

    is_plugin: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.is_plugin = not cls.__module__.startswith("reshelf.")

    def suggest_parameters(self, space: "SearchSpace") -> dict[str, Any]:
        """Return the parameters for one trial of `tune`. By default it varies each number, boolean and `Literal`."""
        return space.suggest_fields(self)


class SearchSpace(NamedTuple):
    """An Optuna trial, scoped to one component. `path` prefixes the names of its parameters."""

    trial: Any
    path: str
    fixed_fields: tuple[str, ...] = ()

    def get_subspace(self, name: object, fixed_fields: tuple[str, ...] = ()) -> "SearchSpace":
        return SearchSpace(self.trial, f"{self.path}.{name}", fixed_fields)

    def suggest_fields(self, component: Component) -> dict[str, Any]:
        """Return a value for each scalar field, within the bounds of its type."""
        type_info: Any = inspect.type_info(type(component))
        values = {
            field.name: self._suggest_value(field.name, field.type, getattr(component, field.name))
            for field in type_info.fields
            if field.name not in UNTUNED_FIELDS + self.fixed_fields
        }
        return {name: value for name, value in values.items() if value is not None}

    def suggest_weight(self) -> float:
        return _round_value(self.trial.suggest_float(f"{self.path}.weight", 0, 1))

    def suggest_length(self, current_length: int) -> int:
        return self.trial.suggest_int(f"{self.path}.length", 1, SEARCH_RANGE_FACTOR * current_length)

    def _suggest_value(self, field_name: str, field_type: Any, current: Any) -> Any:
        name = f"{self.path}.{field_name}"
        field_type = field_type.type if isinstance(field_type, inspect.Metadata) else field_type
        if isinstance(field_type, inspect.BoolType | inspect.LiteralType):
            return self.trial.suggest_categorical(name, getattr(field_type, "values", (False, True)))
        if not isinstance(field_type, inspect.IntType | inspect.FloatType) or current in (None, math.inf, -math.inf):
            return None
        minimum = -math.inf if field_type.ge is None else field_type.ge
        maximum = math.inf if field_type.le is None else field_type.le
        low, high = sorted((current / SEARCH_RANGE_FACTOR, current * SEARCH_RANGE_FACTOR or SEARCH_RANGE_FACTOR))
        low, high = (0, 1) if (minimum, maximum) == (0, 1) else (max(low, minimum), min(high, maximum))
        if isinstance(field_type, inspect.IntType):
            return self.trial.suggest_int(name, math.ceil(low), math.floor(high), log=low > 0)
        return min(max(_round_value(self.trial.suggest_float(name, low, high, log=low > 0)), low), high)


def _round_value(value: float) -> float:
    return float(f"{value:.3g}")
