"""Sends each pulse at its time, and pairs it with its mark in the recording."""

import math
from collections import Counter, defaultdict, deque
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from bioloop.arrays.rigs.alignment import GUARD_US, AlignedClock
from bioloop.arrays.rigs.parts import Stimulator
from bioloop.arrays.rigs.spans import Spans
from bioloop.errors import Fault
from bioloop.rig.signals import Pulse

# A pulse whose mark has not come this far into the recording will have none.
GIVE_UP_US = 500_000
MAX_UNMARKED = 10
# A pulse off its time may put its artifact among the counted spikes for this long.
ARTIFACT_US = 10_000


class _Sent(NamedTuple):
    pulse: Pulse
    stream_us: int


class Dispatcher:
    """Only the pulse that is due is ever handed to the device, so a dead host sends no more."""

    def __init__(self, stimulator: Stimulator, clock: AlignedClock, timing_us: int) -> None:
        self._stimulator, self._clock, self._timing_us = stimulator, clock, timing_us
        self.queue: deque[Pulse] = deque()
        self._mistimed = Spans()
        self._waiting: defaultdict[int, list[_Sent]] = defaultdict(list)
        self._confirmed: list[Pulse] = []
        self._unconfirmed: list[Pulse] = []
        self._marked_us: dict[int, int] = {}
        self._unmarked: Counter[int] = Counter()
        """By electrode, the pulses given up on since its last mark."""

    @property
    def waiting(self) -> bool:
        return any(self._waiting.values())

    def fire_due(self, heard: bool) -> float:
        """Nothing is sent late, or unless the culture is being `heard`. Returns the µs to wait."""
        while self.queue:
            time_us = self.queue[0].time_us
            if (late_us := self._clock.now_us() - time_us) < 0:
                return -late_us
            pulses = list(next(groupby(self.queue, attrgetter("time_us")))[1])
            if (spare_us := self._timing_us - GUARD_US - late_us) < 0 or not heard:
                cause = (
                    f"it would have been {late_us / 1000:.1f} ms late"
                    if heard
                    else "the recording had stalled"
                )
                self._mistimed.add(time_us, time_us + 1, f"a pulse was not sent, as {cause}")
            elif not self._fire(pulses):
                return spare_us + 1
            for _ in pulses:
                self.queue.popleft()
        return math.inf

    def confirm(self, mark_us: int, electrode: int) -> None:
        waiting = self._waiting[electrode]
        # A sample that was taken before a pulse was sent cannot show that pulse.
        if not waiting or mark_us + GUARD_US < waiting[0].stream_us:
            if self._unmarked[electrode]:  # It is already in the record, as unconfirmed.
                self._unmarked[electrode] -= 1
                self._mistimed.add(mark_us, mark_us + ARTIFACT_US, "a pulse came very late")
                return
            raise Fault(f"electrode {electrode} gave a pulse that bioloop did not send")
        due = sum(sent.pulse.time_us <= mark_us + GUARD_US for sent in waiting)
        pulse, stream_us = waiting.pop(max(0, due - 1))
        if due <= 1:  # With older pulses unmarked, this one's mark is not certain enough.
            self._clock.observe_mark(stream_us, mark_us)
        self._confirmed.append(pulse._replace(time_us=mark_us))
        self._marked_us[electrode] = mark_us
        if not 0 <= (off_us := mark_us - pulse.time_us) <= self._timing_us:
            why = f"a pulse on electrode {electrode} was {off_us / 1000:.1f} ms off its time"
            self._mistimed.add(min(mark_us, pulse.time_us), mark_us + ARTIFACT_US, why)
        else:
            self._unmarked[electrode] = 0

    def expire(self, complete_us: int) -> None:
        self.give_up(complete_us - GIVE_UP_US)
        for electrode, count in self._unmarked.items():
            if count >= MAX_UNMARKED:
                raise Fault(
                    f"the last {count} pulses on electrode {electrode} did not show in the "
                    "recording; check the stimulator and its cables"
                )

    def give_up(self, before_us: float) -> None:
        for electrode, waiting in self._waiting.items():
            while waiting and waiting[0].pulse.time_us < before_us:
                self._unconfirmed.append(pulse := waiting.pop(0).pulse)
                self._unmarked[electrode] += self._marked_us.get(electrode, 0) < pulse.time_us

    def doubt_about(self, from_us: int, until_us: int) -> str:
        """Why the window's pulses were not as commanded, if they were not."""
        if self.queue and self.queue[0].time_us < until_us:
            return "a pulse was not sent, as the computer woke too late"
        for electrode, waiting in self._waiting.items():
            if any(from_us <= sent.pulse.time_us + self._timing_us < until_us for sent in waiting):
                return f"a pulse on electrode {electrode} did not show in the recording in time"
        return self._mistimed.reason_in(from_us, until_us)

    def take(self, until_us: float) -> tuple[list[Pulse], list[Pulse]]:
        """The confirmed before that time, and the unconfirmed."""
        confirmed = sorted(pulse for pulse in self._confirmed if pulse.time_us < until_us)
        self._confirmed = [pulse for pulse in self._confirmed if pulse.time_us >= until_us]
        unconfirmed, self._unconfirmed = self._unconfirmed, []
        return confirmed, unconfirmed

    def _fire(self, pulses: list[Pulse]) -> bool:
        # Booked first: a write that fails may still have reached the device.
        for pulse in pulses:
            self._waiting[pulse.electrode].append(_Sent(pulse, self._clock.stream_us()))
        if not (fired := self._stimulator.fire(pulses)):
            for pulse in pulses:
                self._waiting[pulse.electrode].pop()
        return fired
