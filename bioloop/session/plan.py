"""From settings and a calibration to the pulses of one session, refusing any unsafe ones."""

import math
from dataclasses import dataclass, replace
from typing import Any

from bioloop.calibration.settings import CalibrationSettings
from bioloop.errors import InputError
from bioloop.feedback.settings import (
    MAX_BURST_PULSES,
    MAX_BURST_S,
    MAX_EVENTS_PER_MINUTE,
    MEAN_BURST_HZ,
    FeedbackSettings,
)
from bioloop.loop.pacer import default_lead_us, shortest_lead_us
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import electrode_capacity_nc
from bioloop.rig.slots import slot_us_for
from bioloop.rig.wiring import Wiring
from bioloop.session.settings import SessionSettings, StimulationSettings

ROLES = ("encoding", "feedback", "readout")
NOMINAL_BLANK_US = 4000


@dataclass(frozen=True)
class Plan:
    wiring: Wiring
    min_frequency_hz: float
    max_frequency_hz: float
    period_us: int
    lead_us: int


def calibration_settings(settings: SessionSettings) -> CalibrationSettings:
    """For a dish that calibrates itself: its probes keep to the session's ranges."""
    given = settings.stimulation.model_dump(exclude_none=True)
    shared = {key: given[key] for key in given.keys() & CalibrationSettings.model_fields}
    shared.pop("readout_electrodes", None)
    return settings.calibration.model_copy(update=shared)


def nominal_wiring(geometry: Geometry, settings: CalibrationSettings, step_us: int) -> Wiring:
    """The last electrodes stimulate and the others are read, with nothing known of the dish."""
    usable = geometry.usable
    sites = max(1, min(settings.encoding_sites, len(usable) - 2 * settings.feedback_sites))
    first_site = len(usable) - sites
    first_feedback = max(1, first_site - settings.feedback_sites)
    slot_us = slot_us_for(settings.max_frequency_hz, step_us)
    return Wiring(
        encoding=usable[first_site:],
        readout=usable[:first_feedback],
        feedback=usable[first_feedback:first_site],
        min_amplitudes_ua=(settings.min_amplitude_ua,) * sites,
        max_amplitudes_ua=(settings.max_amplitude_ua,) * sites,
        feedback_amplitude_ua=settings.max_amplitude_ua,
        phase_us=settings.phase_us,
        slot_us=slot_us,
        blank_us=NOMINAL_BLANK_US,
        count_until_us=slot_us,
    )


def make_plan(
    settings: SessionSettings, array: Array, chosen: Wiring, calibrated: CalibrationSettings
) -> Plan:
    """Raises `InputError` if the worst that the policy could ask for would pass a limit."""
    given, step_us = settings.stimulation, array.info.capabilities.time_step_us
    low_hz = (
        calibrated.min_frequency_hz if given.min_frequency_hz is None else given.min_frequency_hz
    )
    high_hz = given.max_frequency_hz or calibrated.max_frequency_hz
    wiring = _overridden(chosen, given, slot_us_for(high_hz, step_us))
    wiring.check(array.info.geometry)
    _at_most("stimulation.min_frequency_hz", low_hz, high_hz, "the highest frequency")
    for low_ua, high_ua in zip(wiring.min_amplitudes_ua, wiring.max_amplitudes_ua, strict=True):
        _at_most("stimulation.min_amplitude_ua", low_ua, high_ua, "the highest amplitude")
    _check_device_steps(wiring, array.info)
    _check_limits(settings, array, wiring, high_hz)
    _check_named_electrodes(settings)

    period_us = round(1e6 / settings.tick_hz / step_us) * step_us
    feedback_hz = _fastest_feedback_hz(settings.feedback, array.limits.pulse_rate_hz)
    pulses_per_s = max(len(wiring.encoding) * high_hz, len(wiring.feedback) * feedback_hz)
    array.driver.check_session(period_us, pulses_per_s)
    if settings.minutes * 60e6 < period_us:
        raise InputError(f"minutes is {settings.minutes:g}; allowed: from one tick's length")
    lead_us = default_lead_us(array, period_us, pulses_per_s)
    if settings.lead_ms:
        lead_us = round(settings.lead_ms * 1000)
        if lead_us < (shortest_us := shortest_lead_us(array, period_us, pulses_per_s)):
            raise InputError(
                f"lead_ms is {settings.lead_ms:g}; allowed here: from {shortest_us / 1e3:g}"
            )
    # A slot is whole time steps, so the highest rate may be a hair under the one asked for.
    high_hz = 1e6 / wiring.slot_us
    return Plan(wiring, min(low_hz, high_hz), high_hz, period_us, lead_us + -lead_us % step_us)


def _overridden(chosen: Wiring, given: StimulationSettings, slot_us: int) -> Wiring:
    named = {role: getattr(given, f"{role}_electrodes") for role in ROLES}
    taken = {electrode for electrodes in named.values() for electrode in electrodes or ()}
    roles: dict[str, Any] = {
        role: named[role] or tuple(e for e in getattr(chosen, role) if e not in taken)
        for role in ROLES
    }
    spare = [electrode for electrode in roles["readout"] if electrode not in taken]
    if not roles["feedback"] and spare:
        roles |= {"feedback": (spare[-1],), "readout": tuple(spare[:-1])}
    lows = dict(zip(chosen.encoding, chosen.min_amplitudes_ua, strict=True))
    highs = dict(zip(chosen.encoding, chosen.max_amplitudes_ua, strict=True))
    high_ua = [
        given.max_amplitude_ua or highs.get(e, max(highs.values())) for e in roles["encoding"]
    ]
    low_ua = [given.min_amplitude_ua or lows.get(e, min(lows.values())) for e in roles["encoding"]]
    feedback_ua = min(chosen.feedback_amplitude_ua, given.max_amplitude_ua or math.inf)
    until_us = chosen.count_until_us if slot_us == chosen.slot_us else slot_us
    return replace(
        chosen,
        **roles,
        min_amplitudes_ua=tuple(low_ua),
        max_amplitudes_ua=tuple(high_ua),
        feedback_amplitude_ua=given.feedback_amplitude_ua or feedback_ua,
        phase_us=given.phase_us or chosen.phase_us,
        slot_us=slot_us,
        blank_us=chosen.blank_us if given.blank_ms is None else round(given.blank_ms * 1000),
        count_until_us=round(given.count_until_ms * 1000) if given.count_until_ms else until_us,
    )


