"""How a session went."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Summary:
    directory: Path
    stop_reason: str
    """`completed`, or why it ended early."""
    stop_detail: str
    array: str
    simulated: bool
    virtual_time: bool
    culture: str | None
    control: str | None
    seed: int
    ticks: int
    late_ticks: int
    """Skipped by an overrun, or sent too late to be delivered."""
    lost_ticks: int
    refused_ticks: int
    play_minutes: float
    culture_minutes: float
    """Play, plus this run's calibration, drift check or baseline."""
    wall_s: float
    hits: int
    misses: int
    hit_rate: float | None
    pulses: int
    spikes: int
    max_dose_nc: float
    """On any one electrode, on the last day."""
    pretraining: dict[str, Any]
    updates: int
    learner_failure: str | None
    timing: dict[str, dict[str, float]]

    @property
    def completed(self) -> bool:
        return self.stop_reason == "completed"
