"""The spike time tiling coefficient (Cutts & Eglen 2014) of all pairs, in one pass over spikes."""

import numba
import numpy as np
from numpy.typing import NDArray

WINDOW_S = 0.05
# Spikes lie on a sample grid, so some are exactly one window apart. Rounding must not decide those.
ROUNDING_S = 1e-9


def sttc_matrix(
    times_s: NDArray[np.float64], trains: NDArray[np.int32], count: int, duration_s: float
) -> NDArray[np.float64]:
    """Times are sorted and within [0, duration_s]. Each train in range(count) has a spike."""
    near, tiled_s = _sweep(times_s, trains, count, duration_s, WINDOW_S + ROUNDING_S)
    share_near = near / np.diagonal(near)
    share_tiled = tiled_s[:, None] / duration_s
    scale = 1 - share_near * share_tiled
    # A train that tiles the whole recording gives 0 / 0, which by convention is 1.
    half = np.divide(share_near - share_tiled, scale, out=np.ones_like(scale), where=scale > 1e-12)
    return np.asarray((half + half.T) / 2)


@numba.njit(cache=True, nogil=True)
def _sweep(
    times_s: NDArray[np.float64],
    trains: NDArray[np.int32],
    count: int,
    duration_s: float,
    window_s: float,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """near[b, a] is how many of a's spikes lie in b's tiles, and tiled_s[b] the tiles' length.

    That is a's running count where each of b's tiles closes, less its count where the tile
    opens. So a burst costs two vector additions per electrode, however many spikes it holds.
    """
    near = np.zeros((count, count), np.int32)
    tiled_s = np.zeros(count)
    seen = np.zeros(count, np.int32)
    in_window = np.zeros(count, np.int32)
    total = len(times_s)
    behind = ahead = 0
    for index in range(total + 1):
        now_s = times_s[index] if index < total else np.inf
        while ahead < total and times_s[ahead] <= now_s + window_s:
            train = trains[ahead]
            in_window[train] += 1
            if in_window[train] == 1:
                for other in range(count):
                    near[train, other] -= seen[other]
            ahead += 1
        while behind < total and times_s[behind] < now_s - window_s:
            train = trains[behind]
            in_window[train] -= 1
            if in_window[train] == 0:
                for other in range(count):
                    near[train, other] += seen[other]
            behind += 1
        if index < total:
            seen[trains[index]] += 1

    tiled_until_s = np.zeros(count)
    for index in range(total):
        train = trains[index]
        end_s = min(times_s[index] + window_s, duration_s)
        tiled_s[train] += end_s - max(times_s[index] - window_s, tiled_until_s[train])
        tiled_until_s[train] = end_s
    return near, tiled_s
