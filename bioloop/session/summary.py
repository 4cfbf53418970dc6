"""How a session went."""

from collections.abc import Mapping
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
    paused_ticks: int
    """By the operator. They count toward `play_minutes`, since the session's clock runs on."""
    play_minutes: float
    culture_minutes: float
    """Play, plus this run's calibration, drift check or baseline."""
    wall_s: float
    hits: int
    misses: int
    hit_rate: float | None
    episodes: int
    mean_score: float | None
    """Of the finished episodes."""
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


def score_text(counts: Mapping[str, Any]) -> str:
    """From a summary's fields: balls if the game has them, and otherwise episodes."""
    if balls := counts["hits"] + counts["misses"]:
        return f"{counts['hits']} of {balls} balls hit ({counts['hits'] / balls:.0%})"
    if counts["episodes"]:
        return f"{counts['mean_score']:.4g} an episode, over {counts['episodes']}"
    return "none yet"
