"""Feedback as trains of pulses: after a hit, after a miss, and for the rules' bursts."""

import json
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.errors import Fault
from bioloop.feedback.rules import DEFAULT_STRENGTH, Rules
from bioloop.feedback.settings import (
    MAX_BURST_PULSES,
    MAX_BURST_S,
    MAX_EVENTS_PER_MINUTE,
    MEAN_BURST_HZ,
    Burst,
    FeedbackSettings,
)
from bioloop.games.match import Outcome
from bioloop.rig.driver import Capabilities
from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.wiring import Wiring


class _Train(NamedTuple):
    kind: str
    duration_us: int
    pulses: list[tuple[int, int, float]]
    """Each one's offset in µs, electrode and amplitude in µA, in time order."""
    pauses: bool = True


class Feedback:
    """Trains go out in order, lease by lease, in place of sensory pulses."""

    def __init__(
        self,
        settings: FeedbackSettings,
        wiring: Wiring,
        device: Capabilities,
        min_interval_us: int,
        seed: int,
        rules: Rules | None = None,
        rest_us: int = 0,
        rare_events: bool = True,
    ) -> None:
        """Unless hits and misses are known to be rare, the game waits enough to make them so."""
        self.rare_events = rare_events
        self._settings, self._wiring = settings, wiring
        self._step_us = device.time_step_us
        # A device that is armed beforehand has one amplitude for each electrode: its top.
        self._weakest_ua = math.inf if device.armed_sites else device.weakest_ua
        self._min_interval_us = min_interval_us
        self._rules, self._rest_us = rules, rest_us
        lengths_ms = {"hit": settings.hit_ms, "miss": settings.miss_ms + settings.miss_quiet_ms}
        answered = [kind for kind, length_ms in lengths_ms.items() if length_ms]
        self._answered = answered if settings.answers("hit_miss") else []
        self._tops_ua = settings.tops_ua(wiring)
        self._sites = tuple(self._tops_ua)
        # An encoding electrode may only just have had a sensory pulse.
        self._delay_us = self._on_step(min_interval_us) if settings.shares_sites(wiring) else 0
        self._rng = np.random.default_rng(seed)
        self._trains: deque[_Train] = deque()
        self._elapsed_us = 0
        self._disturbed_until_us = -1

    @property
    def running(self) -> str | None:
        """The event whose train is going out."""
        return self._trains[0].kind if self._trains else None

    @property
    def pauses(self) -> bool:
        """Whether the game waits for the running train. That also keeps the queue short."""
        return self._trains[0].pauses

    def react(
        self, outcome: Outcome, following: NDArray[np.float32], note: Callable[[str, str], None]
    ) -> None:
        """After each step of the game, with the observation that it led to."""
        for kind in outcome.events:
            # A train of this kind that has yet to start says the same.
            if kind in self._answered and all(t.kind != kind for t in list(self._trains)[1:]):
                train = self._hit() if kind == "hit" else self._miss()
                if not self.rare_events:
                    duration_us = max(train.duration_us, math.ceil(60e6 / MAX_EVENTS_PER_MINUTE))
                    train = train._replace(duration_us=duration_us, pauses=True)
                self._trains.append(train)
        if self._rules:
            for name, burst in self._rules.answer(outcome, following):
                self._trains.append(self._burst(name, burst, note))
        if outcome.episode_ended and self._rest_us:
            self._trains.append(_Train("rest", self._rest_us, []))
            note("rest", "")

    def pulses(self, start_us: int, end_us: int) -> list[Pulse]:
        """The running train's next lease. It is offered again until `advance` is called."""
        wiring, planned = self._wiring, self._trains[0].pulses
        shift_us = start_us - self._elapsed_us
        first, last = (
            bisect_left(planned, (edge_us - shift_us,)) for edge_us in (start_us, end_us)
        )
        if first < last:
            self._disturbed_until_us = planned[last - 1][0] + shift_us + wiring.slot_us
        return [
            biphasic(shift_us + at_us, site, amplitude_ua, wiring.phase_us, Purpose.FEEDBACK)
            for at_us, site, amplitude_ua in planned[first:last]
        ]

    def advance(self, duration_us: int) -> None:
        self._elapsed_us += duration_us
        if self._elapsed_us >= self._trains[0].duration_us:
            self._trains.popleft()
            self._elapsed_us = 0

    def disturbs(self, window_start_us: int) -> bool:
        """Artifacts and evoked spikes fall off the slot grid for one slot after the last pulse."""
        return window_start_us < self._disturbed_until_us

    def _hit(self) -> _Train:
        duration_us = round(self._settings.hit_ms * 1000)
        pulses = self._regular(self._settings.hit_hz, duration_us, self._sites)
        return self._train("hit", duration_us, pulses)._replace(pauses=False)

    def _miss(self) -> _Train:
        duration_us = round(self._settings.miss_ms * 1000)
        pulses = self._irregular(self._settings.miss_hz, duration_us, self._sites)
        quiet_us = round(self._settings.miss_quiet_ms * 1000)
        return self._train("miss", duration_us + quiet_us, pulses)

    def _burst(self, name: str, burst: Burst, note: Callable[[str, str], None]) -> _Train:
        """Whatever a rule or surprise asks for is brought within what the plan has checked."""
        top_ua, followers = max(self._tops_ua.values()), set(burst.followers)
        named = dict.fromkeys(burst.electrodes or self._sites)
        sites = tuple(site for site in named if site not in followers)
        if not (sites and {*sites, *followers} <= set(self._sites)):
            raise Fault(
                f"a feedback rule named {(*sites, *followers)}; allowed: some of {self._sites}, "
                "not all as followers"
            )
        rate_hz = min(burst.frequency_hz, 1e6 / self._min_interval_us)
        asked_ua = max(burst.amplitude_ua or DEFAULT_STRENGTH * top_ua, self._weakest_ua)
        amplitude_ua, count = min(asked_ua, top_ua), min(burst.pulses, MAX_BURST_PULSES)
        longest_us = MAX_BURST_S * 1_000_000
        if burst.unpredictable:
            pulses = list(islice(self._irregular(rate_hz, longest_us, sites), count))
        else:
            pulses = self._regular(rate_hz, longest_us, sites, count)
        moments_us, lag_us = {at_us for at_us, _ in pulses}, self._on_step(1000 * burst.lag_ms)
        pulses += [(at_us + lag_us, site) for at_us in moments_us for site in followers]
        count = len(moments_us)
        sent = {"frequency_hz": rate_hz, "amplitude_ua": amplitude_ua, "pulses": count}
        note("feedback", json.dumps({"for": name} | sent))
        duration_us = math.ceil(1e6 * count / MEAN_BURST_HZ)
        return self._train(name, duration_us, sorted(pulses, key=itemgetter(0)), amplitude_ua)

    def _regular(
        self, rate_hz: float, duration_us: int, sites: tuple[int, ...], most: int | None = None
    ) -> list[tuple[int, int]]:
        offsets_us = range(0, duration_us, self._on_step(1e6 / rate_hz))[:most]
        return [(at_us, site) for at_us in offsets_us for site in sites]

    def _irregular(
        self, rate_hz: float, duration_us: int, sites: tuple[int, ...]
    ) -> Iterator[tuple[int, int]]:
        # Memoryless gaps beyond the gate's minimum: no pulse foretells the next.
        spare_us = max(0, 1e6 / rate_hz - self._min_interval_us)
        at_us = self._on_step(self._rng.exponential(spare_us))
        while at_us < duration_us:
            yield at_us, int(self._rng.choice(sites))
            at_us += self._on_step(self._min_interval_us + self._rng.exponential(spare_us))

    def _train(
        self,
        kind: str,
        duration_us: int,
        timed: Iterable[tuple[int, int]],
        amplitude_ua: float = math.inf,
    ) -> _Train:
        pulses = [
            (self._delay_us + at_us, site, min(amplitude_ua, self._tops_ua[site]))
            for at_us, site in timed
        ]
        # The next train may start at once, and must keep the rate limit too.
        free_us = pulses[-1][0] + self._min_interval_us if pulses else 0
        return _Train(kind, max(duration_us, free_us), pulses)

    def _on_step(self, time_us: float) -> int:
        return int(-(-time_us // self._step_us)) * self._step_us
