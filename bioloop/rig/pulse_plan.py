"""Turns a frequency and an amplitude per electrode into pulses on the slot grid."""

from collections.abc import Sequence

from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.slots import SlotGrid

# Firing half a cycle early centres the error, which keeps any count within one pulse.
_DUE = 0.5


class PulsePlanner:
    """Each electrode keeps its phase across windows, so 4 Hz stays 4 Hz on any tick.

    Time that is not planned (feedback, skipped ticks) adds no phase, so it is never caught up.
    """

    def __init__(self, grid: SlotGrid, electrodes: Sequence[int], phase_us: int) -> None:
        self._grid = grid
        self._electrodes = tuple(electrodes)
        self._phase_us = phase_us
        self._cycles = [0.0] * len(electrodes)

    def plan(
        self,
        start_us: int,
        end_us: int,
        frequencies_hz: Sequence[float],
        amplitudes_ua: Sequence[float],
        purpose: Purpose = Purpose.SENSORY,
    ) -> list[Pulse]:
        """Frequencies run from 0 to one pulse a slot. Pass Python floats, not numpy's."""
        pulses = []
        cycles, phase_us, credited_us = self._cycles, self._phase_us, start_us
        for slot_us in self._grid.slots_in(start_us, end_us):
            # A slot earns its own length up front, so a change of rate shows in this window.
            until_us = min(slot_us + self._grid.slot_us, end_us)
            elapsed_s, credited_us = (until_us - credited_us) / 1e6, until_us
            for index, electrode in enumerate(self._electrodes):
                cycles[index] += frequencies_hz[index] * elapsed_s
                if cycles[index] >= _DUE:
                    cycles[index] -= 1
                    pulses.append(
                        biphasic(slot_us, electrode, amplitudes_ua[index], phase_us, purpose)
                    )
        if credited_us < end_us:
            elapsed_s = (end_us - credited_us) / 1e6
            self._cycles = [c + f * elapsed_s for c, f in zip(cycles, frequencies_hz, strict=True)]
        return pulses
