"""A culture's dose ledger: how long it has been stimulated, written ahead of delivery."""

import json
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bioloop.errors import InputError
from bioloop.rig.limits import Limits
from bioloop.storage import culture_folder, require_version, write_atomically

FORMAT_VERSION = 1
DAY_S = 86_400


@dataclass
class Dose:
    """One stretch of stimulation. Times are Unix seconds plus `ahead_s`."""

    record: str
    start_s: float
    end_s: float
    ahead_s: float = 0.0
    """How far virtual time has carried a simulated culture past the wall clock."""
    settled: bool = False
    """False while running or after a crash: `end_s` is then the time allowed, not that used."""
    charge_nc: dict[str, float] = field(default_factory=dict)
    """By electrode."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class DoseLedger:
    """A simulated dish with no id lasts for one run, so its ledger is kept in memory."""

    def __init__(self, culture_id: str | None) -> None:
        self.culture_id = culture_id
        self._folder = None if culture_id is None else culture_folder(culture_id) / "dose"
        paths = self._folder.glob("*.json") if self._folder else []
        self.doses = {dose.name: dose for dose in map(_read, paths)}
        self._skipped_s = 0.0
        self._open: set[str] = set()

    def now_s(self) -> float:
        return time.time() + max([self._skipped_s, *(dose.ahead_s for dose in self.doses.values())])

    def skip(self, duration_s: float) -> None:
        """Follow a simulated culture through a rest in virtual time."""
        self._skipped_s = self.now_s() - time.time() + duration_s

    def minutes_used(self) -> float:
        """In the last 24 hours, without what this process is giving right now."""
        since_s = self.now_s() - DAY_S
        counted = [dose for dose in self.doses.values() if dose.name not in self._open]
        return sum(max(0, dose.end_s - max(dose.start_s, since_s)) for dose in counted) / 60

    def minutes_left(self, limits: Limits) -> float:
        return max(0, limits.daily_minutes - self.minutes_used())

    def require(self, minutes: float, limits: Limits, after_minutes: float = 0) -> None:
        left = max(0, self.minutes_left(limits) - after_minutes)
        if minutes > left:
            raise InputError(
                f"{minutes:g} minutes would pass the daily limit: the culture has had "
                f"{self.minutes_used():.1f} of its {limits.daily_minutes:g} minutes of stimulation "
                f"in the last 24 hours; allowed now: up to {left * 10 // 1 / 10:g} minutes"
            )

    def write(self, dose: Dose) -> None:
        """Add or update an entry. It is on the disk when this returns."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            stored = {"format_version": FORMAT_VERSION} | asdict(dose)
            write_atomically(self._folder / f"{dose.name}.json", json.dumps(stored).encode())
        (self._open.discard if dose.settled else self._open.add)(dose.name)
        self.doses[dose.name] = dose


def _read(path: Path) -> Dose:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"the dose ledger {path} is damaged: {error}") from None
    require_version(stored.pop("format_version", None), FORMAT_VERSION, path)
    return Dose(**stored)
