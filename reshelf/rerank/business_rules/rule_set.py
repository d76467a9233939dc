"""The business rules of one request, merged in this order: the shop's, the placement's, the arm's, the request's."""

from dataclasses import dataclass, field, replace

from reshelf.api.requests import Boost, Rules
from reshelf.rerank.business_rules.matching import Matcher, is_empty_match

# A later value of these overrides an earlier one. All other rules accumulate.
SCALAR_RULES = (
    "max_reminders",
    "max_per_brand",
    "max_per_category",
    "page",
    "one_variant",
    "skip_bought_days",
    "out_of_stock",
)


@dataclass
class RuleSet:
    only: list[list[Matcher]] = field(default_factory=list)  # an item must satisfy one matcher of each list
    exclude: list[Matcher] = field(default_factory=list)
    boost: list[Matcher] = field(default_factory=list)
    bury: list[Matcher] = field(default_factory=list)
    pins: dict[str, int] = field(default_factory=dict)  # positions by item id; the earlier entry wins a collision
    max_reminders: float | None = None
    max_per_brand: int | None = None
    max_per_category: int | None = None
    page: int | None = None
    one_variant: bool = False
    skip_bought_days: float = 0
    out_of_stock: str = "hide"

    def merge(self, rules: Rules | None) -> "RuleSet":
        """Return a rule set with `rules` added and taking precedence, or `self` for None."""
        if rules is None:
            return self
        pins = rules.pin or {}
        if isinstance(pins, list):
            pins = {item_id: position for position, item_id in enumerate(dict.fromkeys(pins), 1)}
        is_unfiltered = rules.only is None or is_empty_match(rules.only)
        return replace(
            self,
            only=self.only if is_unfiltered else [*self.only, Matcher.from_selection(rules.only)],
            exclude=self.exclude + Matcher.from_selection(rules.exclude),
            boost=self.boost + Matcher.from_selection(rules.boost, Boost),
            bury=self.bury + Matcher.from_selection(rules.bury),
            pins=pins | {item_id: position for item_id, position in self.pins.items() if item_id not in pins},
            **{name: value for name in SCALAR_RULES if (value := getattr(rules, name)) is not None},
        )

    def keep_filters(self) -> "RuleSet":
        """Return only the rules that also apply to the original order: `only` and `exclude`."""
        return RuleSet(self.only, self.exclude, out_of_stock="keep")


NO_RULES = RuleSet()
