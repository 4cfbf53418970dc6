"""Predictable stimulation after a hit, and unpredictable stimulation after a miss."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.wiring import Wiring
from bioloop.settings import Settings


class FeedbackSettings(Settings):
    enabled: bool = True
    """Without it, neither a hit nor a miss stimulates or pauses anything."""
    hit_hz: float = Field(100, ge=1, le=200)
    """Rate of the regular burst that all feedback electrodes give together after a hit."""
    hit_ms: float = Field(100, ge=1, le=4000)
    """Length of that burst."""
    miss_hz: float = Field(20, ge=1, le=100)
    """Mean rate of the pulses after a miss, each at a random time on a random electrode."""
    miss_ms: float = Field(500, ge=1, le=10_000)
    """How long those last. The game waits meanwhile."""


class _Train(NamedTuple):
    kind: str
    duration_us: int
    pulses: list[tuple[int, int]]
    """Each one's offset in µs and electrode, in time order."""


class Feedback:
    """Trains go out in order, lease by lease, in place of sensory pulses."""

    def __init__(
        self,
        settings: FeedbackSettings,
        wiring: Wiring,
        time_step_us: int,
        min_interval_us: int,
        seed: int,
    ) -> None:
        self._settings, self._wiring = settings, wiring
        self._step_us, self._min_interval_us = time_step_us, min_interval_us
        self._rng = np.random.default_rng(seed)
        self._trains: deque[_Train] = deque()
        self._elapsed_us = 0
        self._disturbed_until_us = -1

    @property
    def running(self) -> str | None:
        """The event whose train is going out."""
        return self._trains[0].kind if self._trains else None

    def react(self, events: Sequence[str]) -> None:
        for kind in events if self._settings.enabled else ():
            # A train of this kind that has yet to start says the same; the queue stays short.
            if kind in ("hit", "miss") and all(t.kind != kind for t in list(self._trains)[1:]):
                self._trains.append(self._hit() if kind == "hit" else self._miss())

    def pulses(self, start_us: int, end_us: int) -> list[Pulse]:
        """The running train's next lease. It is offered again until `advance` is called."""
        wiring, planned, shift_us = (
            self._wiring,
            self._trains[0].pulses,
            start_us - self._elapsed_us,
        )
        first, last = (
            bisect_left(planned, (edge_us - shift_us,)) for edge_us in (start_us, end_us)
        )
        if first < last:
            self._disturbed_until_us = planned[last - 1][0] + shift_us + wiring.slot_us
        shape = wiring.feedback_amplitude_ua, wiring.phase_us, Purpose.FEEDBACK
        return [biphasic(shift_us + at_us, site, *shape) for at_us, site in planned[first:last]]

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
        offsets_us = range(0, duration_us, self._on_step(1e6 / self._settings.hit_hz))
        pulses = [(at_us, site) for at_us in offsets_us for site in self._wiring.feedback]
        return self._train("hit", duration_us, pulses)

    def _miss(self) -> _Train:
        duration_us, pulses = round(self._settings.miss_ms * 1000), []
        # Memoryless gaps beyond the gate's minimum: no pulse foretells the next.
        spare_us = max(0, 1e6 / self._settings.miss_hz - self._min_interval_us)
        at_us = self._on_step(self._rng.exponential(spare_us))
        while at_us < duration_us:
            pulses.append((at_us, int(self._rng.choice(self._wiring.feedback))))
            at_us += self._on_step(self._min_interval_us + self._rng.exponential(spare_us))
        return self._train("miss", duration_us, pulses)

    def _train(self, kind: str, duration_us: int, pulses: list[tuple[int, int]]) -> _Train:
        # The next train may start at once, and must keep the rate limit too.
        free_us = pulses[-1][0] + self._min_interval_us if pulses else 0
        return _Train(kind, max(duration_us, free_us), pulses)

    def _on_step(self, time_us: float) -> int:
        return int(-(-time_us // self._step_us)) * self._step_us
