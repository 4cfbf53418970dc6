import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Spikes
from bioloop.rig.slots import Binner, SlotGrid

GRID = SlotGrid(origin_us=5_000, slot_us=25_000, blank_us=4_000, count_until_us=20_000)


def planned(rates_hz, period_us):
    planner = PulsePlanner(GRID, [9], 120)
    starts_us = GRID.origin_us + period_us * np.arange(len(rates_hz))
    return [
        pulse.time_us
        for start_us, rate_hz in zip(starts_us.tolist(), rates_hz, strict=True)
        for pulse in planner.plan(start_us, start_us + period_us, [rate_hz], [2.0])
    ]


@pytest.mark.parametrize("tick_hz", [10, 100, 1000])
@pytest.mark.parametrize("rate_hz", [4, 4.5, 7, 13.3, 25, 39, 40])
def test_frequency_is_real_at_any_tick_rate(tick_hz, rate_hz):
    times_us = planned([rate_hz] * 10 * tick_hz, 1_000_000 // tick_hz)
    assert abs(len(times_us) - 10 * rate_hz) <= 1
    assert np.ptp(np.diff(times_us)) <= GRID.slot_us


@given(st.lists(st.floats(4, 40), max_size=300), st.sampled_from([10_000, 28_560, 100_000]))
def test_a_changing_rate_is_followed_within_one_pulse_on_the_grid(rates_hz, period_us):
    times_us = planned(rates_hz, period_us)
    assert abs(len(times_us) - sum(rates_hz) * period_us / 1e6) <= 1
    assert all((time_us - GRID.origin_us) % GRID.slot_us == 0 for time_us in times_us)
    assert len(set(times_us)) == len(times_us)


def test_every_slot_is_blanked_and_only_readout_in_the_window_counts():
    spikes = [(-10_000, 2), (8_999, 2), (9_000, 2), (24_999, 3), (25_000, 2), (31_000, 2)]
    spikes += [(40_000, 9), (60_000, 3), (110_000, 3)]
    times_us, electrodes = np.array(spikes).T
    counts = Binner(GRID, [3, 2], 64).count(Spikes(times_us, electrodes), 0, 100_000)
    assert counts.tolist() == [2, 1]
