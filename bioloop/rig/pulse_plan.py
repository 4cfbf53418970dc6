"""Turns a frequency and an amplitude per electrode into pulses on the slot grid."""

from collections.abc import Sequence

from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.slots import SlotGrid

# A pulse goes out as soon as any of it is owed. At most one more falls due before the next slot,
# so the count is always within one pulse of the rate's integral.
_DUE = 1e-6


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
        slots_us = self._grid.slots_in(start_us, end_us)
        # In a window of whole slots each earns its length up front, so a new rate shows at once.
        whole = slots_us.start == start_us and (end_us - start_us) % slots_us.step == 0
        for slot_us in slots_us:
            until_us = slot_us + whole * slots_us.step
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
