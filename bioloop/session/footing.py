"""What is known of the dish before play: from its profile, a calibration or an earlier session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from bioloop.arrays.recording import RecordedTissue
from bioloop.calibration import drift
from bioloop.calibration.artifacts import blank_for
from bioloop.calibration.prober import probing
from bioloop.calibration.profile import Profile
from bioloop.calibration.results import Calibration
from bioloop.calibration.settings import TICK_US, CalibrationSettings
from bioloop.errors import InputError
from bioloop.record.dose import Dose
from bioloop.record.manifest import MANIFEST, new_directory
from bioloop.record.session import Session, wiring_from
from bioloop.rig.health import Baseline
from bioloop.rig.stop import Stop
from bioloop.rig.wiring import Wiring
from bioloop.session.cultures import Dish
from bioloop.session.observer import Observer
from bioloop.session.plan import (
    Plan,
    calibration_settings,
    heaviest_nc_per_minute,
    make_plan,
    nominal_wiring,
)
from bioloop.session.request import Request

# The twin is refitted with this many of the latest sessions since the calibration.
_SESSIONS_FOR_TWIN = 2
_LISTEN_TICKS = 250
PREPARATION_MINUTES = 2


@dataclass(frozen=True)
class Footing:
    plan: Plan
    baseline: Baseline
    calibrated: CalibrationSettings
    minutes: float = 0
    """Spent on the culture to get this far."""
    probed: list[Session] = field(default_factory=list)
    """Records of this wiring's pulses and what they evoked, for the twin."""
    weights_from: Session | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


def find_footing(
    dish: Dish,
    request: Request,
    seed: int,
    observer: Observer,
    vet: Callable[[Footing], None] = lambda _: None,
) -> Footing:
    """Every path checks the settings against the limits before its first pulse.

    `vet` is the caller's chance to refuse, before a drift check spends the culture's time.
    """
    dish.lead_ms = request.settings.lead_ms
    footing = _found(dish, request, seed, observer, vet)
    dish.array.arm(footing.plan.wiring.strongest_pulses())
    return footing


def _found(
    dish: Dish, request: Request, seed: int, observer: Observer, vet: Callable[[Footing], None]
) -> Footing:
    settings, resumed = request.settings, request.resumed
    calibration = dish.profile and dish.profile.calibration
    tissue = getattr(dish.array.driver, "tissue", None)
    if settings.control or calibration or resumed or isinstance(tissue, RecordedTissue):
        request.refuse("in a session that does not calibrate", "calibration")
    if isinstance(tissue, RecordedTissue):
        return _from_recording(dish, request, tissue)
    if settings.control:
        return _as_control(dish, request, Profile.load(settings.control), observer)
    if dish.profile and (calibration or not dish.array.info.simulated):
        footing = _from_profile(dish, request, dish.profile)
        vet(footing)
        return _checked_for_drift(dish, request, footing, seed, observer)
    request.refuse("on a culture without a profile", "drift_check")
    if resumed:
        return _from_earlier_session(dish, request, resumed, observer)
    return _by_calibrating(dish, request, seed, observer)


def checked_plan(
    dish: Dish, request: Request, wiring: Wiring, calibrated: CalibrationSettings
) -> Plan:
    """A resumed session keeps the wiring that its weights were trained for."""
    settings, info = request.settings, dish.array.info
    shortest_blank_us = 0 if info.simulated else wiring.blank_us
    if request.resumed:
        if request.resumed.geometry.fingerprint != info.geometry.fingerprint:
            raise InputError(f"{request.resumed.directory} ran on another layout of electrodes")
        wiring = wiring_from(request.resumed.manifest["wiring"])
        wiring = replace(wiring, blank_us=max(wiring.blank_us, shortest_blank_us))
    plan = make_plan(settings, dish.array, wiring, calibrated)
    if plan.wiring.blank_us < shortest_blank_us:
        raise InputError(
            f"stimulation.blank_ms is {plan.wiring.blank_us / 1000:g}; allowed: from "
            f"{shortest_blank_us / 1000:g}, where this culture's artifacts end"
        )
    if not info.virtual_time:
        _require_allowance(dish, request, plan)
    return plan


def _require_allowance(
    dish: Dish, request: Request, plan: Plan, checked: Wiring | None = None
) -> None:
    """`checked` is the wiring of a drift check that comes first."""
    limits, minutes = dish.array.limits, request.settings.minutes
    check_minutes = drift.PLANNED_MINUTES if checked else 0
    # On a device, the session's clock runs from the check's first pulse, on through pretraining.
    before = check_minutes + PREPARATION_MINUTES if check_minutes and not dish.in_process else 0
    less = f", less {before:.1f} for the drift check and pretraining" if before else ""
    if minutes + before > limits.session_minutes:
        raise InputError(
            f"minutes is {minutes:g}; allowed in real time: up to "
            f"{max(0, limits.session_minutes - before) * 10 // 1 / 10:g} "
            f"(limits.session_minutes{less})"
        )
    dish.ledger.require(minutes, limits, after_minutes=check_minutes)
    charge_nc = minutes * heaviest_nc_per_minute(request.settings, plan.wiring)
    charge_nc += check_minutes * drift.probing_nc_per_minute(checked) if checked else 0
    dish.require_room(minutes + check_minutes + PREPARATION_MINUTES, charge_nc)


