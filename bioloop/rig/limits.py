"""Safety limits. A default is also a ceiling: a session or device can only lower it.

docs/safety.md gives the source of each figure.
"""

import math
from dataclasses import dataclass, fields
from typing import ClassVar

from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry

# Reversible charge injection, negative phase first: the low end of each published range.
CHARGE_DENSITY_UC_PER_CM2 = {"tin": 900.0, "pt": 100.0}
# Net charge allowed, as a share of the first phase.
IMBALANCE = 0.01
# No lease ends further ahead than this, so a dead host means a silent array.
MAX_LEASE_US = 1_250_000


@dataclass(frozen=True)
class Limits:
    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    amplitude_ua: float = 3.0
    """Current in either phase."""
    phase_us: float = 1000.0
    """Width of either phase."""
    charge_per_phase_nc: float = 2.0
    """Current times width, in either phase."""
    pulse_rate_hz: float = 200.0
    """On one electrode, between any two pulses."""
    dose_per_minute_nc: float = 1000.0
    """First-phase charge on one electrode in any 60 s."""
    dose_per_session_nc: float = 70_000.0
    """First-phase charge on one electrode in a session."""
    session_minutes: float = 90.0
    """From a session's first pulse to its last."""
    daily_minutes: float = 90.0
    """Stimulation of one culture in any 24 hours, over all sessions and calibrations."""

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not 0 < value <= getattr(Limits, limit.name):
                raise InputError(
                    f"limits.{limit.name} is {value:g}; allowed: above 0, up to {limit.default:g} "
                    "(a limit can be lowered, never raised)"
                )

    def tightened_by(self, other: "Limits") -> "Limits":
        """The stricter of each pair of limits."""
        names = [limit.name for limit in fields(self)]
        return Limits(**{name: min(getattr(self, name), getattr(other, name)) for name in names})


def electrode_capacity_nc(geometry: Geometry) -> float:
    """The most charge per phase that the electrodes' area and material allow."""
    density = CHARGE_DENSITY_UC_PER_CM2.get((geometry.material or "").lower())
    if geometry.area_um2 is None or density is None:
        raise InputError(
            f"array {geometry.name} has electrode area {geometry.area_um2 or 'unknown'} and "
            f"material {geometry.material or 'unknown'}; stimulation needs the area in µm² and "
            "a material of TiN or Pt, to limit charge density"
        )
    return density * geometry.area_um2 * 1e-5


def amplitude_ceiling(
    limits: Limits,
    geometry: Geometry,
    phase: tuple[str, int],
    pulses_per_minute: float,
    minutes: float | None = None,
) -> tuple[float, str]:
    """The strongest pulse in µA that one electrode can be given so often, and what limits it.

    `phase` is the key that sets the width of a phase, and that width in µs.
    """
    width, ua_per_nc = "{} = {}".format(*phase), 1000 / phase[1]
    pulses = f"up to {pulses_per_minute:.0f} pulses a minute of {width}"
    ceilings_nc = {
        "limits.amplitude_ua": limits.amplitude_ua / ua_per_nc,
        f"limits.charge_per_phase_nc, at {width}": limits.charge_per_phase_nc,
        f"the electrodes' charge density, at {width}": electrode_capacity_nc(geometry),
        f"limits.dose_per_minute_nc, at {pulses}": (
            limits.dose_per_minute_nc / math.ceil(pulses_per_minute)
        ),
    }
    if minutes:
        ceilings_nc[f"limits.dose_per_session_nc, over {minutes:g} minutes at {pulses}"] = (
            limits.dose_per_session_nc / math.ceil(pulses_per_minute * minutes)
        )
    because = min(ceilings_nc, key=ceilings_nc.__getitem__)
    return ceilings_nc[because] * ua_per_nc, because
