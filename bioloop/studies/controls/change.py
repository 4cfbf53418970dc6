"""Did the culture answer the same probes differently after the session than before it?"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from bioloop.calibration.profile import Profile
from bioloop.calibration.trials import Floats
from bioloop.record.manifest import MANIFEST
from bioloop.record.session import Session, wiring_from
from bioloop.rig.wiring import Wiring
from bioloop.storage import home
from bioloop.studies.controls.probes import trials_in
from bioloop.studies.controls.stored import Change, Interval
from bioloop.studies.methods import counted
from bioloop.studies.statistics import ALPHA

# Contact with an electrode drifts, and fatigue differs between runs. Both scale a link, and up to
# this factor either way is put down to them.
DRIFT_FACTOR = 1.5
# Slots close in time are alike, so errors take them in blocks of this length.
BLOCK_US = 500_000
FEWEST_PULSES = 50
STRONG_SHARE = 0.97


class Incomparable(Exception):
    """The message says why, and what to do next time."""


def since_before(session: Session, after: Session, profile: Profile | None) -> dict[str, Any]:
    """The fields of a `Run` that tell of change."""
    wiring, history = wiring_from(after.manifest["wiring"]), profile.history() if profile else []
    entries = [entry for entry in history if entry.kind != "note" and entry.record]
    began = session.manifest["started"]
    # An entry is written when its record ends.
    earlier = [entry for entry in entries if entry.time <= began]
    later = [entry for entry in entries if entry.time > began and entry.kind == "session"][1:]
    try:
        before = _probes_before(session)
        found: dict[str, Any] = {"change": compare_probes(before, after, wiring)}
    except Incomparable as why:
        return {"no_change_because": str(why)}
    records = [entry.record for entry in earlier]
    place = records.index(before.directory) if before.directory in records else len(records)
    if others := len(later) + sum(entry.kind == "session" for entry in earlier[place:]):
        found["caveats"] = (
            f"The culture played {counted(others, 'other session')} between the probes, so a "
            "change need not be this session's.",
        )
    if 0 < place < len(earlier) and earlier[place - 1].kind != "session":
        first = _record_at(earlier[place - 1].record)
        try:
            found["at_rest"] = first and compare_probes(first, before, wiring)
        except Incomparable:
            found["at_rest"] = None
    return found


def _record_at(path: Path | str | None) -> Session | None:
    return Session(Path(path)) if path and (Path(path) / MANIFEST).exists() else None


def _probes_before(session: Session) -> Session:
    manifest = session.manifest
    named = [manifest[key]["record"] for key in ("drift_check", "calibration") if key in manifest]
    if manifest["control"] or not named:
        raise Incomparable(
            "this dish was not probed before the session; a culture with an id and a calibration "
            "of its own is, by its drift check"
        )
    # BIOLOOP_HOME may have moved since, and a sweep keeps each calibration inside its run.
    moved = home() / "sessions" / Path(named[0]).name
    for path in (named[0], moved, session.directory / "calibration"):
        if record := _record_at(path):
            return record
    raise Incomparable(f"the probes from before the session are no longer in {named[0]}")


def compare_probes(first: Session, second: Session, wiring: Wiring) -> Change:
    """On the sites that both pulsed alike, and the readout electrodes that neither pulsed."""
    if not (first.manifest.get("wiring") and second.manifest.get("wiring")):
        raise Incomparable(f"the probes in {first.directory} were cut short")
    theirs, ours = (wiring_from(record.manifest["wiring"]) for record in (first, second))
    sites = sorted(site for site, *_ in _pulses_of(theirs) & _pulses_of(ours))
    readout = [each for each in wiring.readout if each not in {*theirs.encoding, *ours.encoding}]
    if not (sites and readout):
        raise Incomparable(
            "the session's pulses differ from those of its calibration; calibrate with the "
            "session's amplitudes and rates"
        )
    (before, var_before), (after, var_after) = (
        _links(record, sites, readout, wiring.blank_us) for record in (first, second)
    )
    gained = after - DRIFT_FACTOR * before.clip(0), var_after + DRIFT_FACTOR**2 * var_before
    lost = before / DRIFT_FACTOR - after.clip(0), var_before / DRIFT_FACTOR**2 + var_after
    excess, errors = np.array([gained[0], lost[0]]), np.sqrt([gained[1], lost[1]])
    top = np.unravel_index((excess / errors).argmax(), excess.shape)
    margin = NormalDist().inv_cdf(1 - ALPHA / excess.size) * errors[top]
    noise = (var_before + var_after).sum()
    return Change(
        hours=_hours_between(first, second),
        links=before.size,
        site=sites[top[1]],
        electrode=readout[top[2]],
        before=before[top[1:]],
        after=after[top[1:]],
        beyond_drift=Interval(
            effect=excess[top], low=excess[top] - margin, high=excess[top] + margin
        ),
        moved=(((after - before) ** 2).sum() - noise) / max((before * after).sum(), noise),
    )


def _pulses_of(wiring: Wiring) -> set[tuple[int, float, float, int, int]]:
    sites = zip(wiring.encoding, wiring.min_amplitudes_ua, wiring.max_amplitudes_ua, strict=True)
    return {(*site, wiring.phase_us, wiring.slot_us) for site in sites}


def _links(
    record: Session, sites: Sequence[int], readout: Sequence[int], blank_us: int
) -> tuple[Floats, Floats]:
    """What a site's strongest pulse adds to an electrode's chance to fire, and its variance."""
    wiring, trials = wiring_from(record.manifest["wiring"]), trials_in(record)
    if trials is None:
        raise Incomparable(f"the probes in {record.directory} were cut short")
    shares = trials.amplitudes_ua[trials.calm][:, wiring.encoding] / wiring.max_amplitudes_ua
    strong, rows = shares > STRONG_SHARE, [wiring.encoding.index(site) for site in sites]
    pulses = strong.sum(0)[rows, None]
    if pulses.min() < FEWEST_PULSES:
        raise Incomparable(
            f"a site had only {pulses.min()} full-strength probes clear of network bursts in "
            f"{record.directory}, and {FEWEST_PULSES} are needed"
        )
    weaker = shares * ~strong
    design = np.column_stack([strong, weaker, weaker**2, np.ones(len(shares))])
    fired, influence = trials.fired(blank_us)[trials.calm][:, readout], np.linalg.pinv(design)
    effects = influence @ fired
    residuals, blocks = fired - design @ effects, np.flatnonzero(trials.calm) * trials.slot_us
    starts = np.flatnonzero(np.diff(blocks // BLOCK_US, prepend=-1))
    shifts = np.array(
        [np.add.reduceat(influence[row, :, None] * residuals, starts) for row in rows]
    )
    # Residuals understate the noise by what the fit used up, and where spikes are very few.
    variances = (shifts**2).sum(1) / (1 - design.shape[1] / len(design)) + 1 / pulses**2
    return effects[rows], variances


def _hours_between(*records: Session) -> float:
    """A culture simulated here has a clock of its own, which virtual time runs ahead."""
    first_s, second_s = (
        manifest["origin_us"] / 1e6
        if manifest["array"]["virtual_time"] or manifest["array"]["name"].startswith("sim:")
        else datetime.fromisoformat(manifest["started"]).timestamp()
        for manifest in (record.manifest for record in records)
    )
    return float(max(second_s - first_s, 0) / 3600)
