"""A seeded simulator of a fashion shop, with a known choice model."""

from reshelf.events.simulator.choice_model import Effects
from reshelf.events.simulator.simulation import ShownList, Simulation, simulate

__all__ = ["Effects", "ShownList", "Simulation", "simulate"]
