"""Watches the culture for runaway firing and for silence, against its own baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bioloop.rig.signals import Spikes
from bioloop.rig.stop import Stop

SECOND_US = 1_000_000
# Runaway: the mean electrode fires above FACTOR x baseline + MARGIN in each of these seconds.
# The margin leaves room for evoked spikes, and the length for a long network burst.
RUNAWAY_FACTOR, RUNAWAY_MARGIN_HZ, RUNAWAY_S = 10, 25, 5
# Silence: this share of the steady electrodes, those that fired in at least a quarter of the
# baseline's seconds, stays quiet this long. A share, because noisy electrodes outlive the cells.
STEADY_SHARE, MIN_STEADY, SILENT_SHARE, SILENT_S = 0.25, 3, 0.75, 30


def runaway_hz(baseline_hz: float) -> float:
    return RUNAWAY_FACTOR * baseline_hz + RUNAWAY_MARGIN_HZ


@dataclass(frozen=True)
class Baseline:
    """Activity without stimulation, for every electrode."""

    rates_hz: tuple[float, ...]
    active_shares: tuple[float, ...]
    """The share of seconds in which the electrode fired."""

    @classmethod
    def of(cls, spikes: Spikes, start_us: int, end_us: int, electrode_count: int) -> "Baseline":
        seconds = max(1, (end_us - start_us) // SECOND_US)
        second = (spikes.times_us - start_us) // SECOND_US
        inside = (second >= 0) & (second < seconds)
        counts = np.zeros((seconds, electrode_count))
        np.add.at(counts, (second[inside], spikes.electrodes[inside]), 1)
        return cls(tuple(counts.mean(0).tolist()), tuple((counts > 0).mean(0).tolist()))


class HealthMonitor:
    """Give it counts taken outside the blanking, so that artifacts pass for neither."""

    def __init__(self, baseline: Baseline, electrodes: Sequence[int]) -> None:
        self._baseline_hz = float(np.take(baseline.rates_hz, electrodes).mean())
        self._runaway_hz = runaway_hz(self._baseline_hz)
        self._steady = np.take(baseline.active_shares, electrodes) >= STEADY_SHARE
        self._counts = np.zeros(len(electrodes), np.int64)
        self._quiet_s = np.zeros(len(electrodes))
        self._elapsed_us = 0
        self._runaway_s = 0.0

    def add(self, counts: NDArray[np.int64], duration_us: int) -> None:
        """Raises `Stop` if stimulation must end."""
        self._counts += counts
        self._elapsed_us += duration_us
        if self._elapsed_us >= SECOND_US:
            self._judge(self._elapsed_us / SECOND_US)
            self._counts[:] = self._elapsed_us = 0

    def _judge(self, elapsed_s: float) -> None:
        rate_hz = self._counts.mean() / elapsed_s
        self._runaway_s = self._runaway_s + elapsed_s if rate_hz > self._runaway_hz else 0
        if self._runaway_s >= RUNAWAY_S:
            raise Stop(
                "runaway",
                f"the culture has fired at {rate_hz:.0f} Hz per electrode for {RUNAWAY_S} s, "
                f"against a baseline of {self._baseline_hz:.1f} Hz",
            )
        self._quiet_s = np.where(self._counts > 0, 0, self._quiet_s + elapsed_s)
        silent = self._quiet_s[self._steady] >= SILENT_S
        if len(silent) >= MIN_STEADY and silent.mean() >= SILENT_SHARE:
            raise Stop(
                "silence",
                f"{silent.sum()} of the {len(silent)} electrodes that fired steadily at baseline "
                f"have been silent for {SILENT_S} s",
            )
