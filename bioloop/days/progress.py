"""How far a day has come: its `day.json`, and what the records and the ledger add to that."""

import time
from pathlib import Path

from pydantic import ConfigDict, Field

from bioloop.calibration.profile import read_stored, write_stored
from bioloop.calibration.results import RecordPath, Stored
from bioloop.days.plan import DayPlan, Step
from bioloop.record.dose import DoseLedger
from bioloop.record.manifest import MANIFEST
from bioloop.record.session import opened
from bioloop.storage import culture_folder

PROGRESS, LATEST = "day.json", "latest-day.json"


class StepProgress(Stored):
    model_config = ConfigDict(frozen=False)

    kind: str
    table: str
    """The step as it was typed when last begun, as JSON."""
    started_s: float = Field(default_factory=time.time)
    records: list[str] = Field(default_factory=list)
    """Relative to the day's folder. Each is listed before it exists, so none goes uncounted."""
    outcome: str | None = None
    """None until the step is done."""


class Progress(Stored):
    model_config = ConfigDict(frozen=False)

    plan: str
    culture: str
    virtual_time: bool
    started_s: float = Field(default_factory=time.time)
    updated_s: float = Field(default_factory=time.time)
    ledger_start_s: float | None = None
    """When the first step began, by the ledger's clock, which virtual time runs ahead."""
    steps: list[StepProgress] = Field(default_factory=list)
    """Those that have begun."""
    stop_reason: str = "unfinished"
    """That stays while the day runs, and after it was killed."""
    stop_detail: str = ""

    @classmethod
    def load(cls, directory: Path) -> "Progress":
        return read_stored(cls, directory / PROGRESS)

    def save(self, directory: Path) -> None:
        self.updated_s = time.time()
        write_stored(directory / PROGRESS, self)

    def of(self, step: Step) -> StepProgress | None:
        return self.steps[step.number - 1] if step.number <= len(self.steps) else None

    def outcome_of(self, step: Step) -> str | None:
        begun = self.of(step)
        return begun.outcome if begun else None

    def first_difference(self, plan: DayPlan) -> int | None:
        """A step that is done must stay as it was. One that was only begun must keep its kind."""
        for index, begun in enumerate(self.steps):
            step = plan.steps[index] if index < len(plan.steps) else None
            if not step or step.kind != begun.kind or (begun.outcome and step.text != begun.table):
                return index + 1
        return None


class _Latest(Stored):
    directory: RecordPath


def latest_day(culture: str) -> Path | None:
    """The folder of the culture's latest day, wherever `--out` put it."""
    path = culture_folder(culture) / LATEST
    directory = read_stored(_Latest, path).directory if path.exists() else None
    return directory if directory and (directory / PROGRESS).exists() else None


def mark_latest(culture: str, directory: Path) -> None:
    write_stored(culture_folder(culture) / LATEST, _Latest(directory=directory))


def minutes_given(directory: Path, ledger: DoseLedger) -> float:
    """The most that the culture can have had from the records in and under `directory`.

    A crash cuts a record short, by an unknown length if the power failed. The ledger is on the
    disk before the pulses, so it errs the other way, by a minute at most.
    """
    by_record: dict[Path, float] = {}
    for dose in ledger.doses.values():
        if (record := Path(dose.record)).is_relative_to(directory):
            by_record[record] = by_record.get(record, 0) + (dose.end_s - dose.start_s) / 60
    for path in directory.rglob(MANIFEST):
        if session := opened(path.parent):
            recorded = sum(end_s - start_s for start_s, end_s in session.recorded_spans_s) / 60
            by_record[path.parent] = max(recorded, by_record.get(path.parent, 0))
    return sum(by_record.values())
