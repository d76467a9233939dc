"""Parsing of category paths, such as `shoes/winter` or `Shoes > Winter`."""


def split_category_path(category: str) -> list[str]:
    """Return the non-empty levels of the path, without surrounding whitespace."""
    return [level for level in map(str.strip, category.replace(">", "/").split("/")) if level]


def normalize_category_path(category: str) -> str:
    return "/".join(split_category_path(category))
