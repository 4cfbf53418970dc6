"""A StimJim as a stimulator. Every train is one pulse, and is read back before it is started.

The firmware checks no range, and takes a decimal point for the end of a train, so only small
whole numbers are ever written. It is never sent a command that sets an output directly, nor `D`,
whose answer overruns the firmware's own buffer.
"""

import re
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import serial

from bioloop.arrays.rigs.file import StimJimSettings
from bioloop.arrays.rigs.parts import PATIENCE_S, SHORTEST_INTERVAL_US, require_emulator
from bioloop.errors import Fault, InputError
from bioloop.protocol.messages import printable
from bioloop.rig.driver import Capabilities
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Pulse

UA_PER_DAC_STEP = 0.1017
# The offsets are measured again at every start.
OFFSET_MARGIN = 2
SHORTEST_STAGE_US = 20
SLOTS = 100
CURRENT, UNUSED = 1, 3
# The second pulse would be due after the train has ended, which is when the device reports.
PERIOD_US, LENGTH_US = SHORTEST_INTERVAL_US, SHORTEST_INTERVAL_US // 2
# The period, and USB in each direction.
UPDATE_COST_US = PERIOD_US + 2_000
MAX_UNREAD_CHARACTERS = 1 << 16
_REPORT = re.compile(
    r"PulseTrain\[(?P<slot>\d+)\]\r\n(?P<table>.*?)-{34}"
    r"|Train complete\. Delivered (?P<count>\d+) pulses"
    r"|(?P<trouble>Booting StimJim|Invalid PulseTrain|failure to initiate)",
    re.DOTALL,
)
_HEAD = re.compile(r"(?:mode\[ch\d\]|period|duration): +(\d+)")
_STAGE = re.compile(r"^ +\d+ +(\d+) usec +(-?\d+)uA +(-?\d+)uA", re.MULTILINE)


class Train(NamedTuple):
    modes: tuple[int, ...]
    stages: tuple[tuple[int, ...], ...] = ()
    """Each is its length in µs, then both outputs' currents in µA."""

    def command(self, slot: int) -> str:
        head = ",".join(map(str, (slot, *self.modes, PERIOD_US, LENGTH_US)))
        return f"S{head}" + "".join(f";{a:d},{b:d},{us:d}" for us, a, b in self.stages) + "\n"

    def is_in(self, table: str) -> bool:
        stages = tuple(tuple(map(int, row)) for row in _STAGE.findall(table))
        head = list(map(int, _HEAD.findall(table)))
        return (head, stages) == ([*self.modes, PERIOD_US, LENGTH_US], self.stages)


# With no stages the outputs are not touched, but the sync line still rises.
_MARKERS = Train((CURRENT, UNUSED)), Train((UNUSED, CURRENT))
# It ends by grounding both outputs, whatever they were left at.
_GROUNDING = Train((CURRENT, CURRENT), ((SHORTEST_STAGE_US, 0, 0),))


def weakest_balanced_ua(offsets: Sequence[int]) -> int:
    """The firmware adds its offset and then cuts off the fraction. Unless the two phases lie on
    either side of DAC code 0, both are cut in the same direction, and differ by a step."""
    return int((max(map(abs, offsets)) + OFFSET_MARGIN) * UA_PER_DAC_STEP) + 1