def _at_most(key: str, value: float, highest: float, because: str) -> None:
    if value > highest * (1 + 1e-9):
        raise InputError(f"{key} is {value:g}; allowed: up to {highest:.4g} ({because})")


def _fastest_feedback_hz(feedback: FeedbackSettings, limit_hz: float) -> float:
    rates_hz = [signal.frequency_hz * signal.caps[0] for signal in feedback.signals().values()]
    by_trigger = {"hit_miss": feedback.hit_hz, "own": limit_hz}
    return min(max([by_trigger.get(feedback.trigger, 0), *rates_hz]), limit_hz)


def _check_named_electrodes(settings: SessionSettings) -> None:
    named = [
        (f"feedback.{name}.electrodes", signal.electrodes or (), "feedback")
        for name, signal in settings.feedback.signals().items()
    ]
    named += [("fixed.regions", region, "readout") for region in settings.fixed.regions or ()]
    for key, electrodes, role in named:
        if stray := set(electrodes) - set(
            getattr(settings.stimulation, f"{role}_electrodes") or ()
        ):
            raise InputError(
                f"{key} holds {min(stray)}; name it in stimulation.{role}_electrodes as well"
            )


def _check_device_steps(wiring: Wiring, info: ArrayInfo) -> None:
    device = info.capabilities
    for key, values, step in (
        ("phase_us", [wiring.phase_us], device.phase_step_us),
        ("min_amplitude_ua", wiring.min_amplitudes_ua, device.current_step_ua),
        ("max_amplitude_ua", wiring.max_amplitudes_ua, device.current_step_ua),
        ("feedback_amplitude_ua", [wiring.feedback_amplitude_ua], device.current_step_ua),
    ):
        for value in values:
            if not math.isclose(value, round(value / step) * step):
                raise InputError(
                    f"stimulation.{key} is {value:g}; allowed on array {info.name}: multiples "
                    f"of {step:g}"
                )


def _check_limits(settings: SessionSettings, array: Array, wiring: Wiring, high_hz: float) -> None:
    limits, feedback = array.limits, settings.feedback
    _at_most("stimulation.phase_us", wiring.phase_us, limits.phase_us, "limits.phase_us")
    rates_hz = {"stimulation.max_frequency_hz": high_hz}
    doses = [("max_amplitude_ua", max(wiring.max_amplitudes_ua), 60e6 / wiring.slot_us)]
    per_minute, signals = 0.0, feedback.signals()
    if feedback.answers("hit_miss"):
        rates_hz |= {"feedback.hit_hz": feedback.hit_hz, "feedback.miss_hz": feedback.miss_hz}
        trains = (feedback.hit_hz, feedback.hit_ms), (feedback.miss_hz, feedback.miss_ms)
        per_minute = max(hz * min(60, MAX_EVENTS_PER_MINUTE * ms / 1000) for hz, ms in trains)
    if signals or feedback.answers("own"):
        # Burst upon burst, and one more that straddles the minute's edge.
        per_minute += 60 * MEAN_BURST_HZ + MAX_BURST_PULSES
    if per_minute:
        doses.append(("feedback_amplitude_ua", wiring.feedback_amplitude_ua, per_minute))
    for name, signal in signals.items():
        key, rate_hz = f"feedback.{name}", signal.frequency_hz
        rates_hz[f"{key}.frequency_hz"] = rate_hz
        _at_most(f"{key}.pulses", signal.pulses, MAX_BURST_S * rate_hz, f"{MAX_BURST_S} s of them")
        top = wiring.feedback_amplitude_ua, "stimulation.feedback_amplitude_ua"
        _at_most(f"{key}.amplitude_ua", signal.amplitude_ua or 0, *top)
    for key, rate_hz in rates_hz.items():
        _at_most(key, rate_hz, limits.pulse_rate_hz, "limits.pulse_rate_hz")
    minutes = min(settings.minutes, limits.session_minutes, limits.daily_minutes)
    ua_per_nc = 1000 / wiring.phase_us
    for key, amplitude_ua, per_minute in doses:
        pulses = (
            f"up to {per_minute:.0f} pulses a minute of stimulation.phase_us = {wiring.phase_us}"
        )
        phase = f"at stimulation.phase_us = {wiring.phase_us}"
        ceilings_nc = {
            "limits.amplitude_ua": limits.amplitude_ua / ua_per_nc,
            f"limits.charge_per_phase_nc, {phase}": limits.charge_per_phase_nc,
            f"the electrodes' charge density, {phase}": electrode_capacity_nc(array.info.geometry),
            f"limits.dose_per_minute_nc, at {pulses}": (
                limits.dose_per_minute_nc / math.ceil(per_minute)
            ),
            f"limits.dose_per_session_nc, over {minutes:g} minutes at {pulses}": (
                limits.dose_per_session_nc / math.ceil(per_minute * minutes)
            ),
        }
        because = min(ceilings_nc, key=ceilings_nc.__getitem__)
        _at_most(f"stimulation.{key}", amplitude_ua, ceilings_nc[because] * ua_per_nc, because)
