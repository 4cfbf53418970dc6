"""Experiments on a simulated culture, and the real figures that it is held to.

They bypass the safety gate, so they are for tests and studies of the simulator only.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.culture.model import Culture
from bioloop.culture.parts import REFERENCE_PHASE_US, REFERENCE_UA, Doubles, Indices, Times
from bioloop.rig.signals import Purpose, biphasic

# 5th, 50th and 95th percentile over recordings of mouse cortex by Charlesworth, Cotterill, Morton,
# Grant and Eglen (2015): 42 at 17-21 days in vitro, and 30 at 7 days.
REAL_RANGES = {
    "mature": {
        "active_electrodes": (20, 44, 57),
        "active_rate_hz": (1.5, 3.1, 8.2),
        "median_rate_hz": (0.5, 2.0, 5.4),
        "log_rate_sd": (0.44, 0.53, 0.62),
        "bursts_per_min": (14, 22, 35),
        "burst_length_ms": (100, 200, 400),
        "burst_interval_cv": (0.6, 0.8, 1.3),
        "burstiness": (0.31, 0.54, 0.71),
        "mean_sttc": (0.43, 0.70, 0.80),
    },
    "young": {
        "active_electrodes": (0, 9, 26),
        "active_rate_hz": (0.25, 0.49, 1.7),
        "median_rate_hz": (0.2, 0.35, 1.2),
        "log_rate_sd": (0.28, 0.36, 0.59),
        "bursts_per_min": (0, 1.4, 6),
        "burst_length_ms": (50, 125, 400),
        "burst_interval_cv": (0.8, 1.0, 1.2),
        "burstiness": (0.08, 0.49, 0.93),
        "mean_sttc": (0.01, 0.24, 0.69),
    },
}
BLANK_US = 3_500
DIRECT_US = BLANK_US, 20_000

Recording = tuple[Doubles, Indices, float]
"""Times in seconds, electrodes and duration: the arguments of `analysis.measures.measure`."""


class Trials(NamedTuple):
    """Evenly spaced rounds of pulses. The last three fields have one entry per spike."""

    sites: NDArray[np.int64]
    """The electrodes pulsed, one row per trial."""
    gap_us: int
    electrode_count: int
    trial: Times
    latency_us: Times
    electrode: Indices

    def counts(self, from_us: int, until_us: int) -> Times:
        """Spikes by trial and electrode, leaving out the electrodes that the trial pulsed."""
        within = (self.latency_us >= from_us) & (self.latency_us < until_us)
        counts = np.zeros((len(self.sites), self.electrode_count), np.int64)
        np.add.at(counts, (self.trial[within], self.electrode[within]), 1)
        np.put_along_axis(counts, self.sites, 0, axis=1)
        return counts

    def chances(self, from_us: int, until_us: int) -> Doubles:
        """How often each electrode fires, for each trial's first site in order of number."""
        fired, first = self.counts(from_us, until_us) > 0, self.sites[:, 0]
        return np.array([fired[first == site].mean(axis=0) for site in np.unique(first)])

    def without_artifacts(self) -> Recording:
        pulsed = (self.sites[self.trial] == self.electrode[:, None]).any(axis=1)
        kept = (self.latency_us >= BLANK_US) & ~pulsed
        times_s = (self.trial * self.gap_us + self.latency_us)[kept] / 1e6
        return times_s, self.electrode[kept], len(self.sites) * self.gap_us / 1e6


def listen(culture: Culture, duration_s: float) -> Recording:
    start_us = culture.now_us
    spikes = culture.advance(start_us + round(duration_s * 1e6))
    return (spikes.times_us - start_us) / 1e6, spikes.electrodes, duration_s


