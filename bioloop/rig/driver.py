"""What a driver declares and implements. Callers use `Array`, which adds the safety gate."""

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bioloop.errors import InputError
from bioloop.rig.clock import Interrupted
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Pulse, Reply, pulse_from
from bioloop.storage import Claim

DEFAULT_LEAD_US = 5_000


def claim_hardware(name: str) -> Claim:
    """Sole use of a device among all users of this machine."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return Claim(Path(tempfile.gettempdir(), f"bioloop-{digest}.lock"), f"array {name}")


@dataclass(frozen=True)
class Capabilities:
    """How a device rounds, and how much notice it needs. The defaults are a CL1's time steps."""

    current_step_ua: float = 0.01
    phase_step_us: int = 20
    time_step_us: int = 40
    min_lead_us: int = 80
    """A command must be sent at least this long before its window starts."""
    update_cost_us: int = 0
    """The time that one command and its reply take: no tick can be shorter."""
    latency_us: int = 0
    """A window's spikes are complete this long after it ends."""
    timing_us: int = 0
    """A pulse may start this long after its time, so the blanking lasts that much longer."""
    min_current_ua: float = 0.0
    """Weaker pulses would not balance."""
    sites: tuple[int, ...] = ()
    """The only electrodes that are wired to a stimulator. Empty if all are."""
    armed_sites: int = 0
    """If not 0, so many electrodes at a time can pulse, each in the one shape given to `arm`."""

    @property
    def weakest_ua(self) -> float:
        return max(self.current_step_ua, self.min_current_ua)

    @property
    def most_sites(self) -> int | None:
        """How many electrodes one session can stimulate, if the device limits that."""
        return min(filter(None, (len(self.sites), self.armed_sites)), default=None)

    @property
    def shares_sites(self) -> bool:
        """Whether there are too few to set any aside for feedback."""
        return self.most_sites is not None and self.most_sites < 4

    def rounded(self, pulse: Pulse) -> Pulse:
        return self.all_rounded([pulse])[0]

    def all_rounded(self, pulses: Sequence[Pulse]) -> list[Pulse]:
        """As the device will deliver them. NaN and infinity come out as NaN."""
        step_us, per_ua, phase_us = self.time_step_us, 1 / self.current_step_ua, self.phase_step_us
        half_us = phase_us // 2
        return [
            pulse_from((
                time_us + -time_us % step_us,
                electrode,
                -((0.5 - first_ua * per_ua) // 1) / per_ua,
                (first_us + half_us) // phase_us * phase_us,
                (0.5 + second_ua * per_ua) // 1 / per_ua,
                (second_us + half_us) // phase_us * phase_us,
                purpose,
            ))
            for time_us, electrode, first_ua, first_us, second_ua, second_us, purpose in pulses
        ]  # fmt: skip


@dataclass(frozen=True)
class ArrayInfo:
    name: str
    geometry: Geometry
    simulated: bool
    virtual_time: bool = False
    capabilities: Capabilities = field(default_factory=Capabilities)
    limits: Limits = field(default_factory=Limits)
    """The device's own. A host may be stricter, never looser."""
    session_began_us: int | None = None
    """Set if the device counts earlier pulses, from this time on, toward the session's limits."""
    session_nc: float = 0.0
    """What those pulses gave the most stimulated electrode."""
    stimulated_us: tuple[tuple[int, int], ...] | None = None
    """The starts and ends of what the device counts toward the daily limit, if it keeps count."""


class Driver(ABC):
    """One array. It starts silent, and each `send` is followed by its `receive`.

    A driver raises `Fault` when it cannot go on, and never reports missing data as no spikes.
    One for local hardware holds `claim_hardware` from before it touches the device.
    """

    info: ArrayInfo

    @abstractmethod
    def now_us(self) -> int:
        """The array's clock, which never runs backwards."""

    @abstractmethod
    def send(self, command: Command) -> None:
        """Queue the pulses without waiting. They are rounded, admitted and were on time."""

    @abstractmethod
    def receive(self, interrupted: Interrupted) -> Reply | None:
        """Wait for the reply to the last command. None if interrupted; the wait may be resumed."""

    @abstractmethod
    def stop(self) -> Reply:
        """Drop every pulse not yet delivered, and report what happened since the last reply.

        Safe to call at any time and repeatedly. Commands may follow.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the device. `stop` has been called."""

    def rest(self, duration_us: int) -> None:
        """Let hours pass at once, which only a simulation in virtual time can."""
        raise InputError(f"array {self.info.name} cannot skip ahead in time")

    def arm(self, shapes: Sequence[Pulse]) -> None:
        """Stop, and store one pulse for each electrode. Only a device with `armed_sites` is asked.

        It may take seconds, during which nothing is heard.
        """
        raise InputError(f"array {self.info.name} stores no pulses")

    def measurements(self) -> dict[str, int]:
        """What the driver found out about its timing on opening, for `bioloop check`."""
        return {}

    def usual_lead_us(self) -> int:
        """The notice that a session gives its commands, unless it or the link needs more."""
        return DEFAULT_LEAD_US + self.info.capabilities.latency_us

    def link_delay_us(self, tick_us: int, pulses_per_s: float) -> int:
        """The time that a tick's reply and the next command spend on the wire."""
        return self.info.capabilities.latency_us

    def check_session(self, tick_us: int, pulses_per_s: float) -> None:
        """Raise `InputError`, naming what would work, if the device or link cannot keep up."""
        cost_us = self.info.capabilities.update_cost_us
        if tick_us < cost_us:
            raise InputError(
                f"tick_hz is {1e6 / tick_us:g}, but array {self.info.name} needs {cost_us} µs per "
                f"update; allowed: up to {1e6 / cost_us:.0f}"
            )
