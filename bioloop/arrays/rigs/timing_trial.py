"""Aligns a rig's clocks with markers, which carry no current, and measures what is left over."""

import math
import select
from dataclasses import dataclass
from statistics import median

from bioloop.arrays.rigs.alignment import GUARD_US, AlignedClock
from bioloop.arrays.rigs.feed import Feed
from bioloop.arrays.rigs.parts import PATIENCE_S, Stimulator
from bioloop.errors import Fault, InputError
from bioloop.rig.driver import Capabilities

SETTLE_US = 200_000
MARKERS = 10
# After the last mark arrived, so that a marker is not sent just as a block is being written.
SPACING_US = 2_100
_NAP_S = 0.002


@dataclass(frozen=True)
class Measured:
    timing_us: int
    """How long after its time a marker came: the median for the slowest kind."""
    worst_timing_us: int
    latency_us: int
    """The median wait for the end of a window, when it ends just after a block."""

    def require_within(self, declared: Capabilities) -> None:
        for key, what, found_us, allowed_us in (
            ("timing_ms", "starts its pulses", self.timing_us, declared.timing_us),
            ("latency_ms", "delivers its spikes", self.latency_us, declared.latency_us),
        ):
            if found_us > allowed_us:
                raise InputError(
                    f"the rig {what} {found_us / 1000:.1f} ms late, and {key} is "
                    f"{allowed_us / 1000:g}; close other programs, or set {key} = "
                    f"{math.ceil(1.2 * found_us / 1000)} in the rig file"
                )


class TimingTrial:
    def __init__(self, feed: Feed, stimulator: Stimulator, clock: AlignedClock) -> None:
        self._feed, self._stimulator, self._clock = feed, stimulator, clock
        self._waits_us: list[int] = []

    def settle(self) -> None:
        """Listen until the clock has seen a block that was not held up."""
        while not self._feed.flowing:
            self._step()
        settled_us = self._feed.until_us + SETTLE_US
        while self._feed.until_us < settled_us:
            self._step()

    def run(self) -> Measured:
        self.settle()
        clock, kinds = self._clock, len(self._stimulator.markers)
        self._feed.marks.clear()  # Silencing a stimulator may leave some.
        trips = [self._marker(turn % kinds) for turn in range(MARKERS)]
        delays_us = [mark_us - clock.stream_us(sent_us) for sent_us, mark_us in trips]
        for sent_us, mark_us in trips:
            clock.observe_mark(clock.stream_us(sent_us), mark_us)
        ahead_us = min(delays_us) - GUARD_US
        slowest_us = max(median(delays_us[kind::kinds]) for kind in range(kinds))
        return Measured(
            round(slowest_us) - ahead_us,
            max(delays_us) - ahead_us,
            round(median(self._waits_us)) + ahead_us,
        )

    def _marker(self, kind: int) -> tuple[int, int]:
        """When it was sent, on the host's clock, and when it showed."""
        feed, host_us = self._feed, self._clock.host.now_us
        electrode, advice = self._stimulator.markers[kind]
        earliest_us = host_us() + SPACING_US
        while (sent_us := host_us()) < earliest_us or not self._stimulator.mark(kind):
            self._step()
        give_up_us = feed.complete_us + PATIENCE_S * 1e6
        while not feed.marks and feed.complete_us < give_up_us:
            self._step()
        if [marked for _, marked in feed.marks] != [electrode]:
            raise Fault(f"a marker did not show in the recording as it should: {advice}")
        return sent_us, feed.marks.pop()[0]

    def _step(self) -> None:
        feed, complete_us = self._feed, self._feed.complete_us
        self._stimulator.listen()
        if not feed.pump():
            select.select(feed.source.descriptors(), [], [], _NAP_S)
        elif complete_us and feed.complete_us > complete_us:
            self._waits_us.append(self._clock.stream_us() - complete_us)
