"""From settings and a calibration to the pulses of one session, refusing any unsafe ones."""

import math
from dataclasses import dataclass, replace
from typing import Any

from bioloop.calibration.settings import CalibrationSettings, whole_steps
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
from bioloop.rig.limits import amplitude_ceiling
from bioloop.rig.signals import Purpose, biphasic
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


def nominal_wiring(info: ArrayInfo, settings: CalibrationSettings) -> Wiring:
    """The last electrodes stimulate and the others are read, with nothing known of the dish."""
    device = info.capabilities
    usable = sorted(info.geometry.usable, key=lambda electrode: electrode in device.sites)
    sites, feedback_sites = settings.site_counts(device)
    sites = max(1, min(sites, len(usable) - 2 * feedback_sites))
    first_site = len(usable) - sites
    first_feedback = max(1, first_site - feedback_sites)
    slot_us = slot_us_for(settings.max_frequency_hz, device.time_step_us)
    steps = whole_steps(device, settings.min_amplitude_ua, settings.max_amplitude_ua)
    low_ua, high_ua = (round(count * device.current_step_ua, 6) for count in steps)
    return Wiring(
        encoding=tuple(usable[first_site:]),
        readout=tuple(usable[:first_feedback]),
        feedback=tuple(usable[first_feedback:first_site]),
        min_amplitudes_ua=(low_ua,) * sites,
        max_amplitudes_ua=(high_ua,) * sites,
        feedback_amplitude_ua=high_ua,
        phase_us=device.rounded(biphasic(0, 0, 1, settings.phase_us, Purpose.PROBE)).first_us,
        slot_us=slot_us,
        blank_us=NOMINAL_BLANK_US + device.timing_us,
        count_until_us=slot_us,
    )


def make_plan(
    settings: SessionSettings, array: Array, chosen: Wiring, calibrated: CalibrationSettings
) -> Plan:
    """Raises `InputError` if the worst that the policy could ask for would pass a limit."""
    given, device = settings.stimulation, array.info.capabilities
    step_us = device.time_step_us
    low_hz = (
        calibrated.min_frequency_hz if given.min_frequency_hz is None else given.min_frequency_hz
    )
    high_hz = given.max_frequency_hz or calibrated.max_frequency_hz
    wiring = _overridden(chosen, given, slot_us_for(high_hz, step_us), array.info)
    wiring.check(array.info.geometry, device.shares_sites)
    _at_most("stimulation.min_frequency_hz", low_hz, high_hz, "the highest frequency")
    for low_ua, high_ua in zip(wiring.min_amplitudes_ua, wiring.max_amplitudes_ua, strict=True):
        _at_most("stimulation.min_amplitude_ua", low_ua, high_ua, "the highest amplitude")
    wiring.check_deliverable(array.info)
    _check_limits(settings, array, wiring, high_hz)
    _check_named_electrodes(settings)

    period_us = round(1e6 / settings.tick_hz / step_us) * step_us
    feedback_hz = _fastest_feedback_hz(settings.feedback, array.limits.pulse_rate_hz)
    feedback_sites = len(settings.feedback.tops_ua(wiring))
    pulses_per_s = max(len(wiring.encoding) * high_hz, feedback_sites * feedback_hz)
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


def _overridden(
    chosen: Wiring, given: StimulationSettings, slot_us: int, info: ArrayInfo
) -> Wiring:
    device, usable = info.capabilities, info.geometry.usable
    named = {role: getattr(given, f"{role}_electrodes") for role in ROLES}
    taken = {electrode for electrodes in named.values() for electrode in electrodes or ()}
    roles: dict[str, Any] = {
        role: named[role] or tuple(e for e in getattr(chosen, role) if e not in taken)
        for role in ROLES
    }
    spare = [electrode for electrode in roles["readout"] if electrode not in taken]
    if device.shares_sites:
        roles["encoding"] = named["encoding"] or chosen.encoding
        roles["feedback"] = named["feedback"] or roles["encoding"]
    elif not roles["feedback"] and spare:
        roles |= {"feedback": (spare[-1],), "readout": tuple(spare[:-1])}
    elif not roles["feedback"]:
        roles["feedback"] = tuple(e for e in usable if e not in taken | {*roles["encoding"]})[-1:]
    lows = dict(zip(chosen.encoding, chosen.min_amplitudes_ua, strict=True))
    highs = dict(zip(chosen.encoding, chosen.max_amplitudes_ua, strict=True))
    high_ua = [
        given.max_amplitude_ua or highs.get(e, max(highs.values())) for e in roles["encoding"]
    ]
    low_ua = [given.min_amplitude_ua or lows.get(e, min(lows.values())) for e in roles["encoding"]]
    if device.armed_sites and not given.min_amplitude_ua:
        low_ua = high_ua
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
    named: list[tuple[str, tuple[int, ...], str]] = [
        (f"feedback.{name}.{key}", getattr(signal, key) or (), settings.feedback.sites)
        for name, signal in settings.feedback.signals().items()
        for key in ("electrodes", "followers")
    ]
    named += [("fixed.regions", region, "readout") for region in settings.fixed.regions or ()]
    for key, electrodes, role in named:
        if stray := set(electrodes) - set(
            getattr(settings.stimulation, f"{role}_electrodes") or ()
        ):
            raise InputError(
                f"{key} holds {min(stray)}; name it in stimulation.{role}_electrodes as well"
            )


