"""What differs from one dish to the next. The ranges are fitted to real cultures of each age."""

from typing import NamedTuple

import numpy as np


class Traits(NamedTuple):
    excitation: float
    """The summed weight of an average cell's excitatory inputs."""
    inhibition: float
    strong_share: float
    """The share of excitatory cells with one synapse strong enough to fire its target."""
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
    priming_ms: float
    hub_strength: float
    restlessness: float
    coverage: float
    """The share of working electrodes with a cell close enough to hear. Above 1 means all."""
    cells_heard: float
    """By the median such electrode. A fraction is a cell whose spikes are often missed."""
    hearing_spread: float
    """The standard deviation of log10 of that number, over electrodes."""
    noisy_hz: float

    @property
    def strong_weight(self) -> float:
        """The weight whose fast and slow currents together take a resting cell past threshold."""
        return 1.4 / (2.4 + 0.6 * self.slow_excitation)


Range = tuple[float, float]

# One draw moves these together, from short sharp bursts to long ones carried by slow currents.
BURST_SHAPE = ("excitation", "slow_excitation", "release", "depletion", "recovery_ms")
MATURE: dict[str, Range] = {
    "excitation": (1.1, 0.35),
    "inhibition": (0.23, 0.28),
    "strong_share": (0.6, 0.6),
    "slow_excitation": (1.35, 7.2),
    "slow_inhibition": (2.5, 2.5),
    "adaptation": (0.003, 0.003),
    "release": (0.15, 0.19),
    "refill_ms": (75, 75),
    "depletion": (0.11, 0.018),
    "recovery_ms": (1700, 3200),
    "kick": (0.11, 0.17),
    "plateau_hz": (0.64, 1.75),
    "plateau": (0.32, 0.32),
    "priming_ms": (800, 800),
    "hub_strength": (75, 75),
    "restlessness": (0.85, 1.35),
    "coverage": (0.48, 1.15),
    "cells_heard": (0.55, 1.65),
    "hearing_spread": (0.44, 0.52),
    "noisy_hz": (1.2, 5.0),
}
YOUNG: dict[str, Range] = MATURE | {
    "excitation": (1.1, 0.37),
    "inhibition": (0.23, 0.27),
    "strong_share": (0.15, 0.15),
    "slow_excitation": (1.25, 7.0),
    "depletion": (0.13, 0.019),
    "recovery_ms": (1200, 2800),
    "kick": (0.135, 0.225),
    "plateau_hz": (0.052, 0.165),
    "priming_ms": (300, 300),
    "restlessness": (1.12, 1.12),
    "coverage": (0.11, 0.58),
    "cells_heard": (0.4, 1.1),
    "hearing_spread": (0.5, 0.68),
    "noisy_hz": (0.3, 1.0),
}


def draw_traits(ranges: dict[str, Range], random: np.random.Generator) -> Traits:
    """Each trait is uniform between its two ends on a logarithmic scale."""
    draws = {name: random.random() for name in Traits._fields}
    draws |= dict.fromkeys(BURST_SHAPE, random.random())
    return Traits(
        **{name: first * (last / first) ** draws[name] for name, (first, last) in ranges.items()}
    )
