"""What pulses do to the culture, seen through its electrodes."""

from itertools import pairwise

import numpy as np
import pytest

from bioloop.analysis.measures import measure
from bioloop.culture.assays import (
    BLANK_US,
    DIRECT_US,
    listen,
    pair,
    pathway_strength,
    play,
    probe_every_site,
    stimulate,
    strongest_sites,
)
from bioloop.culture.model import Culture
from bioloop.culture.settings import CultureSettings
from bioloop.rig.array import DAY_US


def blocked(seed=0, **settings):
    """Without synapses there is no burst to hide the direct spikes."""
    return Culture("blocked", seed, settings=CultureSettings(**settings))


def direct_per_pulse(culture, site, rate_hz=10, pulses=600, **pulse):
    trials = stimulate(culture, [[site]] * pulses, rate_hz, **pulse)
    return np.delete(trials.counts(*DIRECT_US), culture.noisy_electrodes, axis=1).sum() / pulses


@pytest.fixture(scope="module")
def slow_probes():
    return [probe_every_site(Culture("mature", seed), repeats=20) for seed in (2000, 2001)]


def test_the_best_target_is_no_louder_than_published_and_sites_differ_widely(slow_probes):
    best = np.concatenate([trials.chances(*DIRECT_US).max(axis=1) for trials in slow_probes])
    assert 0.2 <= np.median(best) <= 0.35
    assert np.percentile(best, 5) <= 0.15 and np.percentile(best, 95) >= 0.7


def test_slow_probes_are_seldom_followed_by_a_burst(slow_probes):
    for trials in slow_probes:
        onsets_s = measure(*trials.without_artifacts()).bursts_s[:, 0]
        assert 0 < np.sum(onsets_s % 0.5 < 0.2) / len(trials.sites) <= 0.16


def test_direct_spikes_are_punctual_and_later_further_away():
    culture = blocked()
    trials = probe_every_site(culture, repeats=40, rate_hz=8)
    positions_um, links = np.array(culture.geometry.positions_um), []
    early = (trials.latency_us >= BLANK_US) & (trials.latency_us < DIRECT_US[1])
    for row, target in np.argwhere(trials.chances(*DIRECT_US) > 0.3):
        site = culture.geometry.usable[row]
        chosen = early & (trials.sites[trials.trial, 0] == site) & (trials.electrode == target)
        quartiles_us = np.percentile(trials.latency_us[chosen], [25, 50, 75])
        distance_um = np.linalg.norm(positions_um[site] - positions_um[target])
        links.append((distance_um, quartiles_us[1], quartiles_us[2] - quartiles_us[0]))
    distance_um, latency_us, jitter_us = np.transpose(links)
    at_200_um, at_1700_um = np.polyval(np.polyfit(distance_um, latency_us, 1), [200, 1700])
    assert 3000 < at_200_um < 5000 and 14_000 < at_1700_um < 19_000
    assert np.median(jitter_us) < 250


def test_late_spikes_come_through_synapses():
    late = {}
    for kind in ("mature", "blocked"):
        culture = Culture(kind, 0)
        trials = stimulate(culture, [[site] for site in strongest_sites(culture, 8)] * 60, 2)
        calm = trials.counts(100_000, 500_000).sum(axis=1) < 30
        extra = trials.counts(20_000, 50_000) - trials.counts(400_000, 430_000)
        late[kind] = extra[calm & np.roll(calm, 1)].sum(axis=1).mean()
    assert late["mature"] > 0.2
    assert abs(late["blocked"]) < 0.1


def test_recruitment_is_graded_by_current_and_width():
    culture = blocked()

    def total(amplitude_ua, phase_us):
        sites = [[site] for site in strongest_sites(culture, 10)] * 60
        return stimulate(culture, sites, 10, amplitude_ua, phase_us).counts(*DIRECT_US).sum()

    totals = [total(amplitude_ua, 120) for amplitude_ua in (0.5, 1.2, 1.6, 2.5)]
    assert all(weak * 1.2 < strong for weak, strong in pairwise(totals))
    assert total(1.2, 240) > 1.2 * totals[1]


def test_cells_follow_slow_pulses_tire_of_fast_ones_and_recover():
    culture = blocked()
    site = strongest_sites(culture, 1)[0]
    slow, at_10_hz, at_40_hz = (direct_per_pulse(culture, site, hz) for hz in (2, 10, 40))
    assert at_10_hz > 0.9 * slow
    assert 0.35 * slow < at_40_hz < 0.7 * slow
    assert direct_per_pulse(culture, site, 2) > 0.9 * slow


@pytest.mark.parametrize("together", [False, True])
def test_fast_distributed_pulses_hold_bursts_off_until_they_stop(together):
    before = during = after = 0
    for seed in range(2000, 2004):
        culture = Culture("mature", seed)
        sites = culture.geometry.usable[::2]
        before += measure(*listen(culture, 60)).bursts_per_min
        if together:
            trials = stimulate(culture, [sites[::2]] * 40 * 60, 40)
        else:
            trials = stimulate(culture, [[site] for site in sites] * 100, 50)
        during += measure(*trials.without_artifacts()).bursts_per_min
        after += measure(*listen(culture, 60)).bursts_per_min
    assert during < 0.65 * min(before, after)


