"""How long a pulse's electrical artifact lasts, told from threshold crossings alone.

An artifact starts with the pulse and shows on most electrodes near every site. A neuron answers
later, at one latency, on few of them.
"""

import math

import numpy as np

from bioloop.calibration.trials import Floats, Trials
from bioloop.rig.geometry import Geometry

BIN_US = 250
NEIGHBOURS = 4
# No pair of electrodes counts for more than this quantile of all pairs, which mutes neurons.
COMMON_QUANTILE = 0.8
# The tail ends where it stays under this share of its peak, or is lost in chance, for 1 ms.
END_SHARE, END_BINS = 0.1, 4
# Some devices hide an artifact's start, so one may first show this late.
LATEST_START_US = 3000
MARGIN_SHARE, MARGIN_US, SHORTEST_BLANK_US = 0.1, 250, 2000
# An electrode rings if its artifact keeps this share of its height across the end of the blanking.
RINGING_SHARE = 0.2


def blank_for(tail_us: int, timing_us: int = 0) -> int:
    """`timing_us` is how long after its time the device may start a pulse."""
    past_tail_us = round(round((1 + MARGIN_SHARE) * tail_us) + MARGIN_US, -2)
    return max(SHORTEST_BLANK_US, past_tail_us) + timing_us


def _background(trials: Trials, in_play: bool) -> Floats:
    """Spikes per µs on each electrode. Play leaves no slot empty, so there it is the slot's end."""
    slots = trials.calm if in_play else trials.calm & ~trials.pulsed.any(1)
    counts = trials.latency_counts(slots, math.ceil(trials.slot_us / 4))
    spikes = 4 * counts[:, -1] if in_play else counts.sum(1)
    return np.asarray(spikes / np.maximum(trials.heard[slots].sum(0), 1) / trials.slot_us)


def tail_us(trials: Trials, geometry: Geometry, in_play: bool = False) -> int:
    """From a slot's start to the end of its artifacts: 0 if there are none, at most the slot."""
    sites = np.flatnonzero(trials.pulsed.any(0))
    if not len(sites):
        return 0
    background, positions_um = _background(trials, in_play), np.array(geometry.positions_um)
    usable = np.array(geometry.usable)
    counts, pulses, chances = [], [], []
    for site in sites:
        slots = trials.pulsed[:, site] & trials.calm
        heard = trials.heard[slots].sum(0)
        others = usable[heard[usable] > slots.sum() / 4]
        apart_um = np.linalg.norm(positions_um[others] - positions_um[site], axis=1)
        near = others[np.argsort(apart_um, kind="stable")[:NEIGHBOURS]]
        counts.append(trials.latency_counts(slots, BIN_US)[near])
        pulses.append(heard[near])
        chances.append(background[near] * BIN_US)
    tries = np.concatenate(pulses)[:, None]
    if not len(tries):
        return 0
    expected = tries * np.concatenate(chances)[:, None]
    excess = np.concatenate(counts) - expected
    cap = np.maximum(1, tries * np.quantile(excess / tries, COMMON_QUANTILE, axis=0))
    level = np.clip(excess, -cap, cap).sum(0)
    peak = int(level[: LATEST_START_US // BIN_US].argmax())
    above = level > max(END_SHARE * level[peak], 3 * math.sqrt(expected.sum() + 1))
    if not above[peak]:
        return 0
    ends = (end for end in range(peak, len(level)) if not above[end : end + END_BINS].any())
    return next(ends, len(level)) * BIN_US


def ringing(trials: Trials, blank_us: int) -> set[int]:
    """Electrodes whose own artifact runs on without a break, to 1 ms past the blanking."""
    found: set[int] = set()
    end = blank_us // BIN_US
    for site in np.flatnonzero(trials.pulsed.any(0)):
        counts = trials.latency_counts(trials.pulsed[:, site] & trials.calm, BIN_US)
        usual = counts[:, counts.shape[1] * 3 // 4 :].mean(1)
        artifact = np.median(counts[:, : end - 2], axis=1) - usual
        lasting = counts[:, end - 2 : end + 5].min(1) - usual > RINGING_SHARE * artifact
        found.update(np.flatnonzero(lasting & (artifact > 2 * np.sqrt(usual + 1))).tolist())
    return found
