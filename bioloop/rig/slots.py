"""The slot grid: when sensory pulses may go out, and which spikes are counted.

Every slot is blanked whether or not it held a pulse. Blanking only the pulses really sent would
make the counting time depend on the stimulus, and training finds that leak by itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bioloop.rig.signals import Spikes


def slot_us_for(max_frequency_hz: float, time_step_us: int) -> int:
    """Whole time steps, rounded up, so that one pulse a slot never passes the frequency."""
    return math.ceil(round(1e6 / max_frequency_hz / time_step_us, 6)) * time_step_us


@dataclass(frozen=True)
class SlotGrid:
    """Slots start at `origin_us + n * slot_us`. Counts run from `blank_us` into each."""

    origin_us: int
    slot_us: int
    blank_us: int
    count_until_us: int

    def slots_in(self, start_us: int, end_us: int) -> range:
        return range(start_us + (self.origin_us - start_us) % self.slot_us, end_us, self.slot_us)

    def counted(self, times_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        latency_us = (times_us - self.origin_us) % self.slot_us
        return (latency_us >= self.blank_us) & (latency_us < self.count_until_us)


class Binner:
    """Counts each readout electrode's spikes in a window, outside the blanking."""

    def __init__(self, grid: SlotGrid, readout: Sequence[int], electrode_count: int) -> None:
        self._grid = grid
        self._readout = np.array(readout, np.intp)
        self._electrode_count = electrode_count

    def count(self, spikes: Spikes, start_us: int, end_us: int) -> NDArray[np.int64]:
        times_us, electrodes = spikes
        if not len(times_us):
            return np.zeros(len(self._readout), np.int64)
        keep = self._grid.counted(times_us)
        if times_us[0] < start_us or times_us[-1] >= end_us:
            keep &= (times_us >= start_us) & (times_us < end_us)
        return np.bincount(electrodes[keep], minlength=self._electrode_count)[self._readout]
