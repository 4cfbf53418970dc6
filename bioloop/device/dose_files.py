"""The two kinds of dose ledger on the disk. A host and an agent each read the other's as well."""

import hashlib
import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from bioloop.errors import InputError
from bioloop.storage import culture_folder, home, require_version

VERSION = 1
_TIMES = ("start_unix_us", "end_unix_us", "session_start_unix_us")

Span = tuple[int, int]
"""A start and an end, in µs."""


@dataclass
class Dose:
    """One stretch of stimulation in a culture's ledger. Times are Unix seconds plus `ahead_s`."""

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
    array: str = ""
    """Empty unless it is live."""

    def packed(self) -> bytes:
        return json.dumps({"format_version": VERSION} | vars(self)).encode()


@dataclass
class Bout:
    """One stretch of stimulation in an agent's ledger. In the file, times are Unix time."""

    start_us: int
    end_us: int
    session_start_us: int
    session_nc: float
    """The session's dose on its most stimulated electrode, by `end_us`."""
    array: str

    def shifted(self, by_us: int) -> "Bout":
        return replace(
            self,
            start_us=self.start_us + by_us,
            end_us=self.end_us + by_us,
            session_start_us=self.session_start_us + by_us,
        )

    def packed(self) -> bytes:
        times = zip(_TIMES, (self.start_us, self.end_us, self.session_start_us), strict=True)
        rest = {"session_nc": self.session_nc, "array": self.array}
        return f"{json.dumps({'version': VERSION, **dict(times), **rest})}\n".encode()


def dose_folder(culture_id: str) -> Path:
    return culture_folder(culture_id) / "dose"


def named_ledger(culture_id: str) -> Path:
    return home() / "agent" / "dose" / f"{culture_folder(culture_id).name}.jsonl"


def unnamed_ledger(array: str) -> Path:
    """An agent that is told no culture keeps one for every dish on its array."""
    digest = hashlib.sha256(array.encode()).hexdigest()[:10]
    return home() / "agent" / "dose" / f"array-{digest}.jsonl"


def read_doses(folder: Path) -> list[Dose]:
    doses, known = [], {each.name for each in fields(Dose)}
    for path in folder.glob("*.json"):
        try:
            stored = dict(json.loads(path.read_bytes()))
            version = stored.get("format_version")
            if version == VERSION:
                doses.append(Dose(**{key: stored[key] for key in known & stored.keys()}))
        except (ValueError, TypeError):
            raise _damaged(path) from None
        require_version(version, VERSION, path)
    return doses


def is_live(culture_id: str) -> bool:
    """Whether a host under this BIOLOOP_HOME has stimulated it on a live array."""
    return any(dose.array for dose in read_doses(dose_folder(culture_id)))


def read_bouts(path: Path) -> list[Bout]:
    # A bout's last line is the one that counts. What follows the last newline was torn.
    bouts = {}
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        try:
            entry = json.loads(line)
            version = entry["version"]
            if version == VERSION:
                start_us, end_us, began_us = (int(entry[key]) for key in _TIMES)
                session_nc, array = float(entry["session_nc"]), entry.get("array", "")
                bouts[start_us] = Bout(start_us, end_us, began_us, session_nc, array)
        except (ValueError, LookupError, TypeError, OverflowError):
            raise _damaged(path) from None
        require_version(version, VERSION, path)
    return list(bouts.values())


def _damaged(path: Path) -> InputError:
    return InputError(
        f"the dose ledger {path} is damaged; remove it only after the culture has rested for "
        "24 hours"
    )


def ahead_s(doses: Iterable[Dose]) -> float:
    """How far their ledger's clock is past the wall clock."""
    return max((dose.ahead_s for dose in doses), default=0.0)


def spans_of(doses: Iterable[Dose]) -> list[Span]:
    return [(round(dose.start_s * 1e6), round(dose.end_s * 1e6)) for dose in doses]


def spans_in(ledger: Path, array: str | None = None) -> list[Span]:
    """In Unix time: an agent's bouts, or those of them on one array."""
    bouts = (bout for bout in read_bouts(ledger) if array in (None, bout.array))
    return [(bout.start_us, bout.end_us) for bout in bouts]


def spans_at_home(culture_id: str | None, array: str) -> list[Span]:
    """In Unix time. What the array gave counts too, if no culture was named then, or is now."""
    unnamed = unnamed_ledger(array)
    spans = spans_in(unnamed)
    if culture_id is None:
        for ledger in unnamed.parent.glob("*.jsonl"):
            spans += spans_in(ledger, array)
        for folder in (home() / "cultures").glob("*/dose"):
            spans += spans_of(dose for dose in read_doses(folder) if dose.array == array)
        return spans
    doses = read_doses(dose_folder(culture_id))
    spans += shifted(spans_of(doses), -round(ahead_s(doses) * 1e6))
    return spans + spans_in(named_ledger(culture_id))


def shifted(spans: Iterable[Span], by_us: int) -> list[Span]:
    return [(start_us + by_us, end_us + by_us) for start_us, end_us in spans]


def beyond(spans: Iterable[Span], counted: Iterable[Span] = ()) -> list[Span]:
    """The time that `spans` cover and `counted` do not, in order, so that none counts twice."""
    edges = sorted(
        (time_us, kind, step)
        for kind, listed in enumerate((spans, counted))
        for span in listed
        for time_us, step in zip(span, (1, -1), strict=True)
    )
    parts, depths, from_us = [], [0, 0], 0
    for time_us, kind, step in edges:
        if depths[0] > 0 >= depths[1] and time_us > from_us:
            parts.append((from_us, time_us))
        depths[kind] += step
        from_us = time_us
    return parts


def length_us(spans: Iterable[Span], since_us: int) -> int:
    return sum(max(0, end_us - max(start_us, since_us)) for start_us, end_us in spans)
