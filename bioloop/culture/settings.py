"""The kinds of simulated culture, and the settings that a session may give one."""

from pathlib import Path

from pydantic import Field

from bioloop.errors import InputError
from bioloop.settings import Settings

KINDS = ("mature", "young", "plastic", "blocked", "unresponsive", "empty")
MAX_CELLS = 100_000
_WITHOUT_EFFECT = {"unresponsive": ("evoked_gain",), "empty": ("evoked_gain", "cells", "drift")}


class CultureSettings(Settings):
    evoked_gain: float = Field(1.0, ge=0, le=4)
    """Scales the chance that a pulse fires a cell. Above 1 is louder than published cultures."""
    cells: int | None = Field(None, ge=500, le=MAX_CELLS)
    """By default, enough to cover the array: 1,000 on the standard grid."""
    probe_file: Path | None = None
    """A probeinterface JSON file with the electrodes, in place of the standard grid."""
    artifact_tail_scale: float = Field(1.0, ge=0.1, le=20)
    """Stretches stimulus artifacts, which otherwise end within 3.5 ms."""
    drift: float = Field(1.0, ge=0, le=5)
    """Scales the slow change of each electrode's contact with the cells. 0 holds it still."""

    def check_for(self, kind: str) -> None:
        """Refuse an unknown kind, or a setting that this kind would ignore."""
        if kind not in KINDS:
            raise InputError(f"unknown kind of culture {kind!r}; allowed: {', '.join(KINDS)}")
        self.refuse_unused(_WITHOUT_EFFECT.get(kind, ()), f"on sim:{kind}", prefix="driver.")
