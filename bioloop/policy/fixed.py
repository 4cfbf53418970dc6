"""Encoders and decoders that follow a rule: place and rate codes, two regions, or a user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from operator import mul

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bioloop.errors import Fault
from bioloop.policy.fixed_settings import FixedSettings
from bioloop.policy.networks import Networks
from bioloop.policy.player import Player, Ranges, Stimulus
from bioloop.policy.runtime import Runtime


@dataclass(frozen=True)
class Layout:
    """What an encoder or a decoder has to work with."""

    encoding: tuple[int, ...]
    """The electrodes that an encoder pulses."""
    readout: tuple[int, ...]
    """The electrodes whose counts a decoder is given."""
    positions_um: NDArray[np.float64]
    """x and y, by electrode."""
    min_frequency_hz: float
    max_frequency_hz: float
    min_amplitudes_ua: NDArray[np.float64]
    """One for each encoding electrode, as is the maximum."""
    max_amplitudes_ua: NDArray[np.float64]
    actions: int
    tick_s: float


Encode = Callable[[NDArray[np.float32], Layout], tuple[ArrayLike, ArrayLike]]
"""From an observation to each site's Hz (0 for none) and µA. One number stands for all sites."""
Decode = Callable[[NDArray[np.float64], Layout], int]
"""From each readout electrode's count to an action."""


def coded(settings: FixedSettings, layout: Layout) -> Encode:
    sites, places = len(layout.encoding), np.eye(len(layout.encoding))
    if settings.topographic:
        places = places[np.lexsort(layout.positions_um[list(layout.encoding)].T)]

    def encode(observation: NDArray[np.float32], layout: Layout) -> tuple[ArrayLike, ArrayLike]:
        rate_hz = 0 if settings.encoder == "silent" else layout.max_frequency_hz
        if "rate" in settings.encoder:
            share = _share(observation, settings.rate_weights, settings.rate_range)
            rate_hz = layout.min_frequency_hz + share * (rate_hz - layout.min_frequency_hz)
        if "place" not in settings.encoder:
            return rate_hz, layout.max_amplitudes_ua
        place = sites * _share(observation, settings.place_weights, settings.place_range)
        return rate_hz * places[min(int(place), sites - 1)], layout.max_amplitudes_ua

    return encode


def _share(
    observation: NDArray[np.float32], weights: tuple[float, ...], ends: tuple[float, float]
) -> float:
    value: float = sum(map(mul, observation[: len(weights)].tolist(), weights))
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1)


def _halves(
    electrodes: tuple[int, ...], layout: Layout, axis: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    ordered = tuple(sorted(electrodes, key=lambda electrode: layout.positions_um[electrode, axis]))
    return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]


class Regions:
    """Without the gain correction, a lopsided culture would pin the action to one side."""

    def __init__(self, settings: FixedSettings, layout: Layout) -> None:
        regions = settings.regions or _halves(layout.readout, layout, axis=1)
        if settings.counterbalanced and not settings.regions:
            left, right = (_halves(side, layout, 1) for side in _halves(layout.readout, layout, 0))
            regions = left[0] + right[1], left[1] + right[0]
        self._members = np.array([np.isin(layout.readout, region) for region in regions], float)
        self._settings = settings
        self._means, self._ticks = [0.0, 0.0], 0
        self._action = settings.region_actions[0]

    def __call__(self, counts: NDArray[np.float64], layout: Layout) -> int:
        settings, totals = self._settings, (self._members @ counts).tolist()
        if settings.gain_window_s:
            self._ticks += 1
            share = max(1 / self._ticks, min(1, layout.tick_s / settings.gain_window_s))
            for region, total in enumerate(totals):
                self._means[region] += share * (total - self._means[region])
                totals[region] /= max(self._means[region], 1e-9)
        if totals[0] != totals[1]:
            self._action = settings.region_actions[int(totals[1] > totals[0])]
        elif settings.tie_action is not None:
            self._action = settings.tie_action
        return self._action


class RulePlayer(Player):
    """A rule takes the place of either network, or both. A replaced network never runs."""

    def __init__(
        self,
        networks: Networks,
        ranges: Ranges,
        seed: int,
        frozen: bool,
        layout: Layout,
        rules: tuple[Encode | None, Decode | None],
    ) -> None:
        self._layout, (self._encode, self._decode) = layout, rules
        runtime = Runtime(networks, encodes=not self._encode, decodes=not self._decode)
        super().__init__(networks, ranges, round(layout.tick_s * 1e6), seed, frozen, runtime)
        sites = len(layout.encoding)
        self._lowest = np.array([np.zeros(sites), layout.min_amplitudes_ua])
        self._highest = np.array([[layout.max_frequency_hz] * sites, layout.max_amplitudes_ua])

    def encode(self, observation: NDArray[np.float32]) -> Stimulus:
        if not self._encode:
            return super().encode(observation)
        # The critic still learns from the observation.
        self._encoder.input[:] = observation
        asked = np.empty_like(self._lowest)
        asked[0], asked[1] = self._encode(observation, self._layout)
        np.copyto(asked[1], self._lowest[1], where=asked[0] == 0)
        allowed = np.minimum(np.maximum(asked, self._lowest), self._highest)
        # Only these ranges were checked against the limits before the first pulse.
        if not abs(asked - allowed).max() < 1e-4:
            raise Fault(
                f"the encoder asked for {asked[0]} Hz and {asked[1]} µA, which was not sent; "
                f"allowed: 0 to {self._highest[0, 0]:g} Hz, and {self._lowest[1]} to "
                f"{self._highest[1]} µA"
            )
        values = allowed.astype(np.float32)
        return Stimulus(values[0], values[1])

    def decode(self, counts: NDArray[np.int64]) -> int | None:
        if not self._decode:
            return super().decode(counts)
        action: object = self._decode(self.features.of(counts).copy(), self._layout)
        if not (isinstance(action, Integral) and 0 <= int(action) < self._layout.actions):
            raise Fault(f"the decoder chose {action!r}; allowed: 0 to {self._layout.actions - 1}")
        return int(action)
