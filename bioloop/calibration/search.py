"""The adaptive search for stimulation sites, and what it knows so far."""

from collections.abc import Sequence

import numpy as np

from bioloop.calibration import artifacts, responses
from bioloop.calibration.choice import Channel, slot_noise
from bioloop.calibration.electrodes import FAULTY, Condition, conditions
from bioloop.calibration.patterns import Pattern, scattered
from bioloop.calibration.prober import Prober
from bioloop.calibration.results import Curve, Site
from bioloop.calibration.settings import Stimulus
from bioloop.calibration.trials import Floats, Trials

SURVEY_HZ, CURVE_HZ = 3.5, 8.0
# Sites that take turns have less time each, and few enough share a slot to go faster.
IN_TURNS_HZ = 10.0
# A site whose likeliest target surely follows this share of pulses needs no stronger one.
SATURATED_CHANCE = 0.8
# An amplitude range runs from what evokes under the first share of the most, to over the second.
FOOT_SHARE, PLATEAU_SHARE = 0.1, 0.9


class ArtifactsTooLong(Exception):
    """Blanking them would leave under half of each slot to count."""


class Search:
    def __init__(
        self,
        prober: Prober,
        stimulus: Stimulus,
        baseline: Trials,
        connected: bool,
        candidates: Sequence[int],
        random: np.random.Generator,
    ) -> None:
        self._prober, self._stimulus, self._random = prober, stimulus, random
        self.stages, self._connected = [baseline], connected
        self.tail_us = 0
        self.ceilings_ua = dict.fromkeys(candidates, stimulus.level(2))
        """The strongest pulse that each site has been given."""
        count = prober.geometry.count
        self.links: Floats = np.zeros((count, count))
        """Sites by electrodes, at a low rate."""
        self.responsive: set[int] = set()
        self.triggers: set[int] = set()
        self.curves: dict[int, Curve] = {}
        self.following: dict[int, float] = {}
        self._slow_stages: list[Trials] = []
        self._answering: set[int] = set()
        self._ringing: set[int] = set()
        self._saturated: set[int] = set()
        self._burst_chances = dict.fromkeys(candidates, 0.0)

    @property
    def blank_us(self) -> int:
        return artifacts.blank_for(self.tail_us, self._prober.device.timing_us)

    def conditions(self) -> list[Condition]:
        geometry = self._prober.geometry
        found = conditions(
            geometry, self.stages, self.blank_us, self._connected, self.responsive, self._answering
        )
        for electrode in self._ringing.intersection(geometry.usable):
            found[electrode] = "ringing"
        return found

    def sound(self, electrodes: Sequence[int]) -> list[int]:
        found = self.conditions()
        return [electrode for electrode in electrodes if found[electrode] not in FAULTY]

    def channel(self, links: Floats) -> Channel:
        readable = np.isin(self.conditions(), ("active", "quiet"))
        return Channel(links * readable, slot_noise(self.stages, self.blank_us))

    def survey(self, sites: Sequence[int], level_ua: float, duration_s: float) -> None:
        """Probe at `level_ua`, but no site harder than it has already been shown to need."""
        for site in set(sites) - self._saturated - self.triggers:
            self.ceilings_ua[site] = level_ua
        at_once = self._prober.device.most_sites
        turns, rate_hz = (-(-len(sites) // at_once), IN_TURNS_HZ) if at_once else (1, SURVEY_HZ)
        for turn in range(turns):
            levels_ua = {site: [self.ceilings_ua[site]] for site in sites[turn::turns]}
            self._scatter("survey", duration_s / turns, levels_ua, rate_hz)

    def measure_curves(self, sites: Sequence[int], duration_s: float) -> None:
        levels_ua = {
            site: [level for level in self._stimulus.levels_ua if level <= self.ceilings_ua[site]]
            for site in sites
        }
        targets = self.links > 0
        targets[:, sites] = False
        trials = self._scatter("curves", duration_s, levels_ua, CURVE_HZ)
        kinds = [(site, level) for site in sites for level in levels_ua[site]]
        pulses = [np.isclose(trials.amplitudes_ua[:, site], level) for site, level in kinds]
        found = responses.regress([trials], [np.column_stack(pulses)], self.blank_us)
        for site in sites:
            cells = np.ix_([each == site for each, _ in kinds], targets[site])
            self.curves[site] = Curve(
                amplitudes_ua=tuple(levels_ua[site]),
                spikes=found.chance[cells].sum(1).round(4).tolist(),
                errors=np.linalg.norm(found.error[cells], axis=1).round(4).tolist(),
            )

    def range_ua(self, site: int) -> tuple[float, float]:
        """Narrowed only where the curve is clear, and misses no target that was itself pulsed."""
        curve = self.curves[site]
        levels_ua, spikes, errors = map(np.array, (curve.amplitudes_ua, curve.spikes, curve.errors))
        unseen = self.links[site, list(self.curves)].sum() > FOOT_SHARE * self.links[site].sum()
        if unseen or spikes[-1] <= 3 * errors[-1]:
            return curve.amplitudes_ua[0], curve.amplitudes_ua[-1]
        plateau = spikes - errors >= PLATEAU_SHARE * (spikes[-1] + errors[-1])
        high_ua = levels_ua[1:][plateau[1:]].min(initial=levels_ua[-1])
        foot = np.logical_and.accumulate(spikes + errors <= FOOT_SHARE * spikes[-1])
        return float(levels_ua[foot].max(initial=levels_ua[0])), float(high_ua)

    def try_in_play(self, sites: Sequence[int], duration_s: float, pattern: Pattern) -> Floats:
        """The links at play rates. Those onto sites in the trial, which are blind, are inferred."""
        trials = self.run("play_trial", sites, duration_s, pattern, in_play=True)
        middles_ua = {site: sum(self.range_ua(site)) / 2 for site in sites}
        found = responses.site_responses([trials], middles_ua, self.blank_us)
        read = ~np.isin(np.arange(len(self.links)), sites)
        links = np.zeros_like(self.links)
        for row, site in enumerate(sites):
            known = (self.links[site] > 0) & read
            if known.any():
                share = found.chance[row, known].sum() / self.links[site, known].sum()
                self.following[site] = round(max(0.0, float(share)), 3)
            seen = np.where(known, np.maximum(found.chance[row], 0), found.links[row])
            links[site] = np.where(read, seen, self.links[site] * self.following.get(site, 0.5))
        self._note_triggers([trials], sites)
        return links

    def run(
        self, stage: str, sites: Sequence[int], duration_s: float, pattern: Pattern, in_play: bool
    ) -> Trials:
        self._prober.arm({site: self.ceilings_ua[site] for site in sites}, self._stimulus.phase_us)
        trials = self._prober.run(stage, duration_s, pattern)
        self.stages.append(trials)
        self.tail_us = max(self.tail_us, artifacts.tail_us(trials, self._prober.geometry, in_play))
        if 2 * self.blank_us > trials.slot_us:
            raise ArtifactsTooLong
        if in_play:  # Only play gives one site enough pulses to tell.
            self._ringing |= artifacts.ringing(trials, self.blank_us)
        return trials

    def sites(self) -> list[Site]:
        return [self._site(site) for site in self.ceilings_ua]

    def _site(self, site: int) -> Site:
        links, latency_ms = self.links[site], None
        if site in self.responsive:
            likeliest = np.arange(len(links)) == links.argmax()
            evoked = np.sum(
                [
                    responses.evoked_by_latency(stage, site, likeliest, self.blank_us)
                    for stage in self._slow_stages
                ],
                axis=0,
            )
            latency_ms = (evoked.argmax() + 0.5) * responses.LATENCY_BIN_US / 1000
        return Site(
            electrode=site,
            responsive=site in self.responsive,
            strongest_pulse_ua=self.ceilings_ua[site],
            targets={int(each): round(links[each], 4) for each in np.flatnonzero(links)},
            latency_ms=latency_ms,
            burst_chance=round(self._burst_chances[site], 4),
            sets_off_bursts=site in self.triggers,
            curve=self.curves.get(site),
            following=self.following.get(site),
        )

    def _scatter(
        self, stage: str, duration_s: float, levels_ua: dict[int, list[float]], rate_hz: float
    ) -> Trials:
        grid, phase_us = self._prober.grid, self._stimulus.phase_us
        pattern = scattered(grid, levels_ua, rate_hz, phase_us, self._random)
        trials = self.run(stage, list(levels_ua), duration_s, pattern, in_play=False)
        self._slow_stages.append(trials)
        sites = np.array(list(self.ceilings_ua))
        strong_ua = {s: min(ua, self._stimulus.level(1)) for s, ua in self.ceilings_ua.items()}
        found = responses.site_responses(self._slow_stages, strong_ua, self.blank_us)
        if strong_ua != self.ceilings_ua:  # Some cells answer only the strongest pulses.
            strongest = responses.site_responses(self._slow_stages, self.ceilings_ua, self.blank_us)
            found = found.or_clearer(strongest)
        self.links[sites] = found.links
        self.responsive = set(sites[found.certain.any(1)].tolist())
        self._answering = set(np.flatnonzero(found.certain.any(0)).tolist())
        saturated = (found.links - found.error).max(1) >= SATURATED_CHANCE
        self._saturated.update(sites[saturated].tolist())
        self._burst_chances |= self._note_triggers(self._slow_stages, sites.tolist())
        return trials

    def _note_triggers(self, stages: list[Trials], sites: Sequence[int]) -> dict[int, float]:
        chances, beyond = responses.burst_triggers(stages, sites)
        self.triggers.update(np.array(sites)[beyond].tolist())
        return dict(zip(sites, chances.tolist(), strict=True))
