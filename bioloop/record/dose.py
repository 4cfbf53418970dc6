"""A culture's dose ledger: how long it has been stimulated, written ahead of delivery."""

import time
from dataclasses import replace
from pathlib import Path

from bioloop.device import dose_files
from bioloop.device.dose_files import Dose, Span, beyond, length_us, shifted, spans_of
from bioloop.device.ledger import BOUT_GAP_US, SESSION_GAP_US
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.gate import MINUTE_US
from bioloop.rig.limits import Limits
from bioloop.storage import write_atomically

__all__ = ["DAY_S", "Dose", "DoseLedger"]

DAY_S = 86_400
# An agent counts a second or so more than the host for every step of an ordinary day.
_WORTH_A_REMARK_MINUTES = 0.5


class DoseLedger:
    """A simulated dish with no id lasts for one run, so its ledger is kept in memory.

    What device agents gave counts too, but is never written here: it may have been another dish's.
    """

    def __init__(self, culture_id: str | None) -> None:
        self.culture_id = culture_id
        self._folder = None if culture_id is None else dose_files.dose_folder(culture_id)
        stored = dose_files.read_doses(self._folder) if self._folder else []
        self.doses = {dose.name: dose for dose in stored}
        self.margin_s = 0.0
        """How much longer than this ledger the device may take a stretch of stimulation to be."""
        self._array = ""
        self._skipped_s = 0.0
        self._open: set[str] = set()
        self._elsewhere: list[Span] = []
        self._session: tuple[float, float] | None = None
        """The start of the device's open session, and the charge that is left of it."""
        if culture_id is not None:
            self._count_file(dose_files.named_ledger(culture_id))

    def count_in(self, array: Array) -> None:
        """Count what the device, and agents under this BIOLOOP_HOME, know of earlier pulses."""
        info, origin_us = array.info, round(self.now_s() * 1e6) - array.now_us()
        if not info.simulated:
            self._array = info.name
            self._count_file(dose_files.unnamed_ledger(info.name))
        if info.stimulated_us is not None:
            self._count(shifted(info.stimulated_us, origin_us))
            self.margin_s = BOUT_GAP_US / 1e6
        if info.session_began_us is not None:
            left_nc = info.limits.dose_per_session_nc - info.session_nc
            self._session = (origin_us + info.session_began_us) / 1e6, left_nc

    def now_s(self) -> float:
        return time.time() + max(self._skipped_s, dose_files.ahead_s(self.doses.values()))

    def skip(self, duration_s: float) -> None:
        """Follow a simulated culture through a rest in virtual time."""
        self._skipped_s = self.now_s() - time.time() + duration_s

    def spans_s(self) -> list[tuple[float, float]]:
        """All that counts, without what this process is giving right now."""
        counted = [dose for dose in self.doses.values() if dose.name not in self._open]
        own_s = [(dose.start_s, dose.end_s) for dose in counted]
        return own_s + [(start_us / 1e6, end_us / 1e6) for start_us, end_us in self._elsewhere]

    def minutes_used(self) -> float:
        """In the last 24 hours."""
        since_s = self.now_s() - DAY_S
        return sum(max(0, end_s - max(start_s, since_s)) for start_s, end_s in self.spans_s()) / 60

    def minutes_left(self, limits: Limits) -> float:
        return max(0, limits.daily_minutes - self.minutes_used())

    def used_elsewhere(self) -> str:
        """A remark to follow `minutes_used`, if some of them are in no record here."""
        minutes = length_us(self._elsewhere, round((self.now_s() - DAY_S) * 1e6)) / MINUTE_US
        if minutes < _WORTH_A_REMARK_MINUTES:
            return ""
        return (
            f" ({minutes:.1f} by a device agent's count, as from another host, the bridge, or an "
            "earlier dish if the agent had no --culture or the wrong one)"
        )

    def require(self, minutes: float, limits: Limits, after_minutes: float = 0) -> None:
        left = max(0, self.minutes_left(limits) - after_minutes)
        if minutes > left:
            raise InputError(
                f"{minutes:g} minutes would pass the daily limit: the culture has had "
                f"{self.minutes_used():.1f} of its {limits.daily_minutes:g} minutes of stimulation "
                f"in the last 24 hours{self.used_elsewhere()}; allowed now: up to "
                f"{left * 10 // 1 / 10:g} minutes"
            )

    def require_room(self, minutes: float, charge_nc: float, limits: Limits) -> None:
        """Refuse what would not fit into a session that the device still has open."""
        if self._session is None:
            return
        began_s, left_nc = self._session
        left_minutes = limits.session_minutes - (self.now_s() - began_s) / 60
        for key, amount, left, unit in (
            ("session_minutes", minutes, left_minutes, "minutes, preparation included"),
            ("dose_per_session_nc", charge_nc, left_nc, "nC on an electrode"),
        ):
            if amount > left:
                raise InputError(
                    f"this takes up to {amount:,.1f} {unit}, and {max(0, left):,.1f} are left of "
                    f"limits.{key}: the device joins it to the pulses that it gave lately. Shorten "
                    f"it, or let {SESSION_GAP_US // MINUTE_US} minutes pass without a pulse"
                )

    def write(self, dose: Dose) -> None:
        """Add or update an entry. It is on the disk when this returns."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            stored = replace(dose, array=self._array).packed()
            write_atomically(self._folder / f"{dose.name}.json", stored)
        (self._open.discard if dose.settled else self._open.add)(dose.name)
        self.doses[dose.name] = dose

    def _count_file(self, agents_ledger: Path) -> None:
        ahead_us = round(dose_files.ahead_s(self.doses.values()) * 1e6)
        self._count(shifted(dose_files.spans_in(agents_ledger), ahead_us))

    def _count(self, spans: list[Span]) -> None:
        if spans:
            self._elsewhere = beyond(self._elsewhere + spans, spans_of(self.doses.values()))
