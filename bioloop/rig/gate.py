"""The safety gate: every pulse passes it, on the host and again on the device."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import IMBALANCE, MAX_LEASE_US, Limits, electrode_capacity_nc
from bioloop.rig.signals import Command, Pulse

MINUTE_US = 60_000_000
# Charge is summed in whole femtocoulombs, so that hours of adding and expiring never drift.
FC_PER_NC = 1_000_000


class Refusal(NamedTuple):
    limit: str
    detail: str

    def __str__(self) -> str:
        return f"{self.limit}: {self.detail}"


class _ElectrodeDose:
    """What one electrode has been given: in the last minute, and in the session."""

    __slots__ = ("free_at_us", "minute_fc", "recent", "session_fc")

    def __init__(self) -> None:
        self.recent: deque[tuple[int, int]] = deque()
        self.minute_fc = 0
        self.session_fc = 0
        self.free_at_us = -MINUTE_US


class Gate:
    """Admits a command whole or not at all, and keeps the dose of what it admitted.

    Each test is written so that NaN fails it. Pulses must already hold the device's rounding.
    """

    def __init__(self, limits: Limits, geometry: Geometry) -> None:
        self.limits = limits
        self.first_pulse_us: int | None = None
        self.last_pulse_us: int | None = None
        self.allowed_until_us: float = float("inf")
        """Where the day's allowance ends, as far as it has been written to the dose ledger."""
        self._usable = frozenset(geometry.usable)
        self._doses: defaultdict[int, _ElectrodeDose] = defaultdict(_ElectrodeDose)
        self._leased_until_us = -MINUTE_US
        self._interval_us = round(1e6 / limits.pulse_rate_hz)
        self._minute_fc = round(limits.dose_per_minute_nc * FC_PER_NC)
        self._session_fc = round(limits.dose_per_session_nc * FC_PER_NC)
        self._phase_fc = round(limits.charge_per_phase_nc * FC_PER_NC)
        try:
            self._capacity_fc = round(electrode_capacity_nc(geometry) * FC_PER_NC)
            self._capacity_detail = f"the electrodes take {self._capacity_fc / FC_PER_NC:g} nC"
        except InputError as unknown:
            self._capacity_fc, self._capacity_detail = 0, str(unknown)

    def dose_nc(self) -> dict[int, float]:
        """First-phase charge admitted so far, by electrode."""
        doses = list(self._doses.items())
        return {number: dose.session_fc / FC_PER_NC for number, dose in doses if dose.session_fc}

    def admit(self, command: Command, now_us: int) -> Refusal | None:
        """Book the command's dose, or return why it may not be delivered and book nothing."""
        pulses = command.pulses
        if not pulses:
            return None
        refusal = self._check_lease(command, now_us) or self._check_length(pulses)
        if refusal:
            return refusal
        charges_fc = []
        for pulse in pulses:
            if refusal := self.check_pulse(pulse):
                return refusal
            charges_fc.append(round(abs(pulse.first_ua) * pulse.first_us * 1000))
        if refusal := self._book(pulses, charges_fc):
            return refusal
        self._leased_until_us = command.end_us
        self.last_pulse_us = pulses[-1].time_us
        if self.first_pulse_us is None:
            self.first_pulse_us = pulses[0].time_us
        return None

    def check_pulse(self, pulse: Pulse) -> Refusal | None:
        """The limits that hold for one pulse, whatever came before it."""
        _, electrode, first_ua, first_us, second_ua, second_us, _ = pulse
        limits = self.limits
        if electrode not in self._usable:
            return Refusal("electrode", f"electrode {electrode} is reserved or does not exist")
        if not (abs(first_ua) <= limits.amplitude_ua and abs(second_ua) <= limits.amplitude_ua):
            return Refusal(
                "amplitude", f"{first_ua:g}, {second_ua:g} µA; limit {limits.amplitude_ua:g} µA"
            )
        if not (0 < first_us <= limits.phase_us and 0 < second_us <= limits.phase_us):
            return Refusal("phase", f"{first_us}, {second_us} µs; limit {limits.phase_us:g} µs")
        if not first_ua < 0:
            return Refusal("polarity", f"the first phase is {first_ua:g} µA; it must be negative")
        first_pc, second_pc = first_ua * first_us, second_ua * second_us
        if not abs(first_pc + second_pc) <= IMBALANCE * abs(first_pc):
            return Refusal("balance", f"phases of {first_pc:g} and {second_pc:g} pC do not cancel")
        charge_fc = round(max(abs(first_pc), abs(second_pc)) * 1000)
        if charge_fc > self._phase_fc:
            return Refusal(
                "charge",
                f"{charge_fc / FC_PER_NC:g} nC per phase; limit {limits.charge_per_phase_nc:g} nC",
            )
        if charge_fc > self._capacity_fc:
            return Refusal(
                "charge density", f"{charge_fc / FC_PER_NC:g} nC per phase; {self._capacity_detail}"
            )
        return None

    def _check_lease(self, command: Command, now_us: int) -> Refusal | None:
        if not command.start_us >= self._leased_until_us:
            return Refusal("lease", "the window overlaps one that was already admitted")
        if not command.end_us - now_us <= MAX_LEASE_US:
            return Refusal("lease", f"the window ends over {MAX_LEASE_US / 1e6:g} s from now")
        earliest_us = command.start_us
        for pulse in command.pulses:
            if not earliest_us <= pulse.time_us < command.end_us:
                return Refusal("lease", "a pulse is out of order or outside the command's window")
            earliest_us = pulse.time_us
        return None

    def _check_length(self, pulses: Sequence[Pulse]) -> Refusal | None:
        first_us = pulses[0].time_us if self.first_pulse_us is None else self.first_pulse_us
        last_us = pulses[-1].time_us
        if last_us - first_us > self.limits.session_minutes * MINUTE_US:
            return Refusal("session length", f"limit {self.limits.session_minutes:g} minutes")
        if last_us > self.allowed_until_us:
            return Refusal("daily length", "no more of the day's allowance is in the dose ledger")
        return None

    def _book(self, pulses: Sequence[Pulse], charges_fc: list[int]) -> Refusal | None:
        # Totals are staged per electrode, so that a refusal leaves the books as they were.
        staged: dict[int, list[int]] = {}
        for pulse, charge_fc in zip(pulses, charges_fc, strict=True):
            time_us, electrode = pulse[0], pulse[1]
            dose = self._doses[electrode]
            free_at_us, minute_fc, session_fc, expired = staged.get(electrode) or (
                dose.free_at_us, dose.minute_fc, dose.session_fc, 0,
            )  # fmt: skip
            recent = dose.recent
            while expired < len(recent) and recent[expired][0] <= time_us - MINUTE_US:
                minute_fc -= recent[expired][1]
                expired += 1
            if time_us < free_at_us:
                limit = self.limits.pulse_rate_hz
                return Refusal("pulse rate", f"electrode {electrode} would pass {limit:g} Hz")
            if minute_fc + charge_fc > self._minute_fc:
                limit = self.limits.dose_per_minute_nc
                return Refusal("minute dose", f"electrode {electrode} would pass {limit:g} nC")
            if session_fc + charge_fc > self._session_fc:
                limit = self.limits.dose_per_session_nc
                return Refusal("session dose", f"electrode {electrode} would pass {limit:g} nC")
            staged[electrode] = [
                time_us + self._interval_us, minute_fc + charge_fc, session_fc + charge_fc, expired,
            ]  # fmt: skip
        for electrode, totals in staged.items():
            dose = self._doses[electrode]
            dose.free_at_us, dose.minute_fc, dose.session_fc, expired = totals
            for _ in range(expired):
                dose.recent.popleft()
        for pulse, charge_fc in zip(pulses, charges_fc, strict=True):
            self._doses[pulse[1]].recent.append((pulse[0], charge_fc))
        return None