def test_evoked_gain_and_one_sites_scale_halve_responses():
    full, halved = blocked(), blocked(evoked_gain=0.5)
    site, other = strongest_sites(full, 10)[-2:]
    usual, usual_other = direct_per_pulse(full, site), direct_per_pulse(full, other)
    assert direct_per_pulse(halved, site) == pytest.approx(usual / 2, rel=0.2)
    full.scale_site(site, 0.5)
    assert direct_per_pulse(full, site) == pytest.approx(usual / 2, rel=0.2)
    assert direct_per_pulse(full, other) == pytest.approx(usual_other, rel=0.15)


def test_responses_drift_over_days_within_bounds_unless_drift_is_off():
    def changes(drift):
        culture = blocked(drift=drift)
        site, responses = strongest_sites(culture, 12)[-1], []
        for _ in range(6):
            responses.append(direct_per_pulse(culture, site, 20, pulses=2000))
            culture.rest(10 * DAY_US)
        return max(responses) / min(responses)

    assert changes(drift=0) < 1.12 < changes(drift=1) < 1.9


def test_the_most_that_the_gate_allows_does_no_damage():
    culture = blocked()
    site, other = strongest_sites(culture, 2)
    stimulate(culture, [[site]] * 40 * 600, 40)
    for _ in range(5):  # A minute's whole dose at once, every minute.
        stimulate(culture, [[other]] * 500, 200, 2.0, 1000)
        listen(culture, 57.5)
    assert culture.dish.state.alive.all() and not culture.dish.state.injury.any()


@pytest.mark.parametrize(("rate_hz", "amplitude_ua", "pulses"), [(200, 3, 6000), (1, 50, 300)])
def test_overdose_silences_an_electrode_for_good(rate_hz, amplitude_ua, pulses):
    culture = Culture("mature", 0)
    rates_hz = measure(*listen(culture, 60)).rates_hz
    site = max(strongest_sites(culture, 20), key=lambda site: rates_hz[site])
    stimulate(culture, [[site]] * pulses, rate_hz, amplitude_ua, 600)
    culture.rest(DAY_US)
    after_hz = np.bincount(listen(culture, 60)[1], minlength=64) / 60
    assert after_hz[site] < 0.05 * rates_hz[site]
    assert after_hz.sum() > 0.3 * rates_hz.sum()


@pytest.mark.parametrize("kind", ["unresponsive", "empty"])
def test_a_control_dish_tells_nothing_of_pulses_after_the_tail(kind):
    culture, twin = Culture(kind, 1), Culture(kind, 1)
    sites = culture.geometry.usable[::4]
    pulsed, unpulsed = (
        stimulate(culture, [sites] * 2400, 40),
        stimulate(twin, [sites] * 2400, 40, 0),
    )
    for field in (0, 1):
        assert np.array_equal(
            pulsed.without_artifacts()[field], unpulsed.without_artifacts()[field]
        )
    assert len(pulsed.without_artifacts()[0]) > 50
    assert pulsed.counts(0, BLANK_US).sum() > 10 * unpulsed.counts(0, BLANK_US).sum()


def test_artifacts_grow_with_amplitude_and_nearness_and_can_outlast_the_blank():
    site, near, far = 41, 42, 44
    culture = Culture("empty", 0)
    assert not {site, near, far} & {*culture.dead_electrodes, *culture.noisy_electrodes}
    weak, strong = (
        stimulate(culture, [[site]] * 2000, 40, amplitude_ua).chances(0, culture.artifact_tail_us)[
            0
        ]
        for amplitude_ua in (1.0, 2.5)
    )
    assert strong[near] > 2 * weak[near] > 0
    assert strong[near] > 5 * strong[far] > 0
    leaky = Culture("empty", 0, settings=CultureSettings(artifact_tail_scale=3))
    assert stimulate(leaky, [[site]] * 2000, 40).chances(4000, 25_000)[0, near] > 0.03
    tails_us = [Culture("empty", seed).artifact_tail_us for seed in range(8)]
    assert min(tails_us) + 500 < max(tails_us) <= BLANK_US


def test_a_stimulated_electrode_is_blind_for_tens_of_milliseconds():
    culture = Culture("empty", 0)
    site = culture.noisy_electrodes[0]
    trials = stimulate(culture, [[site]] * 1000, 5)
    latencies_us = trials.latency_us[trials.electrode == site]
    assert np.sum((latencies_us > 11_000) & (latencies_us < 50_000)) == 0
    assert np.sum(latencies_us > 100_000) > 20


@pytest.mark.parametrize("kind", ["plastic", "mature"])
def test_pairing_strengthens_only_the_paired_pathway_of_a_plastic_dish(kind):
    culture = Culture(kind, 2000)
    sites = strongest_sites(culture, 4)
    pair(culture, sites[:2], sites[2:], times=300)
    paired, control = pathway_strength(culture, *sites[:2]), pathway_strength(culture, *sites[2:])
    if kind == "plastic":
        assert paired > 2 and 0.6 < control < 1.5
    else:
        assert paired == control == 1


def test_play_changes_synapses_but_not_a_cells_total_input():
    culture = Culture("plastic", 2000)
    play(culture, 300, np.random.default_rng(0))
    network, weights = culture.dish.network, culture.dish.state.weights
    assert np.abs(weights - network.grown_weights).max() > 0.05
    totals, grown = (
        np.bincount(network.targets.ravel(), each.ravel())
        for each in (weights, network.grown_weights)
    )
    assert np.median(np.abs(totals / grown - 1)) < 0.01
    assert weights.min() >= 0
