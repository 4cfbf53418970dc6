"""What the array saw and did, kept until the host says that it has it."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from bioloop.protocol.messages import MAX_PULSES, MAX_SPIKES
from bioloop.rig.signals import NO_SPIKES, Pulse, Reply, Spikes, Status

_time_us = itemgetter(0)


class Backlog:
    def __init__(self, now_us: int) -> None:
        self.complete_from_us = now_us
        """Spikes before this time may be missing."""
        self.gap_reason = "the window began before the connection"
        self.acknowledged_us = now_us
        self.pulses: list[Pulse] = []
        self.unconfirmed: list[Pulse] = []
        self._spikes = NO_SPIKES
        self._expected: deque[tuple[int, int]] = deque()
        self._expected_count = 0
        self._offered: tuple[int, int, int, int, int] | None = None

    def expect(self, pulses: Sequence[Pulse]) -> None:
        """Keep room for pulses that the gate has admitted."""
        self._expected.append((pulses[-1].time_us, len(pulses)))
        self._expected_count += len(pulses)

    def room_for_pulses(self) -> int:
        """How many more may be admitted, if one report is to hold all that are delivered."""
        while self._expected and self._expected[0][0] < self.acknowledged_us:
            self._expected_count -= self._expected.popleft()[1]
        return MAX_PULSES - self._expected_count

    def add(self, reply: Reply, until_us: int) -> None:
        self.pulses += reply.pulses
        self.unconfirmed += reply.unconfirmed
        if reply.status is Status.LOST:
            self.mark_gap(until_us, reply.reason)
        if len(reply.spikes.times_us):
            self._spikes = self._joined(reply.spikes)

    def mark_gap(self, until_us: int, reason: str) -> None:
        if until_us > self.complete_from_us:
            self.complete_from_us, self.gap_reason = until_us, reason

    def offer(
        self, number: int, until_us: int, every_pulse: bool = False
    ) -> tuple[Spikes, list[Pulse], list[Pulse]]:
        """The events before `until_us`. Later ones wait for the window that they belong to."""
        times_us, electrodes = spikes = self._spikes
        count = len(times_us)
        if count and times_us[-1] >= until_us:
            count = int(times_us.searchsorted(until_us))
            spikes = Spikes(times_us[:count], electrodes[:count])
        due = len(self.pulses) if every_pulse else bisect_left(self.pulses, until_us, key=_time_us)
        self._offered = number, until_us, count, due, len(self.unconfirmed)
        return spikes, self.pulses[:due], self.unconfirmed[:]

    def acknowledge(self, number: int) -> None:
        """Forget the last offer if the host took it. Otherwise it is offered again."""
        offered, self._offered = self._offered, None
        if offered and offered[0] == number:
            _, self.acknowledged_us, spikes, pulses, unconfirmed = offered
            times_us, electrodes = self._spikes
            left = spikes < len(times_us)
            self._spikes = Spikes(times_us[spikes:], electrodes[spikes:]) if left else NO_SPIKES
            del self.pulses[:pulses], self.unconfirmed[:unconfirmed]

    def _joined(self, new: Spikes) -> Spikes:
        times_us, electrodes = new
        if held := len(self._spikes.times_us):
            times_us = np.concatenate((self._spikes.times_us, times_us))
            electrodes = np.concatenate((self._spikes.electrodes, electrodes))
            if times_us[held] < times_us[held - 1]:
                # Spikes that the driver got late. Those on offer keep their places.
                settled = self._offered[2] if self._offered else 0
                order = settled + times_us[settled:].argsort(kind="stable")
                times_us[settled:], electrodes[settled:] = times_us[order], electrodes[order]
        if (excess := len(times_us) - MAX_SPIKES) > 0:
            if self._offered:
                number, until_us, offered, *pulses = self._offered
                self._offered = number, until_us, max(0, offered - excess), pulses[0], pulses[1]
            self.mark_gap(int(times_us[excess - 1]) + 1, "more spikes than a report can hold")
            times_us, electrodes = times_us[excess:], electrodes[excess:]
        return Spikes(times_us, electrodes)
