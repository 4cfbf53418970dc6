"""A culture's profile: whose it is, its present calibration, and its history."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError

from bioloop.calibration.results import Calibration, DriftCheck, RecordPath, Stored
from bioloop.errors import InputError
from bioloop.record.dose import DoseLedger
from bioloop.record.manifest import timestamp
from bioloop.rig.driver import ArrayInfo
from bioloop.storage import culture_folder, home, require_version, write_atomically

FORMAT_VERSION = 1
PROFILE = "profile.json"
MAX_NOTE_LENGTH = 10_000


class _Contents(Stored):
    culture: str
    created: str
    simulated: bool
    geometry_name: str
    geometry_fingerprint: str
    calibration: Calibration | None = None


class Entry(Stored):
    """One line of a culture's history."""

    time: str
    kind: Literal["calibration", "drift_check", "session", "controls", "note"]
    text: str
    minutes: float = 0
    record: RecordPath | None = None
    details: dict[str, Any] = Field(default_factory=dict)


_Model = TypeVar("_Model", bound=Stored)


def read_stored(model: type[_Model], path: Path) -> _Model:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    require_version(stored.get("format_version"), FORMAT_VERSION, path)
    try:
        return model.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged: {where}: {first['msg']}") from None


def write_stored(path: Path, contents: Stored) -> None:
    stored = {"format_version": FORMAT_VERSION} | contents.model_dump(mode="json")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(stored).encode())


class Profile:
    """It belongs to a culture and a layout of electrodes, never to an address.

    Each entry of the history is a file of its own, so a note can be added during a session.
    """

    def __init__(self, contents: _Contents) -> None:
        self._contents = contents
        self.culture_id, self.simulated = contents.culture, contents.simulated
        self.folder = culture_folder(contents.culture)

    @classmethod
    def find(cls, culture_id: str) -> Self | None:
        path = culture_folder(culture_id) / PROFILE
        return cls.in_folder(path.parent) if path.exists() else None

    @classmethod
    def load(cls, culture_id: str) -> Self:
        if profile := cls.find(culture_id):
            return profile
        raise InputError(
            f"there is no culture {culture_id!r} in {home()}; `bioloop cultures` lists them, and "
            "`bioloop calibrate --array SPEC --culture ID` adds one"
        )

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        profile = cls(read_stored(_Contents, folder / PROFILE))
        if profile.folder != folder:
            raise InputError(
                f"{folder / PROFILE} is the profile of another culture, {profile.culture_id!r}; "
                "remove it and calibrate this one"
            )
        return profile

    @classmethod
    def folders(cls) -> list[Path]:
        return sorted(path.parent for path in (home() / "cultures").glob(f"*/{PROFILE}"))

    @classmethod
    def new(cls, culture_id: str, info: ArrayInfo) -> Self:
        return cls(
            _Contents(
                culture=culture_id.strip(),
                created=timestamp(),
                simulated=info.simulated,
                geometry_name=info.geometry.name,
                geometry_fingerprint=info.geometry.fingerprint,
            )
        )

    @property
    def calibration(self) -> Calibration | None:
        """The latest that gave a wiring."""
        return self._contents.calibration

    def require_fit(self, info: ArrayInfo) -> None:
        """Refuse an array that cannot be holding this culture."""
        if info.simulated != self.simulated:
            kinds = {True: "simulated", False: "live"}
            raise InputError(
                f"culture {self.culture_id!r} is {kinds[self.simulated]}, but array {info.name} "
                f"is {kinds[info.simulated]}; use another culture id"
            )
        if info.geometry.fingerprint != self._contents.geometry_fingerprint:
            raise InputError(
                f"culture {self.culture_id!r} grows on another layout of electrodes "
                f"({self._contents.geometry_name}) than array {info.name} has "
                f"({info.geometry.name}); check the dish and its id"
            )

    def require_calibration(self) -> Calibration:
        if self.calibration is None:
            raise InputError(
                f"culture {self.culture_id!r} has no calibration to play with; run "
                "`bioloop calibrate --array SPEC --culture ID` first"
            )
        return self.calibration

    def register(self) -> None:
        """Put a new profile on the disk."""
        if not (self.folder / PROFILE).exists():
            write_stored(self.folder / PROFILE, self._contents)

    def add_outcome(self, found: Calibration | DriftCheck) -> None:
        """A calibration that was refused or cut short enters the history, and replaces nothing."""
        if isinstance(found, DriftCheck):
            kind, verdict = "drift_check", "unchanged" if found.passed else "changed"
        else:
            kind = "calibration"
            verdict = "usable" if found.usable else "forced" if found.wiring else "refused"
            if found.wiring:
                updated = self._contents.model_copy(update={"calibration": found})
                write_stored(self.folder / PROFILE, updated)
                self._contents = updated
        if found.stop_reason != "completed":
            text = f"cut short: {found.stop_detail}"
        else:
            text = ": ".join(filter(None, [verdict, "; ".join(found.reasons)]))
        self._add(kind=kind, text=text, minutes=found.minutes, record=found.record)

    def add_session(
        self, directory: Path, minutes: float, summary: Mapping[str, Any], text: str = ""
    ) -> None:
        """`text` is the line that `bioloop cultures` shows; by default, the stop reason."""
        text = text or str(summary.get("stop_reason", ""))
        record, details = directory.absolute(), dict(summary)
        self._add(kind="session", text=text, minutes=minutes, record=record, details=details)

    def add_controls(self, directory: Path, minutes: float, text: str) -> None:
        self._add(kind="controls", text=text, minutes=minutes, record=directory.absolute())

    def add_note(self, text: str) -> None:
        if not 0 < len(text.strip()) <= MAX_NOTE_LENGTH:
            raise InputError(f"a note must have 1 to {MAX_NOTE_LENGTH} characters")
        self._add(kind="note", text=text.strip().encode(errors="replace").decode())

    def history(self) -> list[Entry]:
        """Oldest first."""
        return [
            read_stored(Entry, path) for path in sorted((self.folder / "history").glob("*.json"))
        ]

    def summary(self) -> dict[str, Any]:
        ledger, calibration = DoseLedger(self.culture_id), self.calibration
        charge_nc: defaultdict[str, float] = defaultdict(float)
        for dose in ledger.doses.values():
            for electrode, given_nc in dose.charge_nc.items():
                charge_nc[electrode] += given_nc
        total_s = sum(dose.end_s - dose.start_s for dose in ledger.doses.values())
        return {
            **self._contents.model_dump(exclude={"calibration"}),
            "folder": str(self.folder),
            "calibration": calibration and calibration.summary() | {"started": calibration.started},
            "minutes_last_24_h": round(ledger.minutes_used(), 2),
            "minutes_in_all": round(total_s / 60, 2),
            "charge_nc": {electrode: round(total, 3) for electrode, total in charge_nc.items()},
        }

    def _add(self, **fields: Any) -> None:
        self.register()
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        write_stored(self.folder / "history" / name, Entry(time=timestamp(), **fields))