def _is_gentler(played: Wiring, calibrated: Wiring) -> bool:
    """Whether the calibration's pulses go beyond this session's, in any way on any site."""
    highest_ua = dict(zip(played.encoding, played.max_amplitudes_ua, strict=True))
    pairs = zip(calibrated.encoding, calibrated.max_amplitudes_ua, strict=True)
    weaker = any(highest_ua.get(site, 0) < amplitude_ua for site, amplitude_ua in pairs)
    return weaker or played.phase_us < calibrated.phase_us or played.slot_us > calibrated.slot_us


def _nominal_plan(dish: Dish, request: Request) -> tuple[Plan, CalibrationSettings]:
    calibrated, info = calibration_settings(request.settings), dish.array.info
    wiring = nominal_wiring(info, calibrated)
    return checked_plan(dish, request, wiring, calibrated), calibrated


def _from_recording(dish: Dish, request: Request, tissue: RecordedTissue) -> Footing:
    request.refuse("on a recording, which ignores pulses", "pretrain", "culture", "control")
    plan, calibrated = _nominal_plan(dish, request)
    if request.settings.minutes * 60e6 > tissue.duration_us:
        raise InputError(
            f"minutes is {request.settings.minutes:g}; allowed: up to the recording's "
            f"{tissue.duration_us // 600_000 / 100:g}"
        )
    count = dish.array.info.geometry.count
    baseline = Baseline.of(tissue.spikes, 0, tissue.duration_us, count)
    return Footing(plan, baseline, calibrated, weights_from=request.resumed)


def _by_calibrating(dish: Dish, request: Request, seed: int, observer: Observer) -> Footing:
    calibrated = _nominal_plan(dish, request)[1]
    # A simulated dish with no id that fails is a negative control, and was asked for by name.
    forced = calibrated.model_copy(update={"force": calibrated.force or not dish.profile})
    with dish.in_virtual_time():
        calibration = dish.calibrate(forced, seed, observer.calibrating)
        calibration.require_wiring()
        if request.settings.minutes <= dish.array.limits.daily_minutes:
            dish.allow(request.settings.minutes)
    if not calibration.usable:
        observer.notice(
            f"Calibration would refuse this dish: {'; '.join(calibration.reasons)}. "
            "It is simulated, so it plays as a negative control."
        )
    return replace(_calibrated(dish, request, calibration), minutes=calibration.minutes)


def _calibrated(dish: Dish, request: Request, calibration: Calibration) -> Footing:
    earlier = request.resumed
    if earlier and earlier.manifest.get("calibration", {}).get("digest") != calibration.digest:
        raise InputError(
            f"{earlier.directory} was played on another calibration than culture "
            f"{calibration.culture!r} has now, so its electrodes and weights do not fit: it can be "
            "neither resumed nor tested by controls. Use --control ID to play this dish as "
            "another's control"
        )
    wiring = calibration.require_wiring()
    if timing_us := dish.array.info.capabilities.timing_us:  # It may have grown since.
        blank_us = blank_for(calibration.artifact_tail_us or 0, timing_us)
        wiring = replace(wiring, blank_us=max(wiring.blank_us, blank_us))
    plan = checked_plan(dish, request, wiring, calibration.settings)
    assert calibration.baseline, "a wiring is only chosen after the baseline"
    facts = {"digest": calibration.digest, "usable": calibration.usable}
    return Footing(
        plan,
        calibration.baseline,
        calibration.settings,
        probed=[Session(calibration.record)] if (calibration.record / MANIFEST).exists() else [],
        weights_from=request.resumed,
        provenance={"calibration": facts | {"record": str(calibration.record)}},
    )


def _from_profile(dish: Dish, request: Request, profile: Profile) -> Footing:
    calibration = profile.require_calibration()
    footing = _calibrated(dish, request, calibration)
    played = list(islice(_sessions_since(profile, calibration), _SESSIONS_FOR_TWIN))
    return replace(footing, probed=footing.probed + played[::-1])


