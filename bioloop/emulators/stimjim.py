"""A StimJim on a pseudo-terminal, with its IN pins wired to an Open Ephys acquisition board."""

import os
import random
import select
import tty
from contextlib import suppress

import numpy as np

from bioloop.emulators.bench import Bench, Cells
from bioloop.emulators.stimjim_firmware import Firmware, Stages
from bioloop.emulators.zmq_interface import ZmqInterface
from bioloop.rig.signals import Pulse, Purpose, biphasic

# Those of the unit in the vendor's README.
OFFSETS = 11, 8
# From a write to the firmware's having read it. An assumption.
USB_US = 100, 700
_LINES = 0, 1


class StimJimRig:
    def __init__(self, bench: Bench, token: str, electrodes: tuple[int, int]) -> None:
        self.bench, self._token, self._electrodes = bench, token, electrodes
        self.gui = ZmqInterface(bench, token)
        self.sync_lines: list[int | None] = list(_LINES)
        """The digital input that each IN pin is plugged into, counted from 0."""
        self.firmware = Firmware(OFFSETS, self._pulse, self._sync)
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self._unfinished = ""
        self._firmware_us = 0
        self._random = random.Random(0)

    def rig_tables(self) -> dict[str, dict[str, object]]:
        return {
            "electrodes": {"channels": self.gui.names},
            "open_ephys": {"port": self.gui.port},
            "stimjim": {
                "port": os.ttyname(self._slave),
                "electrodes": list(self._electrodes),
                "sync_lines": [line + 1 for line in _LINES],
                "current_offsets": list(self.firmware.offsets),
            },
        }

    def step(self) -> None:
        gui, firmware, now_us = self.gui, self.firmware, self.bench.now_us
        due_us = min(gui.due_us, firmware.due_us or gui.due_us)
        wait_s = 0 if gui.outbox else max(0, due_us - now_us()) / 1e6
        if select.select([self._master], [], [], wait_s)[0]:
            self.obey(os.read(self._master, 4096).decode("latin-1"))
        firmware.advance(now_us())
        if firmware.printed:
            with suppress(BlockingIOError):  # As a Teensy does when nobody reads.
                os.write(self._master, firmware.printed.encode())
            firmware.printed = ""
        if gui.due_us <= now_us():
            gui.process()
        gui.send_some()

    def obey(self, text: str) -> None:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        self._unfinished = self._unfinished[:1000]
        arrived_us = self.bench.now_us() + self._random.randint(*USB_US)
        self._firmware_us = max(self._firmware_us, arrived_us)
        for line in lines:
            if line == "?":  # The firmware ignores it.
                self.firmware.printed += f"{self._token}\r\n"
            self.firmware.obey(line, self._firmware_us)

    def close(self) -> None:
        self.gui.close()
        os.close(self._master)
        os.close(self._slave)

    def _pulse(self, time_us: int, output: int, stages: Stages) -> None:
        for first, second in zip(stages[::2], [*stages[1::2], (0.0, 0)], strict=False):
            if first[0] or second[0]:
                site = self._electrodes[output]
                self.bench.pulse(Pulse(time_us, site, *first, *second, Purpose.PROBE))
            time_us += first[1] + second[1]

    def _sync(self, time_us: int, output: int, high: bool) -> None:
        if (line := self.sync_lines[output]) is not None:
            self.gui.edge(time_us, line, high)


def best_electrodes(spare_copy: Cells, usable: tuple[int, ...]) -> tuple[int, int]:
    """Stands in for an operator who has tried the leads on every electrode in turn."""
    count, period_us, early_us, late_us = 100, 50_000, (6_500, 20_000), (31_500, 45_000)
    evoked = {}
    for site in usable:
        start_us = spare_copy.now_us
        pulses = [
            biphasic(start_us + n * period_us, site, 2, 120, Purpose.PROBE) for n in range(count)
        ]
        times_us, electrodes = spare_copy.advance(start_us + count * period_us, pulses)
        latencies_us = (times_us - start_us) % period_us
        early, late = (
            np.bincount(electrodes[(low < latencies_us) & (latencies_us < high)], minlength=64)
            for low, high in (early_us, late_us)
        )
        evoked[site] = np.sort(early - late)[-3:].sum()
    first, second = sorted(sorted(usable, key=evoked.__getitem__)[-2:])
    return first, second
