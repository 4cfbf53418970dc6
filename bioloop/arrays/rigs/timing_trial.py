"""Aligns a rig's clocks with markers, which carry no current, and measures what is left over."""

import math
import select
from dataclasses import dataclass
from statistics import quantiles

from bioloop.arrays.rigs.alignment import GUARD_US, AlignedClock
from bioloop.arrays.rigs.feed import Feed
from bioloop.arrays.rigs.parts import PATIENCE_S, Stimulator
from bioloop.errors import Fault, InputError
from bioloop.rig.driver import Capabilities

SETTLE_US = 200_000
MARKERS, ATTEMPTS = 10, 3
# After the last mark arrived, so that a marker is not sent just as a block is being written.
SPACING_US = 2_100
_NAP_S = 0.002


@dataclass(frozen=True)
class Measured:
    """Lower quartiles, which show the rig and not how busy this computer happened to be."""

    timing_us: int
    """How long after its time a marker came, for the slowest kind."""
    worst_timing_us: int
    latency_us: int
    """The wait for the end of a window, when it ends just after a block."""

    def objection_to(self, declared: Capabilities) -> str:
        for key, what, found_us, allowed_us in (
            ("timing_ms", "starts its pulses", self.timing_us, declared.timing_us),
            ("latency_ms", "delivers its spikes", self.latency_us, declared.latency_us),
        ):
            if found_us > allowed_us:
                return (
                    f"the rig {what} {found_us / 1000:.1f} ms late, and {key} is "
                    f"{allowed_us / 1000:g}; close other programs, or set {key} = "
                    f"{math.ceil(1.2 * found_us / 1000)} in the rig file"
                )
        return ""


def _lower_quartile(times_us: list[int]) -> int:
    return round(quantiles(times_us, method="inclusive")[0])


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

    def run(self, declared: Capabilities) -> Measured:
        """A rig is not refused for one busy moment."""
        for _ in range(ATTEMPTS):
            measured = self._measure()
            if not (objection := measured.objection_to(declared)):
                return measured
        raise InputError(objection)

    def _measure(self) -> Measured:
        self._waits_us.clear()
        self.settle()
        clock, kinds = self._clock, len(self._stimulator.markers)
        self._feed.marks.clear()  # Silencing a stimulator may leave some.
        trips = [self._marker(turn % kinds) for turn in range(MARKERS)]
        delays_us = [mark_us - clock.stream_us(sent_us) for sent_us, mark_us in trips]
        for sent_us, mark_us in trips:
            clock.observe_mark(clock.stream_us(sent_us), mark_us)
        ahead_us = min(delays_us) - GUARD_US
        slowest_us = max(_lower_quartile(delays_us[kind::kinds]) for kind in range(kinds))
        return Measured(
            slowest_us - ahead_us,
            max(delays_us) - ahead_us,
            _lower_quartile(self._waits_us) + ahead_us,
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
