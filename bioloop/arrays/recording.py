"""A real recording in the culture's place. It ignores pulses, so it is a negative control."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bioloop.arrays.in_process import InProcessDriver
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import MAX_ELECTRODES, Geometry, standard_grid
from bioloop.rig.signals import Pulse, Spikes

# Made-up electrodes take the pulses, so that every recorded one can be read.
SPARE_ELECTRODES = 12
_PITCH_UM = 200.0


class RecordedTissue:
    def __init__(self, spikes: Spikes, duration_us: int) -> None:
        self.spikes, self.duration_us = spikes, duration_us
        self.now_us = 0

    def advance(self, until_us: int, pulses: Sequence[Pulse]) -> Spikes:
        first, last = self.spikes.times_us.searchsorted((self.now_us, until_us))
        self.now_us = until_us
        return Spikes(self.spikes.times_us[first:last], self.spikes.electrodes[first:last])

    def rest(self, duration_us: int) -> None:
        """The rest of the recording comes after the rest."""
        self.spikes = self.spikes._replace(times_us=self.spikes.times_us + duration_us)
        self.now_us += duration_us


def recording_driver(
    name: str,
    tissue: RecordedTissue,
    electrode_count: int,
    positions_um: NDArray[np.float64] | None,
    fast: bool,
) -> InProcessDriver:
    """Electrodes keep the recording's order. Those without positions stand in a row."""
    if positions_um is None or not np.isfinite(positions_um).all():
        positions_um = np.array([(_PITCH_UM * index, 0) for index in range(electrode_count)])
    below_um = float(positions_um[:, 1].max()) + _PITCH_UM
    spare = range(min(SPARE_ELECTRODES, max(0, MAX_ELECTRODES - electrode_count)))
    places = [(x, y) for x, y in positions_um.tolist()] + [(_PITCH_UM * n, below_um) for n in spare]
    usual = standard_grid()
    geometry = Geometry("recording", tuple(places), (), usual.area_um2, usual.material)
    return InProcessDriver(ArrayInfo(name, geometry, simulated=True, virtual_time=fast), tissue)
