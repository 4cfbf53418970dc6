"""The policy in the loop: a frame to stimulation, and counts to an action."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.errors import Fault
from bioloop.policy.features import SpikeFeatures
from bioloop.policy.networks import Networks
from bioloop.policy.runtime import Runtime
from bioloop.rig.wiring import Wiring

_TINY = 1e-6


class Stimulus(NamedTuple):
    frequencies_hz: NDArray[np.float32]
    amplitudes_ua: NDArray[np.float32]


class Ranges(NamedTuple):
    """What levels 0 and 1 stand for: each site's frequency in Hz, then its amplitude in µA."""

    low: NDArray[np.float64]
    span: NDArray[np.float64]

    @classmethod
    def of(cls, wiring: Wiring, min_hz: float, max_hz: float) -> "Ranges":
        sites = len(wiring.encoding)
        low = np.array([min_hz] * sites + list(wiring.min_amplitudes_ua))
        return cls(low, np.array([max_hz] * sites + list(wiring.max_amplitudes_ua)) - low)


class Player:
    """Samples its choices, or if `frozen` takes the most likely ones."""

    def __init__(
        self,
        networks: Networks,
        ranges: Ranges,
        period_us: int,
        seed: int,
        frozen: bool,
        runtime: Runtime | None = None,
    ) -> None:
        config, shape = networks.config, networks.shape
        self.runtime = runtime or Runtime(networks)
        self._rng = np.random.default_rng(seed)
        self.features = SpikeFeatures(config, shape.readouts, period_us, self._rng)
        self._encoder, self._decoder = self.runtime.encoder, self.runtime.decoder
        self._ranges, self._sites = ranges, shape.sites
        self._frozen, self._beta = frozen, config.encoder_trainable
        self._levels = np.zeros(2 * shape.sites * config.rounds)
        self._round, self._rounds = 0, config.rounds
        self.silence = Stimulus(*np.zeros((2, shape.sites), np.float32))

    def encode(self, observation: NDArray[np.float32]) -> Stimulus:
        """The later rounds of a frame go on from the first, whatever they are shown."""
        if not self._round:
            self._choose_levels(observation)
        levels = self._levels
        if self._rounds > 1:
            levels = levels.reshape(self._rounds, -1)[self._round]
        values = (self._ranges.low + levels * self._ranges.span).astype(np.float32)
        return Stimulus(values[: self._sites], values[self._sites :])

    def _choose_levels(self, observation: NDArray[np.float32]) -> None:
        self._encoder.input[:] = observation
        self._encoder.run()
        output = self._encoder.output
        if not math.isfinite(output.dot(output)):
            raise Fault("the encoder put out NaN or infinity, which was not sent to the array")
        if self._beta:
            # Beta(α, β) is Gamma(α) over Gamma(α) + Gamma(β); its mode has α - 1 and β - 1.
            parts = output - (1 - _TINY) if self._frozen else self._rng.standard_gamma(output)
            first = parts[: len(parts) // 2]
            self._levels = first / (first + parts[len(first) :])
        else:
            self._levels = output

    def decode(self, counts: NDArray[np.int64]) -> int | None:
        """None until the last round of the frame."""
        start = self._round * len(counts)
        self._decoder.input[start : start + len(counts)] = self.features.of(counts)
        self._round = (self._round + 1) % self._rounds
        if self._round:
            return None
        self._decoder.run()
        logits = self._decoder.output
        if not math.isfinite(logits.dot(logits)):
            raise Fault("the decoder put out NaN or infinity")
        if self._frozen:
            return int(logits.argmax())
        return int((logits + self._rng.gumbel(size=len(logits))).argmax())

    def experience(self) -> bytes:
        """The last encode and decode, as `learning.joint` reads them."""
        encoder, decoder = self._encoder, self._decoder
        parts = (encoder.input, encoder.output, self._levels, decoder.input, decoder.output)
        return np.concatenate(parts, dtype=np.float32).tobytes()
