"""Neuronal avalanches (Beggs & Plenz 2003): runs of time bins that all hold a spike."""

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.blocks import blocks

FEWEST_TO_FIT = 50
_EXPONENTS = np.arange(1.0, 4.005, 0.01)
_LARGEST_FITTED = 1000


def avalanche_sizes(times_s: NDArray[np.float64]) -> NDArray[np.int64]:
    """Spikes in each avalanche. Times are sorted, and a bin is their mean interval."""
    if len(times_s) < 2 or times_s[0] == times_s[-1]:
        return np.empty(0, np.int64)
    bins_per_s = (len(times_s) - 1) / (times_s[-1] - times_s[0])
    last_spikes = [
        block.start + np.flatnonzero(np.diff(np.floor(times_s[block] * bins_per_s)) > 1)
        for block in blocks(len(times_s), overlap=1)
    ]
    return np.diff(np.concatenate([[-1], *last_spikes, [len(times_s) - 1]]))


def size_exponent(sizes: NDArray[np.int64]) -> float | None:
    """The likeliest power law, from -1 to -4, for sizes up to 1,000. It does not test the fit."""
    fitted = sizes[sizes <= _LARGEST_FITTED]
    if len(fitted) < FEWEST_TO_FIT or fitted.min() == fitted.max():
        return None
    possible = np.arange(1.0, fitted.max() + 1)
    normalisers = (possible ** -_EXPONENTS[:, None]).sum(axis=1)
    log_likelihood = -_EXPONENTS * np.log(fitted).mean() - np.log(normalisers)
    return -round(float(_EXPONENTS[log_likelihood.argmax()]), 2)