class StimJim:
    limits = Limits()

    def __init__(self, settings: StimJimSettings, emulator: str | None) -> None:
        self._electrodes = settings.electrodes
        weakest_ua = weakest_balanced_ua(settings.current_offsets)
        if weakest_ua > self.limits.amplitude_ua:
            raise InputError(
                f"with stimjim.current_offsets of {list(settings.current_offsets)}, no pulse under "
                f"{weakest_ua} µA is balanced, and the limit is {self.limits.amplitude_ua:g} µA"
            )
        self.capabilities = Capabilities(
            current_step_ua=1.0,
            phase_step_us=SHORTEST_STAGE_US,
            time_step_us=SHORTEST_STAGE_US,
            update_cost_us=UPDATE_COST_US,
            min_current_ua=float(weakest_ua),
            sites=tuple(sorted(settings.electrodes)),
        )
        self.markers = [
            (electrode, f"check that the StimJim's IN{output} is wired to digital input {line}")
            for output, (electrode, line) in enumerate(
                zip(settings.electrodes, settings.sync_lines, strict=True)
            )
        ]
        self._slots: dict[Train, int] = {}
        """Those read back, the least recently wanted first."""
        self._wanted: list[Train] = []
        self._unread: dict[int, Train] = {}
        self._running = False
        self._asked_s, self._text = 0.0, ""
        try:
            self._line = serial.Serial(
                settings.port, 115_200, timeout=0, write_timeout=PATIENCE_S, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise Fault(f"cannot open the StimJim at {settings.port}: {error}") from None
        try:
            self._take_over(emulator)
        except BaseException:
            self._line.close()
            raise

    def descriptors(self) -> list[int]:
        return [self._line.fileno()]

    def listen(self) -> None:
        checked_s = time.monotonic()
        self._read()
        read_until = 0
        for report in _REPORT.finditer(self._text):
            self._heed(report)
            read_until = report.end()
        self._text = self._text[read_until:]
        if self._busy and checked_s - self._asked_s > PATIENCE_S:
            raise Fault(f"the StimJim has not answered for {PATIENCE_S:g} s")
        self._define()

    def prepare(self, pulses: Sequence[Pulse]) -> str:
        trains = []
        for _, group in groupby(pulses, attrgetter("time_us")):
            together = list(group)
            if objection := self._objection(together):
                return objection
            trains.append(self._train(together))
        self._want(trains)
        return ""

    def fire(self, pulses: Sequence[Pulse]) -> bool:
        return self._start(self._train(pulses))

    def mark(self, kind: int) -> bool:
        return self._start(_MARKERS[kind])

    def arm(self, shapes: Sequence[Pulse]) -> None:
        raise InputError("a StimJim needs no arming")

    def silence(self) -> None:
        self._write("T-1\nU-1\n")

    def close(self) -> None:
        with suppress(OSError):  # Its last train has ended by itself.
            self.silence()
        self._line.close()

    @property
    def _busy(self) -> bool:
        return self._running or bool(self._unread)

    def _take_over(self, emulator: str | None) -> None:
        self._line.reset_input_buffer()
        # The digits spoil a start command that a dead program left without its newline. Then
        # both timers stop, and the IN pins go back from starting trains to marking them.
        self._write("999\n" + "?\n" * bool(emulator) + "R0,0,1\nR1,0,1\nT-1\nU-1\n")
        deadline_s = time.monotonic() + PATIENCE_S
        # The answer to an earlier program's parting stop may still be on its way.
        while "Forcing U train to stop" not in self._text.partition("Programming IN1")[2]:
            if not select.select([self._line], [], [], max(0, deadline_s - time.monotonic()))[0]:
                raise Fault(f"what is on {self._line.port} does not answer as a StimJim does")
            self._read()
        if emulator:
            require_emulator("the StimJim", emulator, self._text)
        self._text = ""
        self._want([_GROUNDING, *_MARKERS])
        self._wait_for(lambda: self._start(_GROUNDING))
        self._wait_for(lambda: not self._busy)

    def _wait_for(self, done: Callable[[], bool]) -> None:
        while not done():
            select.select([self._line], [], [], 0.05)
            self.listen()

    def _objection(self, together: Sequence[Pulse]) -> str:
        for _, electrode, first_ua, first_us, second_ua, second_us, _ in together:
            if electrode not in self._electrodes:
                return f"the StimJim is wired to {list(self._electrodes)}, and not to {electrode}"
            if (first_ua, first_us) != (-second_ua, second_us):
                return "the StimJim's steps are too coarse to balance unequal phases"
            if second_ua < self.capabilities.min_current_ua:
                return f"this StimJim does not balance a pulse of {second_ua:g} µA"
            if first_us != together[0].first_us:
                return "pulses that the StimJim gives together need the same width"
        return ""

    def _train(self, together: Sequence[Pulse]) -> Train:
        given_ua = {pulse.electrode: round(pulse.second_ua) for pulse in together}
        currents_ua = [given_ua.get(electrode, 0) for electrode in self._electrodes]
        modes = tuple(CURRENT if current_ua else UNUSED for current_ua in currents_ua)
        width_us = int(together[0].first_us)
        return Train(
            modes, tuple((width_us, *(sign * ua for ua in currents_ua)) for sign in (-1, 1))
        )

    def _want(self, trains: Sequence[Train]) -> None:
        for train in trains:
            if train in self._slots:
                self._slots[train] = self._slots.pop(train)
            elif train not in (*self._wanted, *self._unread.values()):
                self._wanted.append(train)
        self._define()

    def _define(self) -> None:
        """Only between trains: `S` edits a running one, whose report would also break the table."""
        if self._wanted and not self._busy:
            trains, self._wanted = self._wanted[: SLOTS // 10], self._wanted[SLOTS // 10 :]
            while len(self._slots) + len(trains) > SLOTS:
                del self._slots[next(iter(self._slots))]
            free = sorted(set(range(SLOTS)) - set(self._slots.values()))
            self._unread = dict(zip(free, trains, strict=False))
            self._write("".join(train.command(slot) for slot, train in self._unread.items()))

    def _start(self, train: Train) -> bool:
        """Not before the last has been reported, so commands can never pile up on the way."""
        if self._busy or train not in self._slots:
            return False
        self._running = True
        self._write(f"T{self._slots[train]}\n")
        return True

    def _heed(self, report: re.Match[str]) -> None:
        if report["trouble"]:
            raise Fault(f"the StimJim said: {report['trouble']}")
        if report["count"]:
            if not self._running or report["count"] != "1":
                asked = int(self._running)
                raise Fault(f"the StimJim gave {report['count']} pulses, and was asked for {asked}")
            self._running = False
            return
        train = self._unread.pop(int(report["slot"]), None)
        if not (train and train.is_in(report["table"])):
            table = printable(" ".join(report["table"].split()))
            raise Fault(f"the StimJim stored another train than it was sent: {table}")
        self._slots[train] = int(report["slot"])

    def _read(self) -> None:
        self._text += self._line.read(4096).decode("latin-1")
        if len(self._text) > MAX_UNREAD_CHARACTERS:
            raise Fault(f"what is on {self._line.port} does not answer as a StimJim does")

    def _write(self, text: str) -> None:
        self._asked_s = time.monotonic()
        self._line.write(text.encode())
