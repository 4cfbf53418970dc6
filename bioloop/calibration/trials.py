"""What was sent and heard, slot by slot. Every measurement of a response starts from this table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.measures import ACTIVE_ABOVE_HZ
from bioloop.rig.signals import Pulse, Spikes

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# An electrode's amplifier needs about this long to recover from its own pulse.
BLIND_US = 110_000
# A burst brings in this share of the active electrodes beyond the usual number, and at least 3.
BURST_SHARE, BURST_ELECTRODES = 0.2, 3
BURST_EDGE_US = 50_000


@dataclass(frozen=True)
class Trials:
    """Rows are slots and columns are electrodes. The last three fields have one entry a spike."""

    slot_us: int
    amplitudes_ua: NDArray[np.float32]
    """Of the pulses delivered, or 0."""
    known: Flags
    """False for a slot whose spikes or pulses the array did not report."""
    slots: Integers
    latencies_us: Integers
    electrodes: Integers

    @classmethod
    def of(
        cls,
        slots_us: range,
        electrode_count: int,
        spikes: Spikes,
        pulses: Sequence[Pulse],
        unknown_us: Sequence[tuple[int, int]],
        timing_us: int = 0,
    ) -> Self:
        """A pulse more than `timing_us` into a slot spoils it and the next, unless that is 0."""
        start_us, slot_us, count = slots_us.start, slots_us.step, len(slots_us)
        amplitudes_ua = np.zeros((count, electrode_count), np.float32)
        for pulse in pulses:
            if 0 <= (slot := round((pulse.time_us - start_us) / slot_us)) < count:
                amplitudes_ua[slot, pulse.electrode] = -pulse.first_ua
        known, starts_us = np.ones(count, np.bool_), np.array(slots_us)
        for from_us, until_us in unknown_us:
            known &= (starts_us + slot_us <= from_us) | (starts_us >= until_us + BLIND_US)
        for pulse in pulses if timing_us else ():
            slot, late_us = divmod(pulse.time_us - start_us, slot_us)
            if late_us > timing_us:
                known[max(0, slot) : max(0, slot + 2)] = False
        slots, latencies_us = np.divmod(spikes.times_us - start_us, slot_us)
        kept = (slots >= 0) & (slots < count)
        kept[kept] = known[slots[kept]]
        electrodes = spikes.electrodes[kept].astype(np.int64)
        return cls(slot_us, amplitudes_ua, known, slots[kept], latencies_us[kept], electrodes)

    @property
    def electrode_count(self) -> int:
        return int(self.amplitudes_ua.shape[1])

    @cached_property
    def pulsed(self) -> Flags:
        return self.amplitudes_ua > 0

    @cached_property
    def heard(self) -> Flags:
        """Where an electrode could report a spike."""
        blind = self.pulsed.copy()
        for lag in range(1, -(-BLIND_US // self.slot_us)):
            blind[lag:] |= self.pulsed[:-lag]
        return ~blind & self.known[:, None]

    def fired(self, from_us: int, until_us: int | None = None) -> Flags:
        """Whether each electrode that could be heard fired in that part of each slot."""
        inside = (self.latencies_us >= from_us) & (self.latencies_us < (until_us or self.slot_us))
        fired = np.zeros_like(self.pulsed)
        fired[self.slots[inside], self.electrodes[inside]] = True
        return fired & self.heard

    @cached_property
    def bursting(self) -> Flags:
        """Judged on each slot's second half, which artifacts and most direct responses miss."""
        late = self.fired(self.slot_us // 2)
        late_s = self.known.sum() * self.slot_us / 2e6
        active = np.count_nonzero(late.sum(0) > ACTIVE_ABOVE_HZ * late_s)
        firing = (late | np.roll(late, -1, axis=0)).sum(1)
        usual = np.median(firing[self.known])
        return np.asarray(
            firing >= usual + max(BURST_ELECTRODES, BURST_SHARE * active, 4 * usual**0.5)
        )

    @cached_property
    def calm(self) -> Flags:
        """Slots clear of network bursts, in which a pulse's own effect can be seen."""
        edge = -(-BURST_EDGE_US // self.slot_us)
        near = np.convolve(self.bursting, np.ones(2 * edge + 1))[edge:-edge]
        return np.asarray((near == 0) & self.known)

    def latency_counts(self, slots: Flags, bin_us: int) -> Integers:
        """Spikes in the given slots, by electrode and latency."""
        bins = -(-self.slot_us // bin_us)
        kept = np.flatnonzero(slots[self.slots])
        kept = kept[self.heard[self.slots[kept], self.electrodes[kept]]]
        keys = self.electrodes[kept] * bins + self.latencies_us[kept] // bin_us
        return np.bincount(keys, minlength=self.electrode_count * bins).reshape(-1, bins)

    def counts(self, slots: Flags, blank_us: int) -> Integers:
        """Spikes in the given slots and after the blanking, by electrode."""
        return np.asarray(self.latency_counts(slots, blank_us)[:, 1:].sum(1))

    def without_gaps(self) -> tuple[Spikes, int]:
        """The spikes with unknown slots cut out, so they never pass for silence; and the length."""
        times_us = (np.cumsum(self.known) - 1)[self.slots] * self.slot_us + self.latencies_us
        spikes = Spikes(times_us, self.electrodes.astype(np.int32))
        return spikes, int(self.known.sum()) * self.slot_us
