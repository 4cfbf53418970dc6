"""A source's spikes on the array's clock, and what is known to be missing from them."""

from bisect import bisect_left

import numpy as np

from bioloop.arrays.rigs.alignment import AlignedClock
from bioloop.arrays.rigs.parts import NOTHING_YET, PATIENCE_S, Events, Source
from bioloop.arrays.rigs.spans import Spans
from bioloop.errors import Fault
from bioloop.rig.signals import NO_SPIKES, Spikes

MAX_SPIKES = 60_000
# Further ahead than the host's clock can explain, or behind than a detector can lag.
JUMP_US = 2_000_000
PAUSE_US = 100_000


class Feed:
    def __init__(self, source: Source, clock: AlignedClock) -> None:
        self.source, self._clock = source, clock
        self.until_us = self.complete_us = 0
        self.gaps = Spans()
        self.marks: Events = []
        """For whoever fired the pulses to take."""
        self.notice = ""
        self._spikes: Events = []
        self._taken_until_us = 0
        self.restart()

    @property
    def flowing(self) -> bool:
        return self._origin_us is not None

    def restart(self) -> None:
        """The source begins a new run. The array's clock goes on, across a gap."""
        self._origin_us: int | None = None
        self._heard_us = self._checked_us = self._clock.host.now_us()

    def pump(self) -> bool:
        """Take in one batch. False if nothing more is waiting."""
        clock, checked_us = self._clock, self._clock.host.now_us()
        if (batch := self.source.take()) is None or batch is NOTHING_YET:
            # After a pause of this process there may be a backlog, which is no silence.
            self._heard_us += max(0, checked_us - self._checked_us - PAUSE_US)
            self._checked_us = checked_us
            if checked_us - self._heard_us > PATIENCE_S * 1e6:
                raise Fault(f"no data for {PATIENCE_S:g} s: {self.source.if_silent}")
            return batch is NOTHING_YET
        loss = batch.loss
        if self._origin_us is None:
            self._origin_us, loss = clock.stream_us() - batch.until_us, "it was not yet recording"
        until_us = self._origin_us + batch.until_us
        if until_us > clock.stream_us() + JUMP_US:
            raise Fault("the recording's clock jumped ahead")
        clock.observe_data(until_us)
        self._heard_us = self._checked_us = checked_us
        if loss:
            self.gaps.add(self.complete_us, until_us, loss)
        self._keep(self._shifted(batch.spikes, until_us))
        self.marks += self._shifted(batch.marks, until_us)
        self.until_us, self.complete_us = until_us, self._origin_us + batch.complete_us
        self.notice = self.notice or batch.notice
        return True

    def take(self, until_us: int) -> Spikes:
        self._taken_until_us = until_us
        self._spikes.sort()
        count = bisect_left(self._spikes, (until_us,))
        taken, self._spikes = self._spikes[:count], self._spikes[count:]
        if not taken:
            return NO_SPIKES
        times_us, electrodes = zip(*taken, strict=True)
        return Spikes(np.array(times_us, np.int64), np.array(electrodes, np.int32))

    def _shifted(self, events: Events, until_us: int) -> Events:
        origin_us = self._origin_us or 0
        shifted = [(origin_us + time_us, electrode) for time_us, electrode in events]
        latest_us = max(until_us, self._clock.stream_us()) + JUMP_US
        if not all(self.complete_us - JUMP_US < time_us < latest_us for time_us, _ in shifted):
            raise Fault("an event's time is far from the recording's clock, as after a reset")
        return shifted

    def _keep(self, spikes: Events) -> None:
        if spikes and min(spikes)[0] < self._taken_until_us:
            why = "spikes arrived after their window had been counted"
            self.gaps.add(self._taken_until_us, self._taken_until_us + 1, why)
        self._spikes += spikes
        if len(self._spikes) > MAX_SPIKES:
            dropped, self._spikes = self._spikes[: MAX_SPIKES // 2], self._spikes[MAX_SPIKES // 2 :]
            self.gaps.add(min(dropped)[0], max(dropped)[0] + 1, "spikes were not read in time")
