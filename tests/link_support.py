"""A tissue whose every spike can be predicted, and agents to put it behind."""

import numpy as np

from bioloop.arrays.in_process import InProcessDriver
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import standard_grid
from bioloop.rig.signals import Spikes

BEAT_US, BEAT_ELECTRODE = 1_000, 9
ECHO_US, ECHO_ELECTRODE = 4_000, 20


class Metronome:
    """One electrode fires every millisecond, and another 4 ms after each pulse."""

    def __init__(self):
        self.now_us = 0
        self.pulses = []
        self._echoes_us = []

    def advance(self, until_us, pulses):
        self.pulses += pulses
        self._echoes_us += [pulse.time_us + ECHO_US for pulse in pulses]
        beats = range(self.now_us + -self.now_us % BEAT_US, until_us, BEAT_US)
        spikes = [(time_us, BEAT_ELECTRODE) for time_us in beats]
        spikes += [(time_us, ECHO_ELECTRODE) for time_us in self._echoes_us if time_us < until_us]
        self._echoes_us = [time_us for time_us in self._echoes_us if time_us >= until_us]
        self.now_us = until_us
        table = np.array(sorted(spikes), np.int64).reshape(-1, 2)
        return Spikes(table[:, 0].copy(), table[:, 1].astype(np.int32))

    def rest(self, duration_us):
        self.now_us += duration_us


def metronome_driver(fast=True, tissue=None, simulated=True, **info):
    described = ArrayInfo("metronome", standard_grid(), simulated, fast, **info)
    return InProcessDriver(described, tissue or Metronome())
