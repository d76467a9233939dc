from reshelf import Shop

SMALL_MODEL_CONFIG = """
[pipelines.default]
sources = { recent = {}, trending = {} }
reranker = { method = "lambdamart", max_cases = 600, trees = 50 }
"""


def create_small_model_shop(directory):
    """Open an empty shop whose default pipeline trains quickly."""
    (directory / "reshelf.toml").write_text(SMALL_MODEL_CONFIG)
    return Shop(directory)
