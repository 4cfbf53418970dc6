"""The policy step, frame to command and counts to action, beside the same networks in torch."""

from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch.distributions import Categorical

from bioloop.learning.joint import betas_of
from bioloop.policy.config import PPOConfig
from bioloop.policy.features import SpikeFeatures
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges

CHANNELS = (0, 16, 64)
_ROUNDS = 10
_PERIOD_US = 100_000


def policy_step(channels: int, seconds: float) -> dict[str, float]:
    """At DOOM's sizes, on one thread. The two take turns, so that both meet the same load."""
    config = PPOConfig(encoder_use_cnn=channels > 0, encoder_cnn_channels=channels or 16)
    shape = Shape(59, *((60, 80) if channels else (0, 0)), sites=8, readouts=48, actions=54)
    networks, rng = Networks(config, shape), np.random.default_rng(0)
    ranges = Ranges(np.repeat([4.0, 1.0], shape.sites), np.repeat([36.0, 1.5], shape.sites))
    observation, counts = rng.random(shape.observed, np.float32), rng.poisson(1, shape.readouts)
    player = Player(networks, ranges, _PERIOD_US, seed=0, frozen=False)
    features = SpikeFeatures(config, shape.readouts, _PERIOD_US, rng)

    def ours() -> object:
        return player.encode(observation), player.decode(counts)

    def eager() -> object:
        levels = betas_of(networks.encoder(torch.from_numpy(observation)[None])).sample()[0]
        logits = networks.decoder(torch.from_numpy(features.of(counts)).float()[None])
        return ranges.low + levels.numpy() * ranges.span, Categorical(logits=logits).sample().item()

    with seeded(0), torch.no_grad():
        turn_s = seconds / _ROUNDS / 2
        turns = [(_times_us(ours, turn_s), _times_us(eager, turn_s)) for _ in range(_ROUNDS)]
    ours_us, eager_us = (np.concatenate(times) for times in zip(*turns, strict=True))
    return {
        "channels": channels,
        "median_us": round(float(np.median(ours_us)), 1),
        "p99_us": round(float(np.quantile(ours_us, 0.99)), 1),
        "eager_median_us": round(float(np.median(eager_us)), 1),
        "speedup": round(float(np.median(eager_us) / np.median(ours_us)), 2),
    }


def _times_us(step: Callable[[], object], seconds: float) -> NDArray[np.float64]:
    step()
    marks_s = [perf_counter()]
    while marks_s[-1] - marks_s[0] < seconds:
        step()
        marks_s.append(perf_counter())
    return np.diff(marks_s) * 1e6
