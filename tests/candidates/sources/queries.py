from tests.candidates.helpers import generate_random_sessions


def generate_query_sessions(seed):
    """Return sessions to score: random ones that include unknown items, and one long enough to be truncated."""
    return [*generate_random_sessions(seed + 100, count=15, items=45), [f"i{index}" for index in range(30)]]
