"""From a tick's spike counts to the decoder's input: ablation, window, centring."""

import numpy as np
from numpy.typing import NDArray

from bioloop.policy.config import PPOConfig

# Shuffled counts are drawn from this many earlier ticks.
SHUFFLE_POOL = 4096


def window_ticks(config: PPOConfig, period_us: int) -> int:
    return max(1, round(config.decoder_window_ms * 1000 / period_us))


class SpikeFeatures:
    def __init__(
        self, config: PPOConfig, readouts: int, period_us: int, rng: np.random.Generator
    ) -> None:
        self.mean: NDArray[np.float64] | None = None
        """The running mean of the window's counts. It starts as the first of them."""
        self._config, self._rng = config, rng
        self._window = np.zeros((window_ticks(config, period_us), readouts))
        self._total = np.zeros(readouts)
        self._kept = config.spike_centering_beta ** (1 / len(self._window))
        shuffled = config.decoder_ablation_mode == "shuffled"
        self._pool = np.zeros((SHUFFLE_POOL if shuffled else 0, readouts))
        self._ticks = 0

    def of(self, counts: NDArray[np.int64]) -> NDArray[np.float64]:
        total = self._ablated(counts)
        if len(self._window) > 1:
            oldest = self._window[self._ticks % len(self._window)]
            self._total += total - oldest
            oldest[:] = total
            total = self._total
        self._ticks += 1
        if not self._config.center_spike_features:
            return total
        if self.mean is None:
            self.mean = total.copy()
        # The mean takes this window in first, and the result is what is left over.
        left: NDArray[np.float64] = (total - self.mean) * self._kept
        self.mean = total - left
        return left

    def _ablated(self, counts: NDArray[np.int64]) -> NDArray[np.float64]:
        match self._config.decoder_ablation_mode:
            case "zero":
                return np.zeros(len(counts))
            case "random":
                return self._rng.random(len(counts))
            case "shuffled":
                drawn: NDArray[np.float64] = self._pool[
                    self._rng.integers(min(max(self._ticks, 1), SHUFFLE_POOL))
                ].copy()
                self._pool[self._ticks % SHUFFLE_POOL] = counts
                return drawn
        return counts.astype(np.float64)
