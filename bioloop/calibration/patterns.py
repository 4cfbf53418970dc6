"""The two ways of probing. Each plans the pulses for one window at a time."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Pulse, Purpose, biphasic
from bioloop.rig.slots import SlotGrid
from bioloop.rig.wiring import Wiring

Pattern = Callable[[int, int], list[Pulse]]

# Slots left without any pulse, to show what the culture does by itself meanwhile.
EMPTY_SHARE = 0.12
EXTREME_SHARE, LONGEST_HOLD_TICKS = 0.8, 5


def silence(_start_us: int, _end_us: int) -> list[Pulse]:
    return []


def scattered(
    grid: SlotGrid,
    levels_ua: Mapping[int, Sequence[float]],
    rate_hz: float,
    phase_us: int,
    random: np.random.Generator,
) -> Pattern:
    """Each site fires in random slots, at one of its levels drawn at random.

    Several sites share a slot. Their company is random, so a regression tells them apart, and
    the whole array is probed in the time that a few sites would take one by one.
    """
    sites = list(levels_ua)
    chance = min(0.5, rate_hz * grid.slot_us / 1e6)

    def plan(start_us: int, end_us: int) -> list[Pulse]:
        pulses = []
        for time_us in grid.slots_in(start_us, end_us):
            if random.random() >= EMPTY_SHARE:
                for index in np.flatnonzero(random.random(len(sites)) < chance):
                    choices_ua = levels_ua[sites[index]]
                    level_ua = choices_ua[int(random.random() * len(choices_ua))]
                    pulses.append(
                        biphasic(time_us, sites[index], level_ua, phase_us, Purpose.PROBE)
                    )
        return pulses

    return plan


def range_up_to_every_slot(grid: SlotGrid, lowest_hz: float) -> tuple[float, float]:
    highest_hz = 1e6 / grid.slot_us
    return min(lowest_hz, highest_hz), highest_hz


def as_wired(
    grid: SlotGrid, wiring: Wiring, lowest_hz: float, random: np.random.Generator
) -> Pattern:
    """`play_like`, on a wiring's encoding sites and within their amplitudes."""
    ends_ua = zip(wiring.min_amplitudes_ua, wiring.max_amplitudes_ua, strict=True)
    ranges_ua = dict(zip(wiring.encoding, ends_ua, strict=True))
    range_hz = range_up_to_every_slot(grid, lowest_hz)
    return play_like(grid, ranges_ua, range_hz, wiring.phase_us, random)


def play_like(
    grid: SlotGrid,
    ranges_ua: Mapping[int, tuple[float, float]],
    range_hz: tuple[float, float],
    phase_us: int,
    random: np.random.Generator,
) -> Pattern:
    """As a trained encoder drives: each site mostly at one extreme, held for a few ticks."""
    planner = PulsePlanner(grid, list(ranges_ua), phase_us)
    count = len(ranges_ua)
    lowest, highest = np.array([[range_hz] * count, list(ranges_ua.values())]).transpose(2, 0, 1)
    shares, ticks_left = np.zeros((2, count)), np.zeros(count, np.int64)

    def plan(start_us: int, end_us: int) -> list[Pulse]:
        extreme, high = random.random((2, count)) < [[EXTREME_SHARE], [0.5]]
        due = ticks_left == 0
        shares[:, due] = np.where(extreme, high, random.random((2, count)))[:, due]
        ticks_left[due] = random.integers(1, LONGEST_HOLD_TICKS + 1, count)[due]
        ticks_left[:] -= 1
        frequencies_hz, amplitudes_ua = (lowest + shares * (highest - lowest)).tolist()
        return planner.plan(start_us, end_us, frequencies_hz, amplitudes_ua, Purpose.PROBE)

    return plan
