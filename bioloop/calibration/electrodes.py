"""Tells working electrodes from dead and noisy ones."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from bioloop.analysis.measures import ACTIVE_ABOVE_HZ
from bioloop.calibration.trials import Trials
from bioloop.rig.geometry import Geometry

Condition = Literal["active", "quiet", "dead", "noisy", "ringing", "reserved"]
FAULTY: tuple[Condition, ...] = ("dead", "noisy", "ringing")

# A cell fires several times faster in a network burst than outside one. Noise takes no notice.
LEAST_BURST_GAIN, LEAST_NOISE_HZ = 2.5, 0.5
# Without this many spikes expected during bursts, the two cannot be told apart.
ENOUGH_EXPECTED = 1.5
# No cell in a dish keeps this up between bursts.
IMPOSSIBLE_HZ = 100


def conditions(
    geometry: Geometry,
    stages: Sequence[Trials],
    blank_us: int,
    evoking: Collection[int] = (),
    answering: Collection[int] = (),
) -> list[Condition]:
    """By electrode. One that evokes spikes is not dead, and one that answers is not noisy."""
    crossings = np.zeros(geometry.count)
    spikes, heard_s = np.zeros((2, 2, geometry.count))
    for stage in stages:
        crossings += np.bincount(stage.electrodes, minlength=geometry.count)
        counted_s = (stage.slot_us - blank_us) / 1e6
        for index, part in enumerate((stage.calm, stage.bursting)):
            spikes[index] += stage.counts(part, blank_us)
            heard_s[index] += stage.heard[part].sum(0) * counted_s
    calm_hz = spikes[0] / np.maximum(heard_s[0], 1)
    expected = calm_hz * heard_s[1]
    aloof = (expected >= ENOUGH_EXPECTED) & (spikes[1] < LEAST_BURST_GAIN * expected + 1)
    active = spikes.sum(0) > ACTIVE_ABOVE_HZ * heard_s.sum(0)
    probed = any(stage.pulsed.any() for stage in stages)

    def condition(electrode: int) -> Condition:
        if electrode in geometry.reserved:
            return "reserved"
        if calm_hz[electrode] > IMPOSSIBLE_HZ:
            return "noisy"
        if aloof[electrode] and calm_hz[electrode] > LEAST_NOISE_HZ and electrode not in answering:
            return "noisy"
        if probed and not crossings[electrode] and electrode not in evoking:
            return "dead"
        return "active" if active[electrode] else "quiet"

    return [condition(electrode) for electrode in range(geometry.count)]
