"""The words of the simulated catalog and queries. The brands are fictional."""

from typing import NamedTuple


class Category(NamedTuple):
    path: str
    noun: str
    base_price: float
    styles: tuple[str, str, str, str]
    materials: tuple[str, str]


CATEGORIES = (
    Category("shoes/boots", "boots", 120, ("Chelsea", "ankle", "hiking", "lace-up"), ("leather", "suede")),
    Category("shoes/sneakers", "sneakers", 85, ("running", "low-top", "high-top", "retro"), ("canvas", "mesh")),
    Category("shoes/sandals", "sandals", 50, ("flat", "wedge", "strappy", "walking"), ("leather", "cork")),
    Category("clothing/tops/shirts", "shirt", 45, ("Oxford", "striped", "checked", "relaxed"), ("cotton", "linen")),
    Category("clothing/tops/sweaters", "sweater", 70, ("crew", "ribbed", "cable", "roll-neck"), ("wool", "cotton")),
    Category("clothing/bottoms/jeans", "jeans", 75, ("slim", "straight", "wide-leg", "tapered"), ("denim", "cord")),
    Category("clothing/bottoms/skirts", "skirt", 55, ("pleated", "midi", "pencil", "tiered"), ("satin", "denim")),
    Category("clothing/outerwear/jackets", "jacket", 130, ("bomber", "rain", "quilted", "field"), ("nylon", "twill")),
    Category("clothing/outerwear/coats", "coat", 190, ("trench", "duffle", "belted", "winter"), ("wool", "twill")),
    Category("clothing/dresses", "dress", 90, ("wrap", "maxi", "summer", "evening"), ("silk", "linen")),
    Category("accessories/bags", "bag", 95, ("tote", "shoulder", "crossbody", "weekend"), ("leather", "canvas")),
    Category("accessories/scarves", "scarf", 35, ("fringed", "printed", "long", "square"), ("wool", "silk")),
)

# In ascending order of price level.
BRANDS = ("Pimlow", "Tarnby", "Oxlade", "Fennick", "Juniva", "Marlune", "Kestrow", "Solvane", "Ardelle", "Verrino")
COLORS = ("black", "white", "navy", "grey", "brown", "beige", "green", "red")
MODEL_NAMES = (
    "Alba", "Bergen", "Cove", "Dune", "Elm", "Fjord", "Glen", "Harbor", "Isla", "Juno", "Kyoto", "Lima",
    "Mesa", "Nova", "Oslo", "Porto", "Quay", "Riva", "Siena", "Tide", "Umbra", "Vale", "Willow", "York",
)  # fmt: skip
TAGLINES = (
    "Made for every day.",
    "Light enough to travel with.",
    "Finished by hand.",
    "Easy to care for.",
    "Built to last for years.",
    "At home at work and at the weekend.",
)
# The final, empty prefix gives a query with neither a colour nor a brand.
QUERY_PREFIXES = (*COLORS, *(brand.lower() for brand in BRANDS), "")
QUERIES = tuple(f"{prefix} {category.noun}".strip() for category in CATEGORIES for prefix in QUERY_PREFIXES)
