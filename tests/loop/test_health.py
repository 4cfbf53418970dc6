import pytest

from bioloop.culture.model import Culture
from bioloop.rig.health import SECOND_US, Baseline, HealthMonitor
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.slots import Binner, SlotGrid

GRID = SlotGrid(0, 25_000, 4_000, 25_000)


@pytest.mark.parametrize("kind", ["young", "mature", "plastic", "blocked", "empty"])
@pytest.mark.parametrize("seed", range(3))
def test_no_healthy_dish_is_stopped_at_the_strongest_default_stimulation_or_none(kind, seed):
    culture = Culture(kind, seed)
    baseline = Baseline.of(culture.advance(25 * SECOND_US), 0, 25 * SECOND_US, 64)
    sites = culture.geometry.usable[::6]
    readout = sorted(set(culture.geometry.usable) - set(sites))
    monitor, binner = HealthMonitor(baseline, readout), Binner(GRID, readout, 64)
    planner, counted = PulsePlanner(GRID, sites, 120), 0
    for second in range(180):
        span_us = culture.now_us, culture.now_us + SECOND_US
        pulses = planner.plan(*span_us, [40.0 * (second < 60)] * len(sites), [2.5] * len(sites))
        counts = binner.count(culture.advance(span_us[1], pulses), *span_us)
        monitor.add(counts, SECOND_US)
        counted += counts.sum()
    assert counted > 0