def heaviest_doses(settings: SessionSettings, wiring: Wiring) -> list[tuple[str, float, float]]:
    """For encoding and feedback sites: the amplitude's key, its value, and pulses a minute."""
    feedback, per_minute = settings.feedback, 0.0
    if feedback.answers("hit_miss"):
        trains = (feedback.hit_hz, feedback.hit_ms), (feedback.miss_hz, feedback.miss_ms)
        per_minute = max(_pulses_a_minute(*train) for train in trains)
    if feedback.signals() or feedback.answers("own"):
        # Burst upon burst, and one more that straddles the minute's edge.
        per_minute += 60 * MEAN_BURST_HZ + MAX_BURST_PULSES
    sensory_per_minute = 60e6 / wiring.slot_us
    if feedback.shares_sites(wiring):
        sensory_per_minute = per_minute = sensory_per_minute + per_minute
    doses = [("max_amplitude_ua", max(wiring.max_amplitudes_ua), sensory_per_minute)]
    if per_minute:
        doses.append((*_strongest_feedback(feedback, wiring), per_minute))
    return doses


def heaviest_nc_per_minute(settings: SessionSettings, wiring: Wiring) -> float:
    """On any one electrode."""
    doses = heaviest_doses(settings, wiring)
    return max(amplitude_ua * wiring.phase_us / 1000 * pulses for _, amplitude_ua, pulses in doses)


def _pulses_a_minute(rate_hz: float, length_ms: float) -> float:
    """Of a train that answers every event. However short it is, it has its first pulse."""
    trains = min(MAX_EVENTS_PER_MINUTE, 60_000 / length_ms) if length_ms else 0
    return trains * math.ceil(rate_hz * length_ms / 1000)


def _strongest_feedback(feedback: FeedbackSettings, wiring: Wiring) -> tuple[str, float]:
    key = "max_amplitude_ua" if feedback.sites == "encoding" else "feedback_amplitude_ua"
    return key, max(feedback.tops_ua(wiring).values())


def _check_signals(feedback: FeedbackSettings, wiring: Wiring, info: ArrayInfo) -> None:
    device, (top_key, top_ua) = info.capabilities, _strongest_feedback(feedback, wiring)
    weakest_ua = top_ua if device.armed_sites else device.min_current_ua
    # A stimulator that the host times gives one set of pulses, and only then takes the next.
    shortest_lag_ms = device.update_cost_us / 1000 if device.timing_us else 0
    for name, signal in feedback.signals().items():
        key, rate_hz = f"feedback.{name}", signal.frequency_hz
        _at_most(f"{key}.pulses", signal.pulses, MAX_BURST_S * rate_hz, f"{MAX_BURST_S} s of them")
        _at_most(f"{key}.amplitude_ua", signal.amplitude_ua or 0, top_ua, f"stimulation.{top_key}")
        if set(signal.electrodes or feedback.tops_ua(wiring)) <= set(signal.followers):
            raise InputError(f"{key}.followers leaves no electrode for them to follow")
        for field, value, least in (
            ("amplitude_ua", signal.amplitude_ua or top_ua, weakest_ua),
            ("lag_ms", signal.lag_ms if signal.followers else math.inf, shortest_lag_ms),
        ):
            if value < least:
                raise InputError(
                    f"{key}.{field} is {value:g}; allowed on array {info.name}: from {least:g}"
                )


def _check_limits(settings: SessionSettings, array: Array, wiring: Wiring, high_hz: float) -> None:
    limits, feedback = array.limits, settings.feedback
    _at_most("stimulation.phase_us", wiring.phase_us, limits.phase_us, "limits.phase_us")
    _check_signals(feedback, wiring, array.info)
    rates_hz = {"stimulation.max_frequency_hz": high_hz}
    if feedback.answers("hit_miss"):
        rates_hz |= {"feedback.hit_hz": feedback.hit_hz, "feedback.miss_hz": feedback.miss_hz}
    for name, signal in feedback.signals().items():
        rates_hz[f"feedback.{name}.frequency_hz"] = signal.frequency_hz
    for key, rate_hz in rates_hz.items():
        _at_most(key, rate_hz, limits.pulse_rate_hz, "limits.pulse_rate_hz")
    minutes = min(settings.minutes, limits.session_minutes, limits.daily_minutes)
    phase = "stimulation.phase_us", wiring.phase_us
    for key, amplitude_ua, per_minute in heaviest_doses(settings, wiring):
        ceiling = amplitude_ceiling(limits, array.info.geometry, phase, per_minute, minutes)
        _at_most(f"stimulation.{key}", amplitude_ua, *ceiling)
