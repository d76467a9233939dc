from dataclasses import dataclass

from reshelf import FeatureGroup


@dataclass(kw_only=True)
class RatingFeatures(FeatureGroup):
    """The catalog's `rating`, smoothed towards 3 stars for items with few reviews."""

    columns = ("smoothed", "review_count")

    prior_count: float = 5.0

    def compute_features(self, context, offers, out):
        for row, item in enumerate(context.get_catalog_items(offers["item"])):
            if item and item.attributes.get("rating"):
                rating, count = float(item.attributes["rating"]), float(item.attributes.get("review_count") or 1)
                out[:, row] = (count * rating + self.prior_count * 3) / (count + self.prior_count), count
