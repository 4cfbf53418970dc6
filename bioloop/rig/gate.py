"""The safety gate: every pulse passes it, on the host and again on the device."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import IMBALANCE, MAX_LEASE_US, Limits, electrode_capacity_nc
from bioloop.rig.signals import Command, Pulse

MINUTE_US = 60_000_000
# Charge is summed in whole femtocoulombs, so that hours of adding and expiring never drift.
FC_PER_NC = 1_000_000
_LONG_AGO_US = -(2**62)


class Refusal(NamedTuple):
    limit: str
    detail: str

    def __str__(self) -> str:
        return f"{self.limit}: {self.detail}"


class _Book(NamedTuple):
    """One electrode's recent pulses, and its charge in the session up to each.

    The first entry is always over a minute old.
    """

    times_us: list[int]
    totals_fc: list[int]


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
        self._books: defaultdict[int, _Book] = defaultdict(lambda: _Book([_LONG_AGO_US], [0]))
        self._leased_until_us = self._forgot_at_us = -MINUTE_US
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
        totals_fc = {number: book.totals_fc[-1] for number, book in list(self._books.items())}
        return {number: total / FC_PER_NC for number, total in totals_fc.items() if total}

    def admit(self, command: Command, now_us: int) -> Refusal | None:
        """Book the command's dose, or return why it may not be delivered and book nothing."""
        pulses = command.pulses
        if not pulses:
            return None
        refusal = self._check_lease(command, now_us) or self._check_length(pulses)
        if refusal:
            return refusal
        # A command gives an electrode one shape many times over.
        charge_fc_of: dict[tuple[float, ...], int] = {}
        charges_fc = []
        for pulse in pulses:
            if (charge_fc := charge_fc_of.get(shape := pulse[1:])) is None:
                if refusal := self.check_pulse(pulse):
                    return refusal
                charge_fc = charge_fc_of[shape] = round(abs(pulse.first_ua) * pulse.first_us * 1000)
            charges_fc.append(charge_fc)
        if refusal := self._book(pulses, charges_fc):
            return refusal
        self._forget(command.start_us)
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
        """A refusal leaves the books as they were."""
        limits, books = self.limits, self._books
        for booked, pulse in enumerate(pulses):
            time_us, electrode = pulse[0], pulse[1]
            times_us, totals_fc = books[electrode]
            total_fc = totals_fc[-1] + charges_fc[booked]
            a_minute_ago_fc = totals_fc[bisect_right(times_us, time_us - MINUTE_US) - 1]
            if time_us < times_us[-1] + self._interval_us:
                limit, most = "pulse rate", f"{limits.pulse_rate_hz:g} Hz"
            elif total_fc - a_minute_ago_fc > self._minute_fc:
                limit, most = "minute dose", f"{limits.dose_per_minute_nc:g} nC"
            elif total_fc > self._session_fc:
                limit, most = "session dose", f"{limits.dose_per_session_nc:g} nC"
            else:
                times_us.append(time_us)
                totals_fc.append(total_fc)
                continue
            for earlier in pulses[:booked]:
                for column in books[earlier.electrode]:
                    column.pop()
            return Refusal(limit, f"electrode {electrode} would pass {most}")
        return None

    def _forget(self, admitted_us: int) -> None:
        """Once a second, drop the pulses that no later one's minute can hold."""
        if admitted_us - self._forgot_at_us >= MINUTE_US // 60:
            self._forgot_at_us = admitted_us
            for times_us, totals_fc in self._books.values():
                old = bisect_right(times_us, admitted_us - MINUTE_US) - 1
                del times_us[:old], totals_fc[:old]
