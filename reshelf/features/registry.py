"""The feature group registry, and the location of each built-in feature."""

from reshelf.api.registry import Registry
from reshelf.features.base import FeatureGroup

_BUILTIN_CLASSES = {
    "reminders": "reminders:ReminderFeatures",
    "trends": "trends:TrendFeatures",
    "discounts": "discounts:DiscountFeatures",
    "intent": "intent:IntentFeatures",
    "list": "list_context:ListFeatures",
    "search": "query_match:QueryMatchFeatures",
    "visit": "session_context:SessionFeatures",
    "exposure": "exposure:ExposureFeatures",
    "likeness": "attribute_similarity:AttributeSimilarityFeatures",
    "trait_trends": "attribute_trends:AttributeTrendFeatures",
}
FEATURE_REGISTRY: Registry[FeatureGroup] = Registry(
    "feature group",
    FeatureGroup,
    "reshelf.features",
    {name: f"reshelf.features.{path}" for name, path in _BUILTIN_CLASSES.items()},
)

# The built-in groups, which every pipeline can read. Their features have no prefix.
FEATURE_GROUPS = {name: FEATURE_REGISTRY.create_component({}, name) for name in _BUILTIN_CLASSES}

# By feature name: its group's name, and its row in that group.
FEATURE_LOCATIONS = {
    column: (name, row) for name, group in FEATURE_GROUPS.items() for row, column in enumerate(group.columns)
}

# The 32 features of Table 10 in Ludewig's dissertation.
THESIS_FEATURES = (
    *(
        f"{subject}popularity_{horizon}"
        for subject in ("", "brand_", "color_", "category_")
        for horizon in ("day", "week", "month")
    ),
    "viewed_before",
    "views",
    *(f"{unit}_since_{which}_view" for unit in ("days", "sessions") for which in ("first", "last")),
    *(f"{attribute}_ratio_{span}" for attribute in ("brand", "color", "category", "price_level") for span in (1, 2, 3)),
    "discounted",
    "discount_level",
)
