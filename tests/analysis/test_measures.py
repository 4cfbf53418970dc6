from importlib.util import find_spec
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spike_trains import bursting, independent
from support import require

from bioloop.analysis.avalanches import avalanche_sizes, size_exponent
from bioloop.analysis.measures import measure
from bioloop.analysis.sttc import sttc_matrix
from bioloop.analysis.verdict import judge
from bioloop.errors import InputError


def test_planted_bursts_are_found_where_they_are():
    onsets_s = np.arange(5.0, 300, 10)
    activity = measure(*bursting(onsets_s, 300), 300)
    assert activity.bursts_per_min == 6
    assert activity.bursts_s[:, 0] == pytest.approx(onsets_s)
    assert activity.burst_length_ms == 200
    assert activity.burst_interval_cv == pytest.approx(0, abs=1e-9)
    assert activity.active_rate_hz == pytest.approx(1.5, rel=0.03)
    assert judge(activity).usable


@pytest.mark.parametrize(("gap_s", "bursts"), [(0.2, 1), (0.25, 2)])
def test_gaps_up_to_200_ms_are_joined(gap_s, bursts):
    assert len(measure(*bursting([10, 10.2 + gap_s], 60), 60).bursts_s) == bursts


def test_fast_independent_firing_is_not_bursting():
    activity = measure(*independent([15] * 60, 300), 300)
    assert activity.bursts_per_min < 0.5
    assert activity.mean_sttc == pytest.approx(0, abs=0.01)
    assert activity.synchrony == pytest.approx(0, abs=0.002)
    assert activity.burstiness == pytest.approx(0, abs=0.02)


def test_identical_trains_score_one():
    times_s = np.repeat(np.arange(20) / 25 + 3, 2)
    activity = measure(times_s, np.arange(40) % 2, 20)
    assert (activity.mean_sttc, activity.synchrony, activity.burstiness) == pytest.approx((1, 1, 1))


def test_order_and_numbering_do_not_matter():
    times_s, electrodes = bursting([5, 17, 40], 60, electrodes=1024)
    order = np.random.default_rng(0).permutation(len(times_s))
    shuffled = measure(times_s[order], 5000 - 3 * electrodes[order], 60)
    assert shuffled.summary() == pytest.approx(measure(times_s, electrodes, 60).summary())


def test_undefined_measures_are_none():
    silent, alone = measure([], [], 60), measure(*independent([2], 60), 60)
    assert (silent.active_rate_hz, silent.burstiness, silent.avalanches) == (None, None, 0)
    assert (alone.active_electrodes, alone.mean_sttc, alone.bursts_per_min) == (1, None, 0)
    assert not judge(silent).usable and not judge(alone).usable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [0], 0), "duration"),
        (([1], [0], 1e12), "in seconds"),
        (([1, 2], [0], 5), "2 spike times but 1"),
        (([1, 9], [0, 0], 5), "outside"),
        (([1, np.nan], [0, 0], 5), "outside"),
        (([1], [-1], 5), "integers"),
        (([1] * 5000, range(5000), 5), "5000 electrodes are active"),
    ],
)
def test_bad_spikes_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        measure(*arguments)


@given(*[st.lists(st.integers(0, 100), min_size=1, max_size=30)] * 2)
def test_sttc_follows_its_definition_with_ties_and_edges(first, second):
    """Times are in steps of 10 ms, so the window is exactly five steps."""

    def half(own, other):
        near = np.mean([any(abs(a - b) <= 5 for b in other) for a in own])
        tiled = np.mean([any(abs(step + 0.5 - b) < 5 for b in other) for step in range(100)])
        return 1 if near * tiled == 1 else (near - tiled) / (1 - near * tiled)

    steps, trains = np.array(first + second), np.repeat(np.int32([0, 1]), [len(first), len(second)])
    order = np.argsort(steps)
    found = sttc_matrix(steps[order] / 100, trains[order], 2, 1.0)[0, 1]
    assert found == pytest.approx((half(first, second) + half(second, first)) / 2, abs=1e-5)


def test_sttc_agrees_with_elephant():
    require(find_spec("elephant"), "elephant is not installed")
    import neo
    import quantities
    from elephant.spike_train_correlation import spike_time_tiling_coefficient

    times_s, electrodes = bursting([0, 3, 9, 9.5, 19.8], 20, electrodes=8)
    # Elephant's window grows by 1e-5 of the time, which a 1 ms grid keeps from mattering.
    times_s = times_s.round(3)
    trains = [neo.SpikeTrain(times_s[electrodes == e], units="s", t_stop=20) for e in range(8)]
    ours = measure(times_s, electrodes, 20).sttc
    for a, b in combinations(range(8), 2):
        theirs = spike_time_tiling_coefficient(trains[a], trains[b], dt=0.05 * quantities.s)
        assert ours[a, b] == pytest.approx(theirs, abs=1e-7)


def test_avalanches_end_at_an_empty_bin():
    assert avalanche_sizes(np.array([0, 0.1, 1.2, 3.5, 5.9, 6.0, 6.0])).tolist() == [3, 1, 3]


@pytest.mark.parametrize("exponent", [-1.5, -2.2])
def test_a_planted_avalanche_exponent_is_recovered(exponent):
    weights = np.arange(1.0, 501) ** exponent
    sizes = 1 + np.random.default_rng(0).choice(500, 20_000, p=weights / weights.sum())
    assert size_exponent(sizes) == pytest.approx(exponent, abs=0.03)


@pytest.mark.parametrize("duration_s", [30, 60, 600])
def test_noisy_electrodes_are_not_a_culture(duration_s):
    for seed in range(30):
        rates_hz = [0.05] * 50 + [1, 2, 5, 20, 60]
        verdict = judge(measure(*independent(rates_hz, duration_s, seed), duration_s))
        assert verdict.firing and not verdict.usable
        assert ("record 5 minutes" in verdict.sentence) == (duration_s < 300)


def test_one_burst_in_a_short_baseline_is_enough():
    assert judge(measure(*bursting([12], 30, electrodes=5), 30)).usable


def test_artifacts_with_no_pulses_on_record_are_not_a_culture():
    times_s, electrodes = independent([0.2] * 20, 60)
    pickup_s = np.repeat(np.arange(0.5, 60), 20)
    verdict = judge(measure(np.r_[times_s, pickup_s], np.r_[electrodes, np.arange(1200) % 20], 60))
    assert not verdict.usable and "artifacts" in verdict.sentence


def test_rounded_times_are_not_taken_for_artifacts():
    times_s, electrodes = bursting(np.arange(1, 60, 3), 60)
    assert judge(measure(times_s.round(2), electrodes, 60)).usable
