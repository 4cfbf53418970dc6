"""What differs from one dish to the next. The ranges are fitted to real cultures of each age."""

from typing import NamedTuple

import numpy as np


class Traits(NamedTuple):
    excitation: float
    """The summed weight of an average cell's excitatory inputs."""
    inhibition: float
    slow_excitation: float
    slow_inhibition: float
    adaptation: float
    release: float
    refill_ms: float
    depletion: float
    recovery_ms: float
    kick: float
    """The mean size of a spontaneous synaptic event."""
    plateau_hz: float
    plateau: float
    hub_strength: float
    restlessness: float
    coverage: float
    """The share of working electrodes with a cell close enough to hear."""
    cells_heard: float
    """By the median such electrode. A fraction is a cell whose spikes are often missed."""
    hearing_spread: float
    """The standard deviation of log10 of that number, over electrodes."""
    noisy_hz: float


Range = tuple[float, float]

MATURE: dict[str, Range] = {
    "excitation": (1.7, 1.7),
    "inhibition": (0.3, 0.3),
    "slow_excitation": (1.6, 1.6),
    "slow_inhibition": (1.0, 1.0),
    "adaptation": (0.01, 0.01),
    "release": (0.25, 0.25),
    "refill_ms": (100, 100),
    "depletion": (0.05, 0.05),
    "recovery_ms": (4000, 4000),
    "kick": (0.17, 0.17),
    "plateau_hz": (0.6, 0.6),
    "plateau": (0.25, 0.25),
    "hub_strength": (5, 5),
    "restlessness": (0.4, 0.4),
    "coverage": (0.55, 1.0),
    "cells_heard": (0.6, 1.2),
    "hearing_spread": (0.4, 0.5),
    "noisy_hz": (2.0, 5.0),
}
YOUNG: dict[str, Range] = MATURE | {}


def draw_traits(ranges: dict[str, Range], random: np.random.Generator) -> Traits:
    """Each trait is uniform on a logarithmic scale."""
    low, high = np.log([ranges[name] for name in Traits._fields]).T
    return Traits(*np.exp(random.uniform(low, high)).tolist())
