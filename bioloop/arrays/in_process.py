"""A driver for anything that turns pulses into spikes in this process, on either clock."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import itemgetter
from typing import Protocol

from bioloop.rig.clock import Clock, Interrupted, RealClock, VirtualClock
from bioloop.rig.driver import ArrayInfo, Driver
from bioloop.rig.signals import Command, Pulse, Reply, Spikes, Status

_time_us = itemgetter(0)


class Tissue(Protocol):
    """It is given pulses and nothing else: no game state and no reward."""

    @property
    def now_us(self) -> int: ...

    def advance(self, until_us: int, pulses: Sequence[Pulse]) -> Spikes:
        """The spikes in [now_us, until_us), given the pulses in that span."""

    def rest(self, duration_us: int) -> None: ...


class InProcessDriver(Driver):
    def __init__(self, info: ArrayInfo, tissue: Tissue) -> None:
        self.info = info
        self.tissue = tissue
        self._clock: Clock = (VirtualClock if info.virtual_time else RealClock)(tissue.now_us)
        self._queued: list[Pulse] = []
        self._command = Command(0, 0, 0, 0)

    def now_us(self) -> int:
        return self._clock.now_us()

    def send(self, command: Command) -> None:
        self._command = command
        self._queued += command.pulses

    def receive(self, interrupted: Interrupted) -> Reply | None:
        if not self._clock.wait_until(self._command.read_until_us, interrupted):
            return None
        return self._advance(self._command.read_until_us)

    def stop(self) -> Reply:
        reply = self._advance(self._clock.now_us())
        self._queued.clear()
        return reply

    def rest(self, duration_us: int) -> None:
        if not self.info.virtual_time:
            return super().rest(duration_us)
        self.stop()
        self.tissue.rest(duration_us)
        self._clock.wait_until(self.tissue.now_us)
        return None

    def close(self) -> None:
        self._queued.clear()

    def _advance(self, until_us: int) -> Reply:
        start_us = self.tissue.now_us
        until_us = max(until_us, start_us)
        due = bisect_left(self._queued, until_us, key=_time_us)
        delivered = self._queued[:due]
        del self._queued[:due]
        spikes = self.tissue.advance(until_us, delivered)
        return Reply(self._command.sequence, Status.OK, start_us, until_us, spikes, delivered)
