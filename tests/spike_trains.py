"""Spikes with known properties, for the tests of the analysis."""

import numpy as np


def independent(rates_hz, duration_s, seed=0):
    random = np.random.default_rng(seed)
    counts = random.poisson(np.asarray(rates_hz) * duration_s)
    electrodes = np.repeat(np.arange(len(counts)), counts)
    return random.uniform(0, duration_s, len(electrodes)), electrodes


def bursting(onsets_s, duration_s, electrodes=12, seed=0):
    """Sparse firing, with ten spikes on each electrode in the 200 ms after each onset.

    In time order, on a 25 kHz clock.
    """
    times_s, numbers = independent([0.5] * electrodes, duration_s, seed)
    delays_s = np.random.default_rng(seed + 1).uniform(0, 0.2, (len(onsets_s), 10 * electrodes))
    times_s = np.r_[times_s, (np.asarray(onsets_s)[:, None] + delays_s).ravel()]
    numbers = np.r_[numbers, np.arange(delays_s.size) % electrodes]
    order = np.argsort(times_s)
    return np.floor(times_s[order] * 25_000) / 25_000, numbers[order]
