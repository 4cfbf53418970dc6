"""Network bursts: moments when far more electrodes fire together than chance allows."""

import numpy as np
from numpy.typing import NDArray

BIN_S = 0.05
FEWEST_ELECTRODES = 3
SMALLEST_SHARE = 0.25
CHANCE = 1e-4
LONGEST_GAP_BINS = 4
_BLOCK_SPIKES = 1 << 16


def network_bursts(
    times_s: NDArray[np.float64], trains: NDArray[np.int32], count: int, duration_s: float
) -> NDArray[np.float64]:
    """Start and end of each burst, one a row. Times are sorted; trains are in range(count)."""
    if count < FEWEST_ELECTRODES:
        return np.empty((0, 2))
    bins, firing, bins_fired = _occupancy(times_s, trains, count)
    by_chance = _unlikely_count(bins_fired / np.ceil(duration_s / BIN_S))
    bursting = bins[firing >= max(FEWEST_ELECTRODES, SMALLEST_SHARE * count, by_chance)]
    if not len(bursting):
        return np.empty((0, 2))
    breaks = np.diff(bursting) > LONGEST_GAP_BINS + 1
    first, last = bursting[np.r_[True, breaks]], bursting[np.r_[breaks, True]]
    return np.column_stack([first, last + 1]) * BIN_S


def _occupancy(
    times_s: NDArray[np.float64], trains: NDArray[np.int32], count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The bins that hold spikes, how many trains fire in each, and in how many each train fires."""
    spike_bins = (times_s / BIN_S).astype(np.int64)
    # Sorting blocks that end on a bin's edge keeps the work in cache, and linear in spikes.
    edges = np.unique(np.searchsorted(spike_bins, spike_bins[::_BLOCK_SPIKES]))
    bins, firing, bins_fired = [], [], np.zeros(count, np.int64)
    for start, end in zip(edges, [*edges[1:], len(spike_bins)], strict=True):
        keys = np.sort(spike_bins[start:end] * count + trains[start:end])
        fired_bins, fired_trains = np.divmod(keys[np.r_[True, keys[1:] != keys[:-1]]], count)
        block_bins, block_firing = np.unique(fired_bins, return_counts=True)
        bins.append(block_bins)
        firing.append(block_firing)
        bins_fired += np.bincount(fired_trains, minlength=count)
    return np.concatenate(bins), np.concatenate(firing), bins_fired


def _unlikely_count(chances: NDArray[np.float64]) -> int:
    """The fewest trains that fire in one bin with probability under CHANCE, if independent."""
    distribution = np.ones(1)
    for chance in chances:
        distribution = np.convolve(distribution, [1 - chance, chance])
    at_least = np.cumsum(distribution[::-1])[::-1]
    return int(np.count_nonzero(at_least >= CHANCE))
