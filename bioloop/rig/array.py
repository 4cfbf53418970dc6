"""The Array: any driver behind the safety gate. It is the only way to send a pulse."""

from collections.abc import Sequence
from typing import Self

from bioloop.errors import InputError
from bioloop.rig.clock import Interrupted, never
from bioloop.rig.driver import ArrayInfo, Driver
from bioloop.rig.gate import Gate
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Pulse, Reply, Status

DAY_US = 86_400_000_000


class Array:
    """Send a command, then receive its reply. Leaving a `with` block stops stimulation."""

    def __init__(self, driver: Driver, limits: Limits | None = None) -> None:
        self.driver = driver
        self.limits = driver.info.limits.tightened_by(limits or Limits())
        self.gate = Gate(self.limits, driver.info.geometry)
        self.gate.first_pulse_us = driver.info.session_began_us
        self._dropped: tuple[Status, str] | None = None

    @property
    def info(self) -> ArrayInfo:
        return self.driver.info

    def now_us(self) -> int:
        return self.driver.now_us()

    def send(self, command: Command) -> None:
        """A late or unsafe command loses all its pulses, and its reply says why."""
        self._dropped = None
        if command.pulses:
            capabilities = self.driver.info.capabilities
            pulses = capabilities.all_rounded(command.pulses)
            now_us = self.driver.now_us()
            if now_us + capabilities.min_lead_us > command.start_us:
                self._dropped = Status.LATE, "the command was ready after its window began"
            elif refusal := self.gate.admit(Command(*command[:4], pulses), now_us):
                self._dropped = Status.REFUSED, str(refusal)
            command = Command(*command[:4], () if self._dropped else pulses)
        self.driver.send(command)

    def receive(self, interrupted: Interrupted = never) -> Reply | None:
        """Wait for the last command's reply. None if `interrupted` became true first."""
        reply = self.driver.receive(interrupted)
        if reply is not None and self._dropped and reply.status is Status.OK:
            return reply._replace(status=self._dropped[0], reason=self._dropped[1])
        return reply

    def stop(self) -> Reply:
        """Silence the array now, and return what it saw and delivered since the last reply."""
        return self.driver.stop()

    def arm(self, shapes: Sequence[Pulse]) -> None:
        """Name each electrode's pulse, for a device that must store them. Others need nothing."""
        device = self.driver.info.capabilities
        if not device.armed_sites:
            return
        shapes = device.all_rounded(shapes)
        if not len({shape.electrode for shape in shapes}) == len(shapes) <= device.armed_sites:
            raise InputError(
                f"array {self.info.name} stores one pulse each for up to {device.armed_sites} "
                f"electrodes, and was given {len(shapes)}"
            )
        for shape in shapes:
            if refusal := self.gate.check_pulse(shape):
                raise InputError(f"array {self.info.name} may not store that pulse ({refusal})")
        self.driver.arm(shapes)

    def rest(self, duration_us: int = DAY_US) -> None:
        """Skip ahead in virtual time. A new session, with a new dose, starts after a whole day."""
        if duration_us < 0:
            raise InputError("a rest cannot be negative")
        self.driver.rest(duration_us)
        if duration_us >= DAY_US:
            self.gate = Gate(self.limits, self.info.geometry)

    def close(self) -> None:
        try:
            self.driver.stop()
        finally:
            self.driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