def stimulate(
    culture: Culture,
    sites: Sequence[Sequence[int]],
    rate_hz: float,
    amplitude_ua: float = REFERENCE_UA,
    phase_us: int = REFERENCE_PHASE_US,
) -> Trials:
    """One trial for each row of `sites`, whose electrodes are pulsed together."""
    start_us, gap_us = culture.now_us, round(1e6 / rate_hz)
    pulses = [
        biphasic(start_us + trial * gap_us, site, amplitude_ua, phase_us, Purpose.PROBE)
        for trial, row in enumerate(sites)
        for site in row
    ]
    spikes = culture.advance(start_us + len(sites) * gap_us, pulses)
    trial, latency_us = np.divmod(spikes.times_us - start_us, gap_us)
    count = culture.geometry.count
    return Trials(np.array(sites), gap_us, count, trial, latency_us, spikes.electrodes)


def probe_every_site(
    culture: Culture, repeats: int, rate_hz: float = 2.0, amplitude_ua: float = REFERENCE_UA
) -> Trials:
    sites = [[site] for site in culture.geometry.usable]
    return stimulate(culture, sites * repeats, rate_hz, amplitude_ua)


def play(culture: Culture, duration_s: int, random: np.random.Generator) -> None:
    """Pulses as in a game: 8 sites on a 25 ms grid, each at 4-40 Hz and 1-2.5 µA by turns.

    One second in four starts with feedback, 100 Hz for 100 ms on 3 other sites.
    """
    sites = random.permutation(culture.geometry.usable).tolist()
    sensory, feedback = sites[:8], sites[8:11]
    for second in range(duration_s):
        start_us, first_slot = culture.now_us, 0 if second % 4 else 4
        pulses = [
            biphasic(start_us + 10_000 * turn, site, 2.0, REFERENCE_PHASE_US, Purpose.FEEDBACK)
            for turn in range(10 if first_slot else 0)
            for site in feedback
        ]
        rates_hz, amplitudes_ua = random.uniform(4, 40, 8), random.uniform(1, 2.5, 8).tolist()
        due = np.diff((np.arange(first_slot, 41)[:, None] * rates_hz / 40).astype(int), axis=0)
        pulses += [
            biphasic(
                start_us + 25_000 * (first_slot + slot), sensory[site], amplitudes_ua[site],
                REFERENCE_PHASE_US, Purpose.SENSORY,
            )
            for slot, site in np.argwhere(due).tolist()
        ]  # fmt: skip
        culture.advance(start_us + 1_000_000, pulses)


def strongest_sites(culture: Culture, count: int) -> list[int]:
    """The electrodes whose pulses fire the most cells, read from the model."""
    return [
        int(site) for site in np.argsort(-culture.dish.contacts.reliability.sum(axis=1))[:count]
    ]


def pathway_strength(culture: Culture, source: int, target: int) -> float:
    """The weight from the cells that one site fires to those of another, read from the model.

    It is relative to the weight that those synapses grew with. Hubs, which every site reaches, and
    other cells that both sites fire belong to neither end.
    """
    _, network, contacts, state, _ = culture.dish
    sending, receiving = (
        np.bincount(contacts.axons[site], contacts.reliability[site], len(state.voltage))
        * ~(network.inhibitory | network.is_hub)
        for site in (source, target)
    )
    sending, receiving = sending * (receiving == 0), receiving * (sending == 0)
    share = sending[:, None] * receiving[network.targets]
    return float((share * state.weights).sum() / (share * network.grown_weights).sum())


def pair(culture: Culture, paired: Sequence[int], control: Sequence[int], times: int) -> None:
    """Once a second, two sites 12 ms apart. The two control sites get as many pulses, unpaired."""
    schedule = (0, paired[0]), (12_000, paired[1]), (340_000, control[0]), (670_000, control[1])
    for _ in range(times):
        start_us = culture.now_us
        pulses = [
            biphasic(start_us + at_us, site, REFERENCE_UA, REFERENCE_PHASE_US, Purpose.PROBE)
            for at_us, site in schedule
        ]
        culture.advance(start_us + 1_000_000, pulses)
