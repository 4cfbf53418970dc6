"""The drift check: does each encoding site still evoke what it did at calibration?"""

from dataclasses import asdict
from pathlib import Path
from statistics import NormalDist

import numpy as np

from bioloop.calibration import artifacts
from bioloop.calibration.patterns import as_wired
from bioloop.calibration.prober import TWIN_PROBES, Prober, Progress, outcome_of, probing
from bioloop.calibration.results import Calibration, DriftCheck, Reference, SiteDrift
from bioloop.calibration.settings import nc_per_minute
from bioloop.calibration.trials import Floats, Trials
from bioloop.errors import InputError
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.signals import Purpose, biphasic
from bioloop.rig.wiring import Wiring

BASELINE_S, PROBES_S = 8, 22
PLANNED_MINUTES = (BASELINE_S + PROBES_S + 1) / 60
# A site has changed if chance, over all sites together, is this unlikely to explain it,
FALSE_ALARM_P = 0.02
# and its response is off by at least this factor.
SMALLEST_FACTOR = 4 / 3
# A reference must stand this many standard errors clear of nothing.
CLEAR_ERRORS = 4
# Responses are compared after this much drive over the last FATIGUE_US; 1 is the most possible.
USUAL_DRIVE, FATIGUE_US = 0.55, 1_000_000
BLOCK_US = 300_000


def _measure(trials: Trials, wiring: Wiring, weights: Floats) -> tuple[Floats, Floats]:
    """The effect of each site's strongest pulse on its sum of electrodes, and the standard error.

    Weaker pulses and fatigue are fitted too, or a run that chanced to drive a site harder would
    pass for a decline. Slots close in time are alike, so the error takes them in blocks.
    """
    shares = trials.amplitudes_ua[:, wiring.encoding] / np.array(wiring.max_amplitudes_ua)
    strongest = shares > 0.97
    memory = np.exp(-np.arange(0, 5 * FATIGUE_US, trials.slot_us) / FATIGUE_US)
    drive = [np.convolve(site, np.r_[0, memory / memory.sum()])[: len(site)] for site in shares.T]
    tired = np.transpose(drive) - USUAL_DRIVE
    weaker = shares * ~strongest
    columns = [strongest, strongest * tired, weaker, weaker**2, np.ones(len(shares))]
    design = np.column_stack(columns)[trials.calm]
    sums = trials.fired(wiring.blank_us, wiring.count_until_us)[trials.calm] @ weights.T
    influence = np.linalg.pinv(design)
    effects = influence @ sums
    shifts = influence[: len(weights)].T * (sums - design @ effects)
    blocks = np.flatnonzero(trials.calm) * trials.slot_us // BLOCK_US
    by_block = np.zeros((blocks.max(initial=0) + 1, len(weights)))
    np.add.at(by_block, blocks, shifts)
    # Residuals understate the noise by what the fit has used up.
    unused = max(1 - design.shape[1] / max(len(design), 1), 0.1)
    return effects.diagonal().copy(), np.sqrt((by_block**2).sum(0) / unused)


def probing_nc_per_minute(wiring: Wiring) -> float:
    """The most that probes like the drift check's give one electrode."""
    return nc_per_minute(max(wiring.max_amplitudes_ua), wiring.phase_us, wiring.slot_us)


def references(probes: Trials, wiring: Wiring, weights: Floats) -> dict[int, Reference]:
    """The weights must come from other trials, or their luck would later pass for a decline."""
    weights = weights.round(4)
    return {
        site: Reference(
            weights={int(each): row[each] for each in np.flatnonzero(row)},
            strength=round(strength, 6),
            error=round(error, 6),
        )
        for site, row, strength, error in zip(
            wiring.encoding, weights, *_measure(probes, wiring, weights), strict=True
        )
        if strength > CLEAR_ERRORS * error > 0
    }


