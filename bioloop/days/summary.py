"""What a day will take, and how it went."""

from dataclasses import dataclass
from pathlib import Path

REPORT = "report.html"


@dataclass(frozen=True)
class StepSummary:
    number: int
    do: str
    done: bool
    text: str
    """The outcome once it is done, and until then what is planned."""
    minutes: float
    culture_minutes: float
    charge_nc: float
    """These three are the most that was foreseen at this start: 0 for a step done earlier."""
    records: list[Path]


@dataclass(frozen=True)
class Outline:
    directory: Path
    array: str
    culture: str
    simulated: bool
    virtual_time: bool
    rehearsal: bool
    resumed: bool
    steps: list[StepSummary]
    planned_minutes: float
    """From now to the end, with a guess for the computing."""
    planned_culture_minutes: float
    planned_charge_nc: float
    """The most on any one electrode."""
    daily_limit_minutes: float
    minutes_used_before: float
    """By the culture's ledger, in the 24 hours before this start."""
    notes: list[str]


@dataclass(frozen=True)
class DaySummary(Outline):
    stop_reason: str
    """`completed`, `previewed`, or why the day ended early."""
    stop_detail: str
    culture_minutes: float
    """What the culture's ledger has gained since the day began, earlier starts included."""

    @property
    def completed(self) -> bool:
        return self.stop_reason == "completed"
