"""The Array as the agent holds it: with its own dose ledger, and a log of every pulse."""

import json
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

import bioloop
from bioloop.device.dose_files import Span
from bioloop.device.ledger import SESSION_GAP_US, Ledger, append
from bioloop.rig.array import DAY_US, Array
from bioloop.rig.clock import Interrupted, never
from bioloop.rig.driver import ArrayInfo, Driver
from bioloop.rig.gate import MINUTE_US, Gate, Refusal
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Pulse, Reply

LOG_VERSION = 1
LOG_COLUMNS = "unix_s,time_us,electrode,first_ua,first_us,second_ua,second_us,purpose,confirmed"
SYNC_EVERY_S = 1.0
# A host listens for a baseline before its first pulse.
FIRST_PULSE_AFTER_US = 5_000_000


class LedgeredGate(Gate):
    """The same gate, kept across hosts. It starts afresh only when the ledger's session does."""

    def __init__(self, limits: Limits, geometry: Geometry, ledger: Ledger) -> None:
        super().__init__(limits, geometry)
        self._geometry, self._ledger = geometry, ledger

    def admit(self, command: Command, now_us: int) -> Refusal | None:
        ledger, pulses = self._ledger, command.pulses
        if not pulses:
            return None
        if now_us < ledger.held_until_us:
            wait_s = (ledger.held_until_us - now_us) / 1e6
            return Refusal("minute dose", f"the agent has just restarted; wait {wait_s:.0f} s")
        # Sessions and days turn on the array's own clock, never on times that a host names.
        if limits := ledger.limits_for_new_gate(now_us):
            super().__init__(limits, self._geometry)
        self.allowed_until_us = ledger.allowed_until_us(now_us)
        refusal = super().admit(command, now_us)
        if refusal is None:
            ledger.book(now_us, pulses[-1].time_us, self)
        elif refusal.limit == "daily length":
            used = f"{ledger.minutes_used(now_us):.1f} minutes of stimulation in 24 hours"
            return Refusal(
                refusal.limit, f"{used}; the agent's limit is {self.limits.daily_minutes:g}"
            )
        elif refusal.limit.startswith("session"):
            rule = f"the agent's session ends after {SESSION_GAP_US // MINUTE_US} quiet minutes"
            return Refusal(refusal.limit, f"{refusal.detail}; {rule}")
        return refusal


class GuardedArray(Array):
    def __init__(
        self,
        driver: Driver,
        limits: Limits,
        folder: Path,
        ledger_path: Path | None,
        elsewhere: Sequence[Span] = (),
    ) -> None:
        """`elsewhere` is stimulation that other ledgers hold, in Unix time."""
        super().__init__(driver, limits)
        now_us = driver.now_us()
        self._to_unix_s = time.time() - now_us / 1e6
        self.ledger = Ledger(self.limits, now_us, ledger_path, driver.info.name)
        self.ledger.count_in(driver.info.stimulated_us or (), elsewhere)
        self.gate = LedgeredGate(self.limits, self.info.geometry, self.ledger)
        folder.mkdir(parents=True, exist_ok=True)
        self.log_path = folder / "pulses.csv"
        self._log = os.open(self.log_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        append(self._log, f"{LOG_COLUMNS}\n".encode())
        about = {"version": LOG_VERSION, "bioloop": bioloop.__version__, **asdict(self.info)}
        (folder / "agent.json").write_text(json.dumps(about))
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_syncing, name="sync", daemon=True)
        self._syncer.start()

    @property
    def info(self) -> ArrayInfo:
        """With the limits that the agent enforces and what is used of them: hosts are told both."""
        info = replace(self.driver.info, limits=self.limits)
        if info.virtual_time:  # The host may skip past the session's end, and the day's.
            return info
        ledger, now_us = self.ledger, self.now_us()
        began_us = ledger.session_began_us(now_us + FIRST_PULSE_AFTER_US)
        return replace(
            info,
            session_began_us=began_us,
            session_nc=0.0 if began_us is None else ledger.session_nc(self.gate),
            stimulated_us=tuple(ledger.spans_us(now_us)),
        )

    def receive(self, interrupted: Interrupted = never) -> Reply | None:
        reply = super().receive(interrupted)
        return reply and self._logged(reply)

    def stop(self) -> Reply:
        return self._logged(super().stop())

    def rest(self, duration_us: int = DAY_US) -> None:
        gate = self.gate
        super().rest(duration_us)
        self.gate = gate

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        with ExitStack() as closing:
            closing.callback(os.close, self._log)
            closing.callback(os.fsync, self._log)
            closing.callback(self.ledger.close, self.gate)
            closing.callback(self._syncer.join)
            closing.callback(self.driver.close)
            self.stop()

    def _logged(self, reply: Reply) -> Reply:
        if reply.pulses or reply.unconfirmed:
            rows = self._rows(reply.pulses, 1) + self._rows(reply.unconfirmed, 0)
            append(self._log, rows.encode())
        return reply

    def _rows(self, pulses: Sequence[Pulse], confirmed: int) -> str:
        return "".join(
            [
                f"{self._to_unix_s + time_us / 1e6:.3f},{time_us},{electrode},{first_ua:g},"
                f"{first_us},{second_ua:g},{second_us},{purpose:d},{confirmed}\n"
                for time_us, electrode, first_ua, first_us, second_ua, second_us, purpose in pulses
            ]
        )

    def _keep_syncing(self) -> None:
        """Waiting for the disk would cost ticks. The ledger is written far enough ahead."""
        while not self._closing.wait(SYNC_EVERY_S):
            for descriptor in (self.ledger.descriptor, self._log):
                if descriptor is not None:
                    with suppress(OSError):  # The next write meets the same trouble, and stops.
                        os.fsync(descriptor)