def require_checkable(array: Array, calibration: Calibration) -> Wiring:
    """Refuse, before anything is recorded, a calibration that this array cannot repeat."""
    wiring = calibration.require_wiring()
    if array.info.geometry.fingerprint != calibration.geometry.fingerprint:
        raise InputError(f"array {array.info.name} does not have the calibration's electrodes")
    try:
        wiring.check_deliverable(array.info)
    except InputError as error:
        raise InputError(f"the calibration suits another rig ({error}); calibrate again") from None
    for site, high_ua in zip(wiring.encoding, wiring.max_amplitudes_ua, strict=True):
        pulse = biphasic(0, site, high_ua, wiring.phase_us, Purpose.PROBE)
        if refusal := array.gate.check_pulse(array.info.capabilities.rounded(pulse)):
            raise InputError(
                f"the calibration's pulses pass this array's limits ({refusal}); calibrate again"
            )
    return wiring


def check_drift(
    array: Array,
    ledger: DoseLedger,
    directory: Path,
    calibration: Calibration,
    seed: int = 0,
    progress: Progress | None = None,
    lead_ms: float | None = None,
) -> DriftCheck:
    """Repeat a little of the calibration's last stage, recorded in the empty `directory`."""
    wiring = require_checkable(array, calibration)
    description = {
        "kind": "drift_check",
        "seed": seed,
        "calibration": calibration.digest,
        "wiring": asdict(wiring),
    }
    baseline = probes = None
    with probing(
        array, ledger, directory, description, wiring.slot_us, len(wiring.encoding), lead_ms
    ) as engaged:
        prober = Prober(engaged, wiring.slot_us, BASELINE_S + PROBES_S, progress)
        _, baseline = prober.listen(BASELINE_S)
        prober.watch(baseline, wiring.readout)
        prober.arm(
            dict(zip(wiring.encoding, wiring.max_amplitudes_ua, strict=True)), wiring.phase_us
        )
        random = np.random.default_rng([seed, 1])
        pattern = as_wired(prober.grid, wiring, calibration.settings.min_frequency_hz, random)
        probes = prober.run(TWIN_PROBES, PROBES_S, pattern)
    sites = _compare(probes, calibration, wiring) if probes else []
    reasons = [
        f"site {site.electrode} evokes {max(site.ratio, 0):.0%} of what it did"
        for site in sites
        if site.changed
    ]
    tail_us = artifacts.tail_us(probes, calibration.geometry, in_play=True) if probes else 0
    if tail_us > wiring.blank_us:
        reasons.append(
            f"artifacts now last {tail_us / 1000:g} ms, past the {wiring.blank_us / 1000:g} ms "
            "that are blanked"
        )
    return DriftCheck(
        **outcome_of(engaged),
        reasons=tuple(reasons),
        baseline=baseline,
        calibration_digest=calibration.digest,
        sites=tuple(sites),
        artifacts_outlast_blank=tail_us > wiring.blank_us,
    )


def _compare(probes: Trials, calibration: Calibration, wiring: Wiring) -> list[SiteDrift]:
    before = {site.electrode: site.reference for site in calibration.sites if site.reference}
    weights = np.zeros((len(wiring.encoding), calibration.geometry.count))
    for site, reference in before.items():
        weights[wiring.encoding.index(site), list(reference.weights)] = [
            *reference.weights.values()
        ]
    critical = NormalDist().inv_cdf(1 - FALSE_ALARM_P / 2 / max(1, len(before)))
    sites = []
    for site, now, error in zip(wiring.encoding, *_measure(probes, wiring, weights), strict=True):
        if site in before:
            ratio = now / before[site].strength
            spread = np.hypot(error, before[site].error) / before[site].strength
            large = not 1 / SMALLEST_FACTOR < ratio < SMALLEST_FACTOR
            sites.append(
                SiteDrift(
                    electrode=site,
                    ratio=round(ratio, 3),
                    error=round(spread, 3),
                    changed=bool(large and abs(ratio - 1) > critical * spread),
                )
            )
    return sites
