"""Tells working electrodes from dead and noisy ones."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from bioloop.analysis.measures import ACTIVE_ABOVE_HZ
from bioloop.calibration.trials import Flags, Trials
from bioloop.rig.geometry import Geometry

Condition = Literal["active", "quiet", "dead", "noisy", "ringing", "reserved"]
FAULTY: tuple[Condition, ...] = ("dead", "noisy", "ringing")

# Coupling is 1 for an electrode that fires in proportion to all the others, and 0 for noise.
# A noisy one is under the first figure, and under the second by three standard errors.
NOISE_COUPLING, CELL_COUPLING = 0.3, 0.65
LEAST_NOISE_HZ = 0.25
# Firing this many times faster in network bursts shows a cell, however weak its coupling.
BURST_GAIN = 4
# No cell in a dish keeps this up.
IMPOSSIBLE_HZ = 100


def conditions(
    geometry: Geometry,
    stages: Sequence[Trials],
    blank_us: int,
    connected: bool,
    evoking: Collection[int] = (),
    answering: Collection[int] = (),
) -> list[Condition]:
    """By electrode. One that evokes spikes is not dead, and one that answers is not noisy.

    Unless the network is `connected`, its cells ignore each other just as noise would.
    """
    crossings = sum(np.bincount(stage.electrodes, minlength=geometry.count) for stage in stages)
    spikes = np.sum([stage.counts(stage.known, blank_us) for stage in stages], axis=0)
    slots = np.sum([stage.heard.sum(0) for stage in stages], axis=0)
    rates_hz = spikes / np.maximum(slots, 1) * 1e6 / (stages[0].slot_us - blank_us)
    aloof = connected & (rates_hz > LEAST_NOISE_HZ) & _ignore_the_network(stages, blank_us)
    silent = np.equal(crossings, 0) & any(stage.pulsed.any() for stage in stages)

    def condition(electrode: int) -> Condition:
        if electrode in geometry.reserved:
            return "reserved"
        if rates_hz[electrode] > IMPOSSIBLE_HZ or (aloof[electrode] and electrode not in answering):
            return "noisy"
        if silent[electrode] and electrode not in evoking:
            return "dead"
        return "active" if rates_hz[electrode] > ACTIVE_ABOVE_HZ else "quiet"

    return [condition(electrode) for electrode in range(geometry.count)]


def _ignore_the_network(stages: Sequence[Trials], blank_us: int) -> Flags:
    seen, if_coupled, variance, in_bursts, if_steady = np.zeros((5, stages[0].electrode_count))
    for stage in stages:
        fired, heard = stage.fired(blank_us), stage.heard
        slots = np.maximum(heard.sum(0), 1)
        others = (fired.sum(1, dtype=np.float32)[:, None] - fired) * heard
        usual = others.sum(0) / slots
        swings, chance = (others - usual) * heard, fired.sum(0) / slots
        seen += (swings * fired).sum(0)
        spread = chance * (swings**2).sum(0)
        variance += spread
        if_coupled += spread / np.maximum(usual, 1e-6)
        in_bursts += fired[stage.bursting].sum(0)
        if_steady += chance * heard[stage.bursting].sum(0)
    uncoupled = (seen < NOISE_COUPLING * if_coupled) & (
        seen + 3 * np.sqrt(variance) < CELL_COUPLING * if_coupled
    )
    return np.asarray(uncoupled & (in_bursts < BURST_GAIN * (if_steady + 1)))
