"""Activity without pulses. sims/culture_fit.py makes the full comparison, over 100 seeds."""

import numpy as np
import pytest

from bioloop.analysis.measures import measure
from bioloop.culture.assays import REAL_RANGES, listen
from bioloop.culture.model import Culture


@pytest.mark.parametrize(("kind", "duration_s"), [("mature", 200), ("young", 600)])
def test_the_median_dish_is_within_the_real_range(kind, duration_s):
    dishes = [measure(*listen(Culture(kind, seed), duration_s)) for seed in range(2000, 2005)]
    for name, (low, _, high) in REAL_RANGES[kind].items():
        assert low <= np.median([getattr(dish, name) for dish in dishes]) <= high, name
    rates_hz = [dish.active_rate_hz for dish in dishes]
    assert max(rates_hz) > 1.5 * min(rates_hz)


def test_bursts_need_synapses():
    mature, blocked = (measure(*listen(Culture(kind, 1), 100)) for kind in ("mature", "blocked"))
    assert mature.bursts_per_min > 10
    assert blocked.bursts_per_min < 1
    assert blocked.spikes > 0


def test_an_empty_dish_has_only_its_noisy_electrodes():
    culture = Culture("empty", 4)
    activity = measure(*listen(culture, 300))
    assert tuple(np.flatnonzero(activity.rates_hz > 0.1)) == culture.noisy_electrodes != ()
    assert activity.bursts_per_min == 0


def test_dead_and_reserved_electrodes_report_nothing_and_differ_by_seed():
    cultures = [Culture("mature", seed) for seed in range(3)]
    for culture in cultures:
        silent = {*culture.dead_electrodes, *culture.geometry.reserved}
        assert culture.dead_electrodes
        assert not silent & set(listen(culture, 60)[1].tolist())
    assert len({culture.dead_electrodes for culture in cultures}) == 3


def test_one_seed_is_one_dish_across_kinds():
    mature, unresponsive = (listen(Culture(kind, 5), 20) for kind in ("mature", "unresponsive"))
    assert np.array_equal(mature[0], unresponsive[0])
    faults = {Culture(kind, 5).dish.faults for kind in ("mature", "plastic", "blocked", "empty")}
    assert len(faults) == 1


def test_spike_times_are_ordered_and_finer_than_a_step():
    times_us = Culture("mature", 0).advance(20_000_000).times_us
    assert times_us[0] >= 0 and times_us[-1] < 20_000_000
    assert np.all(np.diff(times_us) >= 0)
    assert len(np.unique(times_us % 1000)) > 500