def _checked_for_drift(
    dish: Dish,
    request: Request,
    footing: Footing,
    seed: int,
    observer: Observer,
) -> Footing:
    assert dish.profile
    profile, calibration = dish.profile, dish.profile.require_calibration()
    if not request.settings.drift_check:
        return footing
    if _is_gentler(footing.plan.wiring, calibration.require_wiring()):
        observer.notice(
            "No drift check: it would stimulate more than this session's settings allow."
        )
        baseline, minutes = _listen(dish, observer)
        return replace(footing, baseline=baseline, minutes=minutes)
    if not dish.array.info.virtual_time:
        _require_allowance(dish, request, footing.plan, calibration.wiring)
    with dish.in_virtual_time():
        check = dish.check_drift(calibration, seed, observer.calibrating)
    check.raise_if_cut_short()
    assert check.baseline, "a completed check has listened"
    if check.artifacts_outlast_blank or 2 * len(check.changed) > len(check.sites):
        raise InputError(
            f"culture {profile.culture_id!r} no longer fits its profile: "
            f"{'; '.join(check.reasons)}. Run `bioloop calibrate` again"
        )
    if not check.passed:
        observer.notice(f"Drift since calibration: {'; '.join(check.reasons)}.")
    found = {"record": str(check.record), "changed_sites": check.changed}
    return replace(
        footing,
        baseline=check.baseline,
        minutes=check.minutes,
        probed=[*footing.probed, Session(check.record)],
        provenance=footing.provenance | {"drift_check": found},
    )


def _sessions_since(profile: Profile, calibration: Calibration) -> Iterator[Session]:
    """The culture's own play on this calibration's electrodes, newest first."""
    folders = [entry.record for entry in reversed(profile.history()) if entry.kind == "session"]
    sessions = (Session(folder) for folder in folders if folder and (folder / MANIFEST).exists())
    return (
        session
        for session in sessions
        if session.manifest.get("calibration", {}).get("digest") == calibration.digest
        and wiring_from(session.manifest["wiring"]) == calibration.wiring
    )


def _as_control(dish: Dish, request: Request, other: Profile, observer: Observer) -> Footing:
    if dish.profile and dish.profile.folder == other.folder:
        raise InputError("control names the culture itself; it must name another")
    request.refuse("on a control dish", "drift_check")
    other.require_fit(dish.array.info)
    calibration = other.require_calibration()
    footing = _calibrated(dish, request, calibration)
    # A control that is given weights which could not play anyway would prove nothing.
    played = (
        session
        for session in _sessions_since(other, calibration)
        if session.manifest["pretraining"]["method"] == request.settings.pretrain.method
        and session.manifest["preset"] == request.preset
        and session.manifest["settings"]["ppo"]["decoder_ablation_mode"] == "none"
        and not session.manifest["control"]
    )
    weights_from = request.resumed or next(played, None)
    source = f"the weights of {weights_from.directory}" if weights_from else "new weights"
    observer.notice(f"A control for {other.culture_id}: playing with its wiring and {source}.")
    baseline, minutes = _listen(dish, observer)
    return replace(footing, baseline=baseline, minutes=minutes, weights_from=weights_from)


def _from_earlier_session(
    dish: Dish, request: Request, earlier: Session, observer: Observer
) -> Footing:
    manifest = earlier.manifest
    calibrated = CalibrationSettings(**manifest["calibrated"])
    same_dish = (
        dish.in_process
        and not dish.profile
        and manifest["array"]["name"] == dish.array.info.name
        and manifest["settings"]["driver"] == request.settings.driver
    )
    if same_dish:
        dish.restore(earlier.directory)
        now_s, used_s = dish.ledger.now_s(), 60 * manifest.get("minutes_used_today", 0)
        dish.ledger.write(Dose(str(earlier.directory), now_s - used_s, now_s, settled=True))
        with dish.in_virtual_time():
            dish.allow(min(request.settings.minutes, dish.array.limits.daily_minutes))
    plan = checked_plan(dish, request, wiring_from(manifest["wiring"]), calibrated)
    baseline, minutes = (
        (Baseline(**manifest["baseline"]), 0) if same_dish else _listen(dish, observer)
    )
    return Footing(plan, baseline, calibrated, minutes, weights_from=earlier)


def _listen(dish: Dish, observer: Observer) -> tuple[Baseline, float]:
    """The dish's own activity, for the health monitor. Nothing is stimulated."""
    directory = new_directory("baseline")
    with dish.in_virtual_time():
        pace = TICK_US, 0, dish.lead_ms
        with probing(dish.array, dish.ledger, directory, {"kind": "baseline"}, *pace) as listening:
            for tick in range(_LISTEN_TICKS):
                listening.pacer.exchange()
                observer.calibrating("baseline", tick + 1, _LISTEN_TICKS)
    if listening.stop_reason != "completed":
        raise Stop(listening.stop_reason, listening.stop_detail)
    record, duration_us = Session(directory), _LISTEN_TICKS * TICK_US
    return Baseline.of(
        record.spike_arrays(), 0, duration_us, record.geometry.count
    ), duration_us / 60e6
