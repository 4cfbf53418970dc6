"""Pulses that no software chooses: like the drift check's, and then volleys on all sites."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bioloop.calibration.patterns import Pattern, as_wired
from bioloop.calibration.prober import TWIN_PROBES, Prober, probing
from bioloop.calibration.trials import Flags, Floats, Trials
from bioloop.loop.engagement import Engagement
from bioloop.record.session import Session, microseconds, wiring_from
from bioloop.rig.driver import Capabilities
from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.slots import SlotGrid
from bioloop.rig.wiring import Wiring
from bioloop.session.cultures import Dish
from bioloop.session.footing import Footing
from bioloop.studies.controls.stored import Interval, Volleys
from bioloop.studies.statistics import compare

KIND, VOLLEYS = "probes", "volleys"
STAGES = TWIN_PROBES, VOLLEYS
LISTEN_S, PLAY_LIKE_S, VOLLEYS_S = 8, 60, 40
PLANNED_S = LISTEN_S + PLAY_LIKE_S + VOLLEYS_S
MINUTES = (PLANNED_S + 1) / 60
VOLLEY_GAP_US = 200_000
# Direct spikes come within the first of these after a pulse. From then on, only synaptic ones do.
DIRECT_US, LATE_US = 20_000, 50_000
# A volley counts if the array was among this quiet share beforehand, so not in a burst.
CALM_SHARE = 0.8
# Late counts are capped this far above the usual, or a few bursts would drown the rest.
MOST_LATE = 3
BURST_ERRORS, FEWEST_BURSTS = 8, 2
PEAK_BIN_US, PEAK_ERRORS = 500, 4


def probe(
    dish: Dish, footing: Footing, directory: Path, seed: int, progress: Callable[[float], None]
) -> Engagement:
    """No pulse is stronger or more frequent than the session's plan allows its encoder."""
    wiring, random = footing.plan.wiring, np.random.default_rng([seed, 1])
    description = {"kind": KIND, "seed": seed, "wiring": asdict(wiring)}
    pace = wiring.slot_us, len(wiring.encoding), dish.lead_ms
    with probing(dish.array, dish.ledger, directory, description, *pace) as engaged:
        prober = Prober(engaged, pace[0], PLANNED_S, lambda _, at_s, end_s: progress(at_s / end_s))
        # The same rest as the drift check's probes have.
        prober.listen(LISTEN_S)
        prober.watch(footing.baseline, wiring.readout)
        pattern = as_wired(prober.grid, wiring, footing.calibrated.min_frequency_hz, random)
        prober.run(TWIN_PROBES, PLAY_LIKE_S, pattern)
        prober.run(VOLLEYS, VOLLEYS_S, _volleys(prober.grid, wiring, random))
    return engaged


