"""The `[calibration]` settings, and the pulses that they come to on one array."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import Capabilities
from bioloop.rig.limits import amplitude_ceiling
from bioloop.rig.signals import Purpose, biphasic
from bioloop.rig.slots import slot_us_for
from bioloop.settings import Settings, parse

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

    def after(self, earlier: "CalibrationSettings | None") -> "CalibrationSettings":
        """A culture keeps its own, such as a lowered amplitude. Only `force` must be said again."""
        kept = earlier.model_dump(exclude={"force"}) if earlier else {}
        typed = self.model_dump(exclude_unset=True)
        return parse(CalibrationSettings, kept | typed, prefix="calibration")

    def site_counts(self, device: Capabilities) -> tuple[int, int]:
        """The most that encode, and the most that are set aside for feedback, on this device."""
        if device.most_sites is None:
            return self.encoding_sites, self.feedback_sites
        feedback = min(self.feedback_sites, device.most_sites // 4)
        return min(self.encoding_sites, device.most_sites - feedback), feedback


def whole_steps(device: Capabilities, low_ua: float, high_ua: float) -> tuple[int, int]:
    """The fewest and most current steps in a range. A device that stores pulses takes the most."""
    fewest = math.ceil(round(max(low_ua, device.weakest_ua) / device.current_step_ua, 6))
    most = math.floor(round(high_ua / device.current_step_ua, 6))
    return max(fewest, most) if device.armed_sites else fewest, most


def nc_per_minute(amplitude_ua: float, phase_us: int, slot_us: int) -> float:
    """On an electrode that has that pulse in every slot."""
    return amplitude_ua * phase_us / 1000 * 60e6 / slot_us


@dataclass(frozen=True)
class Stimulus:
    """The settings after the device's rounding, within the array's limits."""

    levels_ua: tuple[float, ...]
    """Rising. A device with coarse current steps has fewer; one that stores its pulses has one."""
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
        phase, step_ua = ("calibration.phase_us", phase_us), device.current_step_ua
        pace = 60e6 / slot_us, (settings.search_s + settings.twin_probes_s) / 60
        top_ua, ceiling = amplitude_ceiling(limits, array.info.geometry, phase, *pace)
        if top_ua >= settings.max_amplitude_ua - 1e-9:
            top_ua, ceiling = settings.max_amplitude_ua, "calibration.max_amplitude_ua"
        elif "max_amplitude_ua" in chosen:
            raise InputError(
                f"calibration.max_amplitude_ua is {settings.max_amplitude_ua:g}; allowed: up to "
                f"{top_ua:.3g} ({ceiling})"
            )
        fewest, most = whole_steps(device, settings.min_amplitude_ua, top_ua)
        if most < fewest:
            raise InputError(
                f"no pulse fits between calibration.min_amplitude_ua, "
                f"{settings.min_amplitude_ua:g} µA, and the {top_ua:.3g} µA that {ceiling} allows, "
                f"in this array's steps of {step_ua:g} µA from {device.weakest_ua:g} µA"
            )
        steps = np.unique(np.linspace(fewest, most, LEVELS).round())
        return cls(tuple((steps * step_ua).round(6).tolist()), phase_us, slot_us)

    def level(self, from_top: int) -> float:
        """Counted as if there were all four."""
        return self.levels_ua[round((len(self.levels_ua) - 1) * (1 - from_top / (LEVELS - 1)))]
