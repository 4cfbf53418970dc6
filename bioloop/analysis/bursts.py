"""Network bursts and synchrony: whether electrodes fire together more than chance allows."""

from bisect import bisect_left
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.blocks import blocks

BIN_S = 0.05
FEWEST_ELECTRODES = 3
SMALLEST_SHARE = 0.25
CHANCE = 1e-4
LONGEST_GAP_BINS = 4
SIMULTANEOUS_S = 1e-4
ROUNDED_STEPS_S = (0.0015, 0.015)
"""Times stored in steps this coarse make a real burst's spikes look simultaneous."""


class Coactivity:
    """How many trains fire in each 50 ms bin, beside what independent trains would give.

    Times are sorted, and trains are in range(count).
    """

    def __init__(
        self, times_s: NDArray[np.float64], trains: NDArray[np.int32], count: int, duration_s: float
    ) -> None:
        self._count = count
        self._bins, self._firing, bins_fired = _occupancy(times_s, trains, count)
        self._bin_count = max(np.ceil(duration_s / BIN_S), self._bins.max(initial=0) + 1)
        self._chances = bins_fired / self._bin_count
        distribution = np.ones(1)
        for chance in self._chances:
            distribution = np.convolve(distribution, [1 - chance, chance])
        self._chance_of_at_least = np.cumsum(distribution[::-1])[::-1]

    def bursts_s(self) -> NDArray[np.float64]:
        """Start and end of each network burst, one a row."""
        unlikely = int(np.count_nonzero(self._chance_of_at_least >= CHANCE))
        needed = max(FEWEST_ELECTRODES, SMALLEST_SHARE * self._count, unlikely)
        bursting = self._bins[self._firing >= needed]
        if not len(bursting):
            return np.empty((0, 2))
        breaks = np.diff(bursting) > LONGEST_GAP_BINS + 1
        first, last = bursting[np.r_[True, breaks]], bursting[np.r_[breaks, True]]
        return np.column_stack([first * BIN_S, (last + 1) * BIN_S])

    def correlation(self) -> float | None:
        """Between pairs of trains, on average. Unlike the STTC, fast noise cannot inflate it."""
        variances = self._chances * (1 - self._chances)
        if np.count_nonzero(variances) < 2:
            return None
        total_variance = (self._firing**2).sum() / self._bin_count - self._chances.sum() ** 2
        highest = np.sqrt(variances).sum() ** 2
        return float((total_variance - variances.sum()) / (highest - variances.sum()))

    def p_value(self) -> float:
        """At most the chance that independent trains fire together as much as these do.

        For each group size, a Chernoff bound on the number of bins with at least that many
        trains; then Bonferroni over sizes. One wide burst is enough, and so are many small ones.
        """
        with_exactly = np.bincount(self._firing, minlength=self._count + 1)
        seen = np.cumsum(with_exactly[::-1])[::-1][2:]
        expected = np.maximum(self._bin_count * self._chance_of_at_least[2:], 1e-200)
        seen = np.maximum(seen, expected)
        surprise = seen * np.log(seen / expected) - seen + expected
        return float(min(1, max(1, len(seen)) * np.exp(-surprise.max(initial=0))))


def simultaneous_share(times_s: NDArray[np.float64], count: int) -> float:
    """The share of spikes that half the electrodes give within 0.1 ms, as cells never do."""
    group = max(FEWEST_ELECTRODES, count // 2)
    found = []
    for block in blocks(len(times_s), overlap=group - 1):
        spans_s = times_s[block][group - 1 :] - times_s[block][: 1 - group]
        found.append(block.start + np.flatnonzero(spans_s <= SIMULTANEOUS_S))
    firsts = np.concatenate(found)
    if not len(firsts) or ROUNDED_STEPS_S[0] < _smallest_step_s(times_s) < ROUNDED_STEPS_S[1]:
        return 0.0
    covered = np.minimum(np.diff(firsts, append=len(times_s)), group).sum()
    return float(covered / len(times_s))


def _smallest_step_s(times_s: NDArray[np.float64]) -> float:
    steps_s = (np.diff(times_s[block]) for block in blocks(len(times_s), overlap=1))
    return float(min(each.min(where=each > 0, initial=np.inf) for each in steps_s))


def _bin_of(time_s: float) -> int:
    return int(time_s / BIN_S)


def _occupancy(
    times_s: NDArray[np.float64], trains: NDArray[np.int32], count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The bins that hold spikes, how many trains fire in each, and in how many each train fires."""
    bins, firing = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    bins_fired = np.zeros(count, np.int64)
    # Each block is moved back to a bin's edge, so that no bin lies in two.
    starts_s = [start_s for block in blocks(len(times_s)) for start_s in times_s[block][:1]]
    edges = {bisect_left(times_s, _bin_of(start_s), key=_bin_of) for start_s in starts_s}
    for start, end in pairwise([*sorted(edges), len(times_s)]):
        keys = np.sort((times_s[start:end] / BIN_S).astype(np.int64) * count + trains[start:end])
        fired_bins, fired_trains = np.divmod(keys[np.r_[True, keys[1:] != keys[:-1]]], count)
        block_bins, block_firing = np.unique(fired_bins, return_counts=True)
        bins.append(block_bins)
        firing.append(block_firing)
        bins_fired += np.bincount(fired_trains, minlength=count)
    return np.concatenate(bins), np.concatenate(firing), bins_fired