def _volley_gap_us(slot_us: int) -> int:
    return -(-VOLLEY_GAP_US // slot_us) * slot_us


def _volleys(grid: SlotGrid, wiring: Wiring, random: np.random.Generator) -> Pattern:
    """A coin decides each chance of one, and the chances not taken are the comparison."""
    chances = SlotGrid(grid.origin_us, _volley_gap_us(grid.slot_us), 0, 0)

    def plan(start_us: int, end_us: int) -> list[Pulse]:
        return [
            biphasic(time_us, site, amplitude_ua, wiring.phase_us, Purpose.PROBE)
            for time_us in chances.slots_in(start_us, end_us)
            if random.random() < 0.5
            for site, amplitude_ua in zip(wiring.encoding, wiring.max_amplitudes_ua, strict=True)
        ]

    return plan


def trials_in(record: Session, stage: str = TWIN_PROBES) -> Trials | None:
    """A finished stage of a calibration, a drift check or these probes."""
    marks_us = microseconds(record.events_of(f"{stage}_started", f"{stage}_ended"))
    if len(marks_us) < 2 or not record.manifest.get("wiring"):
        return None
    start_us, end_us = (marks_us[:2] + record.manifest["lead_us"]).tolist()
    wiring, table = wiring_from(record.manifest["wiring"]), record.pulses
    columns = (table[name].to_pylist() for name in ("electrode", "amplitude_ua"))
    pulses = [
        biphasic(time_us, site, amplitude_ua, wiring.phase_us, Purpose.PROBE)
        for time_us, site, amplitude_ua in zip(microseconds(table).tolist(), *columns, strict=True)
    ]
    lost_us = microseconds(record.events_of("lost")).tolist()
    doubtful_us = microseconds(table)[~table["confirmed"].to_numpy()].tolist()
    unknown_us = [(at_us, at_us + record.manifest["period_us"]) for at_us in lost_us]
    unknown_us += [(at_us, at_us + 1) for at_us in doubtful_us]
    slots_us = range(start_us, end_us, wiring.slot_us)
    timing_us = Capabilities(**record.manifest["array"]["capabilities"]).timing_us
    spikes = record.spike_arrays()
    return Trials.of(slots_us, record.geometry.count, spikes, pulses, unknown_us, timing_us)


def measure_volleys(trials: Trials, wiring: Wiring) -> Volleys | None:
    gap, pulsed = _volley_gap_us(trials.slot_us) // trials.slot_us, np.array(trials.pulsed.any(1))
    chances = np.arange(gap + pulsed.argmax() % gap, len(pulsed) - gap, gap)
    chances = chances[[trials.known[slot - gap // 2 : slot + gap // 2].all() for slot in chances]]
    if not len(chances):
        return None
    read = np.isin(trials.electrodes, wiring.readout)
    times_us = np.sort((trials.slots * trials.slot_us + trials.latencies_us)[read])

    def spikes(from_us: int, until_us: int) -> Floats:
        edges = times_us.searchsorted(chances[:, None] * trials.slot_us + [from_us, until_us])
        return np.asarray(edges[:, 1] - edges[:, 0], np.float64)

    before, late = spikes(-LATE_US, 0), spikes(max(DIRECT_US, wiring.blank_us), LATE_US)
    calm, usual, found = before <= np.quantile(before, CALM_SHARE), np.median(before), []
    for counts in (spikes(wiring.blank_us, DIRECT_US), late.clip(0, usual + MOST_LATE)):
        after, without = (
            {str(index): counts[index] for index in np.flatnonzero(calm & side)}
            for side in (pulsed[chances], ~pulsed[chances])
        )
        extra = compare(after, without)
        if extra.difference is None or extra.low is None or extra.high is None:
            return None
        found.append(Interval(effect=extra.difference, low=extra.low, high=extra.high))
    bursts = (before > usual + BURST_ERRORS * np.sqrt(usual + 1)).sum() >= FEWEST_BURSTS
    return Volleys(early=found[0], late=found[1], bursts=bursts)


@dataclass(frozen=True)
class DirectSpikes:
    """When in a slot each electrode's direct spikes come.

    The same times count as direct in every slot, pulsed or not. Times that followed the pulses
    really sent would themselves carry the stimulus to the decoder.
    """

    times: Flags
    """Electrodes by bins of latency."""
    shares: Floats
    """Of each readout electrode's counted spikes."""

    @classmethod
    def of(cls, trials: Trials, wiring: Wiring) -> "DirectSpikes":
        calm, every = (trials.latency_counts(s, PEAK_BIN_US) for s in (trials.calm, trials.known))
        starts_us = PEAK_BIN_US * np.arange(calm.shape[1])
        counted = wiring.grid(0).counted(starts_us)
        usual = np.median(calm[:, counted], axis=1, keepdims=True)
        peaks = calm > usual + PEAK_ERRORS * np.sqrt(usual + 1)
        peaks &= counted & (starts_us < DIRECT_US)
        padded = np.pad(peaks, ((0, 0), (1, 1)))
        times = padded[:, :-2] | peaks | padded[:, 2:]
        shares = (every * (times & counted)).sum(1) / np.maximum(every[:, counted].sum(1), 1)
        return cls(times, shares[list(wiring.readout)])
