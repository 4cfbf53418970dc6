"""The calibration: listen, search for sites, choose, and probe the choice as play will."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bioloop.analysis.measures import measure
from bioloop.analysis.verdict import Verdict, judge
from bioloop.calibration import artifacts, responses
from bioloop.calibration.choice import Channel, spread_out
from bioloop.calibration.drift import references
from bioloop.calibration.electrodes import Condition, conditions
from bioloop.calibration.patterns import Pattern, play_like, range_up_to_every_slot
from bioloop.calibration.prober import TWIN_PROBES, Prober, Progress, outcome_of, probing
from bioloop.calibration.results import Calibration, Reference
from bioloop.calibration.search import ArtifactsTooLong, Search
from bioloop.calibration.settings import CalibrationSettings, Stimulus
from bioloop.calibration.trials import Floats, Trials
from bioloop.errors import InputError
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.driver import Capabilities
from bioloop.rig.health import Baseline
from bioloop.rig.wiring import Wiring

# A young culture may be silent between bursts a minute apart, so silence gets a longer hearing.
BASELINE_LENGTHS = (1, 3)
# Shares of `search_s`: three surveys at rising amplitudes, the curves, and the trial in play.
SURVEY_SHARES, CURVE_SHARE, TRIAL_SHARE = (0.08, 0.24, 0.22), 0.22, 0.24
# Where amplitude is fixed there are two surveys: of all sites, and of the best.
FIXED_SURVEY_SHARES = (0.42, 0.12)
MOST_CANDIDATES = 96
SHORTLIST_FACTOR = 1.6
FEWEST_ENCODING = 2
FEWEST_SITES = FEWEST_ENCODING + 1
COUNTED_SHARE = 0.99
"""Of the evoked spikes, by the end of the counting window."""
PAUSES_S = 5
"""Allowed for the sums between stages."""


def planned_minutes(settings: CalibrationSettings) -> float:
    return (settings.baseline_s + settings.search_s + settings.twin_probes_s + PAUSES_S) / 60


def require_possible(array: Array, settings: CalibrationSettings) -> Stimulus:
    """Refuse, before anything is recorded, settings that this array or its limits rule out."""
    if (usable := len(array.info.geometry.usable)) <= FEWEST_SITES:
        raise InputError(
            f"array {array.info.name} has {usable} usable electrodes; calibration needs at least "
            f"{FEWEST_SITES + 1}: two to encode, one for feedback and one to read"
        )
    if planned_minutes(settings) > array.limits.session_minutes:
        raise InputError(
            f"the calibration takes {planned_minutes(settings):.1f} minutes; allowed: up to "
            f"limits.session_minutes, {array.limits.session_minutes:g}"
        )
    return Stimulus.on(array, settings)


def calibrate(
    array: Array,
    ledger: DoseLedger,
    directory: Path,
    settings: CalibrationSettings | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    lead_ms: float | None = None,
) -> Calibration:
    """Record a calibration in the empty `directory`, and return what it found.

    A refusal or an early stop is part of the result: `require_wiring` turns it into an error.
    """
    settings = settings or CalibrationSettings()
    procedure = _Procedure(
        settings, require_possible(array, settings), array.info.capabilities, seed
    )
    description = {"kind": "calibration", "seed": seed, "settings": settings.model_dump()}
    slot_us, planned_s = procedure.stimulus.slot_us, 60 * planned_minutes(settings) - PAUSES_S
    measure([0, 0, 1, 1], [0, 1, 0, 1], 1)  # Compiles now, and not while the array is running.
    pace = slot_us, procedure.shortlisted, lead_ms
    with probing(array, ledger, directory, description, *pace) as engaged:
        procedure.run(Prober(engaged, slot_us, planned_s, progress))
        engaged.results["wiring"] = procedure.wiring and asdict(procedure.wiring)
    completed, search = engaged.stop_reason == "completed", procedure.search
    found = procedure.references
    return Calibration(
        **outcome_of(engaged),
        reasons=tuple(procedure.objections or procedure.findings if completed else []),
        baseline=procedure.baseline,
        culture=ledger.culture_id,
        array=array.info.name,
        geometry=array.info.geometry,
        settings=settings,
        seed=seed,
        usable=completed and not procedure.objections,
        wiring=procedure.wiring if completed else None,
        activity=procedure.activity,
        conditions=tuple(procedure.conditions),
        artifact_tail_us=search.tail_us if search else None,
        sites=tuple(
            site.model_copy(update={"reference": found.get(site.electrode)})
            for site in (search.sites() if search else [])
        ),
        bits=procedure.bits,
        evoked_by_latency=tuple(procedure.evoked.round(5).tolist()),
    )


class _Procedure:
    """Keeps each finding as it is made, so that an early end still reports them."""

    def __init__(
        self, settings: CalibrationSettings, stimulus: Stimulus, device: Capabilities, seed: int
    ) -> None:
        self.settings, self.stimulus, self._device = settings, stimulus, device
        self._encoding_sites, self._feedback_sites = settings.site_counts(device)
        self._fewest_sites = FEWEST_ENCODING if device.shares_sites else FEWEST_SITES
        shortlisted = round(SHORTLIST_FACTOR * self._encoding_sites)
        self.shortlisted = min(shortlisted, device.most_sites or shortlisted)
        self._random = np.random.default_rng(seed)
        self.objections: list[str] = []
        self.findings: list[str] = []
        self.baseline: Baseline | None = None
        self.activity: dict[str, int | float | None] = {}
        self.search: Search | None = None
        self.conditions: list[Condition] = []
        self.wiring: Wiring | None = None
        self.references: dict[int, Reference] = {}
        self.bits: float | None = None
        self.evoked: Floats = np.zeros(0)

    def run(self, prober: Prober) -> None:
        self._prober, geometry = prober, prober.geometry
        for length in BASELINE_LENGTHS:
            quiet, baseline = prober.listen(length * self.settings.baseline_s)
            self.baseline, verdict = baseline, self._judge(quiet)
            if verdict.firing or self.settings.force:
                break
        self._rates_hz = np.array(baseline.rates_hz)
        self.conditions = conditions(
            geometry, [quiet], artifacts.SHORTEST_BLANK_US, verdict.connected
        )
        if not verdict.firing:
            self.objections.append(f"no cells can be heard: {'; '.join(verdict.reasons)}")
            if not self.settings.force:
                return
        prober.watch(baseline, geometry.usable)
        candidates = list(self._device.sites) or spread_out(
            geometry, self._rates_hz, MOST_CANDIDATES
        )
        self.search = search = Search(
            prober, self.stimulus, quiet, verdict.connected, candidates, self._random
        )
        try:
            self._survey(search, candidates, verdict)
            if self.settings.force or not self.objections:
                self._wire(search, baseline)
        except ArtifactsTooLong:
            self.objections.append(_too_long(search, self.stimulus.slot_us))

    def _judge(self, quiet: Trials) -> Verdict:
        (times_us, electrodes), duration_us = quiet.without_gaps()
        usable = np.isin(electrodes, self._prober.geometry.usable)
        activity = measure(times_us[usable] / 1e6, electrodes[usable], duration_us / 1e6)
        self.activity = activity.summary()
        return judge(activity)

    def _survey(self, search: Search, sites: list[int], verdict: Verdict) -> None:
        shares = FIXED_SURVEY_SHARES if self._device.armed_sites else SURVEY_SHARES
        for from_top, share in zip(reversed(range(len(shares))), shares, strict=True):
            if from_top == 0 and len(search.responsive) >= self.shortlisted:
                # With enough to choose from, the weakest sites are spared the strongest pulses.
                sites = sorted(sites, key=lambda site: -search.links[site].sum())
                sites = sites[: 2 * self.shortlisted]
            search.survey(sites, self.stimulus.level(from_top), share * self.settings.search_s)
        self.conditions = search.conditions()
        count = len(search.sound(sorted(search.responsive)))
        responding = (
            f"{count} of {len(search.ceilings_ua)} sites clearly evoke spikes at up to "
            f"{self.stimulus.level(0):g} µA"
        )
        if count < self._fewest_sites:
            self.objections.append(
                f"it does not respond: {responding}, and play needs {self._fewest_sites}"
            )
            if mute := sorted(set(self._device.sites) - search.responsive):
                self.objections.append(f"try the stimulator on other electrodes than {mute}")
            if verdict.firing and not verdict.connected:
                self.objections.append(f"at rest, {'; '.join(verdict.reasons[:2])}")
        self.findings += [*verdict.reasons[:2], responding]

    def _wire(self, search: Search, baseline: Baseline) -> None:
        settings, usable = self.settings, self._prober.geometry.usable
        # A forced dish has no response to go by, so it gives up its quietest electrodes.
        by_rate = sorted(search.ceilings_ua, key=lambda site: self._rates_hz[site])
        sites = [site for site in by_rate if self.objections or site in search.responsive]
        sites = sound if len(sound := search.sound(sites)) >= self._fewest_sites else sites
        most = max(FEWEST_ENCODING, min(len(sites) - 1, len(usable) // 2 - 1))
        shortlist = search.channel(search.links).best_sites(
            sites, min(self.shortlisted, most), search.triggers
        )
        search.measure_curves(shortlist, CURVE_SHARE * settings.search_s)
        ranges_ua = {site: search.range_ua(site) for site in shortlist}
        in_play = search.channel(
            search.try_in_play(shortlist, TRIAL_SHARE * settings.search_s, self._play(ranges_ua))
        )
        encoding = sorted(in_play.best_sites(shortlist, self._encoding_sites, search.triggers))
        ranges_ua = {site: ranges_ua[site] for site in encoding}
        spare = [site for site in sites if site not in encoding]
        spare = [site for site in spare if site not in search.triggers] or spare
        links = search.links.copy()
        links[encoding] = in_play.links[encoding]
        feedback = Channel(links, in_play.noise).feedback_sites(
            encoding, spare, min(self._feedback_sites, len(usable) - len(encoding) - 1)
        )
        if self._device.shares_sites:
            feedback = encoding

        unstimulated = sorted(set(usable) - {*encoding, *feedback})
        self._prober.watch(baseline, unstimulated)
        probes = search.run(
            TWIN_PROBES, encoding, settings.twin_probes_s, self._play(ranges_ua), True
        )
        self.conditions = search.conditions()
        readout = self._readout(in_play, encoding, unstimulated)
        if not readout:
            self.objections.append("every electrode left to read is dead, noisy or ringing")
            return
        unread = set(range(len(links))) - set(readout)
        weights = in_play.weights(encoding, unread)
        wiring = Wiring(
            encoding=tuple(encoding),
            readout=tuple(readout),
            feedback=tuple(sorted(feedback)),
            min_amplitudes_ua=tuple(low for low, _ in ranges_ua.values()),
            max_amplitudes_ua=tuple(high for _, high in ranges_ua.values()),
            feedback_amplitude_ua=min(search.ceilings_ua[site] for site in feedback),
            phase_us=self.stimulus.phase_us,
            slot_us=self.stimulus.slot_us,
            blank_us=search.blank_us,
            count_until_us=self.stimulus.slot_us,
        )
        self.wiring = replace(wiring, count_until_us=self._count_until_us(probes, wiring, weights))
        self.references = references(probes, self.wiring, weights)
        if len(self.references) < FEWEST_ENCODING and not self.objections:
            self.objections.append(
                f"it does not respond at play rates: {len(self.references)} of the chosen sites "
                f"do, and play needs {FEWEST_ENCODING}"
            )
            self.wiring = self.wiring if settings.force else None
        self.bits = round(in_play.bits(encoding, unread), 3)

    def _play(self, ranges_ua: Mapping[int, tuple[float, float]]) -> Pattern:
        grid = self._prober.grid
        range_hz = range_up_to_every_slot(grid, self.settings.min_frequency_hz)
        return play_like(grid, ranges_ua, range_hz, self.stimulus.phase_us, self._random)

    def _readout(self, channel: Channel, encoding: list[int], free: list[int]) -> list[int]:
        linked = channel.links[encoding].sum(0) > 0
        sound = [each for each in free if self.conditions[each] in ("active", "quiet")]
        helpful = [each for each in sound if self.conditions[each] == "active" or linked[each]]
        if self.objections:
            # A negative control reads all that it can, to give any leak its best chance.
            helpful = sound
        return channel.readout(encoding, helpful, self._rates_hz, self.settings.readout_electrodes)

    def _count_until_us(self, probes: Trials, wiring: Wiring, weights: Floats) -> int:
        evoked = [
            responses.evoked_by_latency(probes, site, row > 0, wiring.blank_us)
            for site, row in zip(wiring.encoding, weights, strict=True)
        ]
        self.evoked = np.sum(evoked, axis=0) / max(1, probes.pulsed[probes.calm].sum())
        total = np.cumsum(self.evoked)
        if self.objections or total[-1] <= 0:
            return wiring.slot_us
        # Two more bins, for latencies that lengthen as cells tire.
        until_us = (np.argmax(total >= COUNTED_SHARE * total[-1]) + 3) * responses.LATENCY_BIN_US
        return min(wiring.slot_us, max(int(until_us), wiring.blank_us - wiring.slot_us // -2))


def _too_long(search: Search, slot_us: int) -> str:
    length = "at least " * (search.tail_us >= slot_us) + f"{search.tail_us / 1000:g} ms"
    return (
        f"stimulus artifacts last {length}, so blanking them would leave under half of each "
        f"{slot_us / 1000:g} ms slot to count; check the ground and reference electrodes, or set "
        f"calibration.max_frequency_hz under {5e5 // search.blank_us:.0f}"
    )
