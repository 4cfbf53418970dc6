"""The `[calibration]` settings, and the pulses that they come to on one array."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.limits import electrode_capacity_nc
from bioloop.rig.signals import Purpose, biphasic
from bioloop.rig.slots import slot_us_for
from bioloop.settings import Settings

TICK_US = 100_000
LEVELS = 4


class CalibrationSettings(Settings):
    baseline_s: float = Field(default=25, ge=5, le=600)
    """Listening, before any pulse."""
    search_s: float = Field(default=100, ge=20, le=600)
    """Finding and comparing stimulation sites. A weak culture gains from more."""
    twin_probes_s: float = Field(default=75, ge=10, le=600)
    """Play-like pulses on the chosen sites, for the twin and the drift check to start from."""
    encoding_sites: int = Field(default=10, ge=2, le=32)
    """Fewer are chosen if fewer respond."""
    feedback_sites: int = Field(default=2, ge=1, le=8)
    """Fewer are chosen if fewer respond."""
    readout_electrodes: int = Field(default=64, ge=2, le=1024)
    """The most that are read."""
    min_amplitude_ua: float = Field(default=1.0, gt=0, le=3)
    """The weakest pulse."""
    max_amplitude_ua: float = Field(default=2.5, gt=0, le=3)
    """The strongest pulse. Left at its default, it gives way to a lower safety limit."""
    min_frequency_hz: float = Field(default=4, ge=0, le=100)
    """The lowest pulse rate in play."""
    max_frequency_hz: float = Field(default=40, ge=5, le=100)
    """The highest pulse rate in play. One slot lasts 1 / this."""
    phase_us: int = Field(default=120, ge=20, le=1000)
    """The width of each of a pulse's two phases."""
    force: bool = False
    """Wire a dish that is silent or does not respond, to serve as a negative control."""

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for name in ("amplitude_ua", "frequency_hz"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if low > high:
                raise InputError(
                    f"calibration.min_{name} is {low:g}; allowed: up to max_{name}, {high:g}"
                )
        return self


@dataclass(frozen=True)
class Stimulus:
    """The settings after the device's rounding, within the array's limits."""

    levels_ua: tuple[float, ...]
    """Rising. A device with coarse current steps has fewer than four."""
    phase_us: int
    slot_us: int

    @classmethod
    def on(cls, array: Array, settings: CalibrationSettings) -> Self:
        device, limits = array.info.capabilities, array.limits
        slot_us = slot_us_for(settings.max_frequency_hz, device.time_step_us)
        if settings.max_frequency_hz > limits.pulse_rate_hz:
            raise InputError(
                f"calibration.max_frequency_hz is {settings.max_frequency_hz:g}; allowed: up to "
                f"limits.pulse_rate_hz, {limits.pulse_rate_hz:g}"
            )
        phase_us = device.rounded(biphasic(0, 0, 1, settings.phase_us, Purpose.PROBE)).first_us
        chosen = {
            name
            for name, field in type(settings).model_fields.items()
            if getattr(settings, name) != field.default
        }
        if "phase_us" in chosen and phase_us != settings.phase_us:
            raise InputError(
                f"calibration.phase_us is {settings.phase_us}; allowed on this array: multiples "
                f"of {device.phase_step_us}"
            )
        if not 0 < phase_us <= limits.phase_us:
            raise InputError(
                f"calibration.phase_us comes to {phase_us} µs on this array; allowed: "
                f"{device.phase_step_us} to {limits.phase_us:g}"
            )
        per_nc, pulses_per_minute = 1000 / phase_us, math.ceil(60e6 / slot_us)
        ceilings_ua = {
            "calibration.max_amplitude_ua": settings.max_amplitude_ua,
            "limits.amplitude_ua": limits.amplitude_ua,
            "limits.charge_per_phase_nc": limits.charge_per_phase_nc * per_nc,
            "limits.dose_per_minute_nc": limits.dose_per_minute_nc / pulses_per_minute * per_nc,
            "the electrodes' charge density": electrode_capacity_nc(array.info.geometry) * per_nc,
        }
        ceiling, step_ua = min(ceilings_ua, key=ceilings_ua.__getitem__), device.current_step_ua
        if "max_amplitude_ua" in chosen and ceilings_ua[ceiling] < settings.max_amplitude_ua - 1e-9:
            raise InputError(
                f"calibration.max_amplitude_ua is {settings.max_amplitude_ua:g}; allowed: up to "
                f"{ceilings_ua[ceiling]:.3g} ({ceiling})"
            )
        fewest = math.ceil(round(settings.min_amplitude_ua / step_ua, 6))
        most = math.floor(round(ceilings_ua[ceiling] / step_ua, 6))
        if most < fewest:
            raise InputError(
                f"no pulse fits between calibration.min_amplitude_ua, "
                f"{settings.min_amplitude_ua:g} µA, and the {ceilings_ua[ceiling]:.3g} µA that "
                f"{ceiling} allows, in this array's steps of {step_ua:g} µA"
            )
        steps = np.unique(np.linspace(fewest, most, LEVELS).round())
        return cls(tuple((steps * step_ua).round(6).tolist()), phase_us, slot_us)

    def level(self, from_top: int) -> float:
        """Counted as if there were all four."""
        return self.levels_ua[round((len(self.levels_ua) - 1) * (1 - from_top / (LEVELS - 1)))]
