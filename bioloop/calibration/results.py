"""What a calibration and a drift check find. Both are stored as JSON."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer

from bioloop.calibration.electrodes import FAULTY, Condition
from bioloop.calibration.settings import CalibrationSettings
from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry
from bioloop.rig.health import Baseline
from bioloop.rig.stop import Stop
from bioloop.rig.wiring import Wiring
from bioloop.storage import home


def _from_home(path: Path) -> str:
    return str(path.relative_to(home()) if path.is_relative_to(home()) else path)


RecordPath = Annotated[
    Path, AfterValidator(lambda path: home() / path), PlainSerializer(_from_home)
]
"""Stored relative to BIOLOOP_HOME when inside it, so that the whole folder can be moved."""


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Curve(Stored):
    """Spikes evoked per pulse at each amplitude, on the site's targets off the shortlist."""

    amplitudes_ua: tuple[float, ...]
    spikes: tuple[float, ...]
    errors: tuple[float, ...]


class Reference(Stored):
    """A site's effect in play on a weighted sum of readout electrodes, for the drift check."""

    weights: dict[int, float]
    strength: float
    error: float


class Site(Stored):
    """A probed electrode. Only those on the shortlist get a curve and a trial at play rates."""

    electrode: int
    responsive: bool
    strongest_pulse_ua: float
    targets: dict[int, float]
    """By electrode, what a strong pulse at a low rate adds to its chance of firing."""
    latency_ms: float | None
    """To the likeliest target."""
    burst_chance: float
    sets_off_bursts: bool
    curve: Curve | None = None
    following: float | None = None
    """The response at play rates as a share of that at a low rate. Below 1 is fatigue."""
    reference: Reference | None = None


class Outcome(Stored):
    record: RecordPath
    started: str
    minutes: float
    """On the culture, listening included."""
    simulated: bool
    stop_reason: str
    stop_detail: str
    reasons: tuple[str, ...]
    baseline: Baseline | None

    def raise_if_cut_short(self) -> None:
        if self.stop_reason != "completed":
            raise Stop(self.stop_reason, f"{self.stop_detail}; the data is kept in {self.record}")

    def _summary(self) -> dict[str, Any]:
        return {
            "reasons": list(self.reasons),
            "simulated": self.simulated,
            "culture_minutes": round(self.minutes, 3),
            "stop_reason": self.stop_reason,
            "directory": str(self.record),
        }


class Calibration(Outcome):
    culture: str | None
    array: str
    geometry: Geometry
    settings: CalibrationSettings
    seed: int
    usable: bool
    """False for a forced dish too, although that has a wiring."""
    wiring: Wiring | None
    activity: dict[str, int | float | None]
    """The baseline's measures, as `bioloop analyze` gives them."""
    conditions: tuple[Condition, ...]
    """By electrode."""
    artifact_tail_us: int | None
    sites: tuple[Site, ...]
    bits: float | None
    """Estimated to cross the culture in four slots, from encoding sites to readout."""
    evoked_by_latency: tuple[float, ...]
    """Spikes per encoding pulse in each half millisecond of the slot, in play."""

    @property
    def digest(self) -> str:
        """Of what was found, so the same wherever and whenever it is stored."""
        found = self.model_dump_json(exclude={"record", "started"})
        return hashlib.sha256(found.encode()).hexdigest()[:16]

    @property
    def report(self) -> Path:
        return self.record / "report.html"

    def electrodes_that_are(self, condition: Condition) -> list[int]:
        return [electrode for electrode, found in enumerate(self.conditions) if found == condition]

    def require_wiring(self) -> Wiring:
        """Raises `Stop` if the calibration was cut short, and `InputError` if it was refused."""
        self.raise_if_cut_short()
        if self.wiring is None:
            raise InputError(
                f"the culture is not usable: {'; '.join(self.reasons)}. "
                f"The data is kept in {self.record}"
            )
        return self.wiring

    def summary(self) -> dict[str, Any]:
        return {
            "culture": self.culture,
            "usable": self.usable,
            **self._summary(),
            "digest": self.digest,
            "wiring": self.wiring and asdict(self.wiring),
            "responsive_sites": sum(site.responsive for site in self.sites),
            **{f"{fault}_electrodes": self.electrodes_that_are(fault) for fault in FAULTY},
            "artifact_tail_us": self.artifact_tail_us,
            "bits": self.bits,
            "activity": self.activity,
        }


class SiteDrift(Stored):
    electrode: int
    ratio: float
    """Today's response over the calibration's."""
    error: float
    changed: bool


class DriftCheck(Outcome):
    calibration_digest: str
    sites: tuple[SiteDrift, ...]
    """The encoding sites whose response was clear enough at calibration to compare with."""
    artifacts_outlast_blank: bool
    """If so, play would leak past the culture: calibrate again."""

    @property
    def changed(self) -> tuple[int, ...]:
        return tuple(site.electrode for site in self.sites if site.changed)

    @property
    def passed(self) -> bool:
        return self.stop_reason == "completed" and not self.reasons

    def summary(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "changed_sites": list(self.changed),
            "artifacts_outlast_blank": self.artifacts_outlast_blank,
            **self._summary(),
            "sites": [site.model_dump() for site in self.sites],
        }
