"""What stands behind an emulator: the tissue, and the recording hardware's clock."""

import heapq
import time
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from bioloop.rig.signals import Pulse, Spikes

# A crystal runs a little fast or slow, and a driver must follow it.
CLOCK_RATE = 1 + 40e-6
_KEPT_PULSES = 10_000


class Cells(Protocol):
    @property
    def now_us(self) -> int: ...

    def advance(self, until_us: int, pulses: Sequence[Pulse]) -> Spikes: ...


class Bench:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.delivered: deque[Pulse] = deque(maxlen=_KEPT_PULSES)
        """The latest, as an oscilloscope would show them."""
        self.pulse_count = 0
        self.worst_net_charge_pc = 0.0
        self._ahead: list[Pulse] = []
        self._began_s, self._began_us = time.monotonic(), cells.now_us

    def now_us(self) -> int:
        return self._began_us + int((time.monotonic() - self._began_s) * 1e6 * CLOCK_RATE)

    def pulse(self, pulse: Pulse) -> None:
        heapq.heappush(self._ahead, pulse._replace(time_us=max(pulse.time_us, self.cells.now_us)))

    def cancel_from(self, time_us: int) -> None:
        self._ahead = sorted(pulse for pulse in self._ahead if pulse.time_us < time_us)

    def spikes_until(self, until_us: int) -> list[tuple[int, int]]:
        """Since the last call, each as its time and electrode."""
        until_us, due = max(until_us, self.cells.now_us), []
        while self._ahead and self._ahead[0].time_us < until_us:
            due.append(pulse := heapq.heappop(self._ahead))
            net_pc = pulse.first_ua * pulse.first_us + pulse.second_ua * pulse.second_us
            self.worst_net_charge_pc = max(self.worst_net_charge_pc, abs(net_pc))
        self.delivered += due
        self.pulse_count += len(due)
        times_us, electrodes = self.cells.advance(until_us, due)
        return list(zip(times_us.tolist(), electrodes.tolist(), strict=True))
