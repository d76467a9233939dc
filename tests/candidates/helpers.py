import numpy as np


def generate_random_sessions(seed, count=150, items=40):
    """Skewed towards a few items, with repeated items and single-item sessions."""
    rng = np.random.default_rng(seed)
    return [[f"i{int(items * x**2)}" for x in rng.random(rng.geometric(0.25))] for _ in range(count)]
