"""The encoder, decoder and critic. This is their only definition."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioloop.policy.config import PPOConfig
from bioloop.policy.vision import cnn, viewed


class Shape(NamedTuple):
    """An observation is `scalars` numbers, then any frame's pixels row by row."""

    scalars: int
    frame_rows: int
    frame_columns: int
    sites: int
    readouts: int
    actions: int

    @property
    def observed(self) -> int:
        return self.scalars + self.frame_rows * self.frame_columns


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, outputs),
    )


class Encoder(nn.Module):
    """A level is a site's frequency or amplitude from 0 to 1. Round by round, frequencies first.

    The output is each level's Beta α, then each one's β. A fixed encoder outputs the levels.
    """

    def __init__(self, config: PPOConfig, shape: Shape) -> None:
        super().__init__()
        self._shape, self._trainable = shape, config.encoder_trainable
        self._scalars = shape.scalars if config.encoder_use_scalars else 0
        self.cnn, seen, self.views = None, 0, ["raw"]
        if config.encoder_use_cnn and shape.frame_rows:
            self.cnn, seen = cnn(config, shape.frame_rows, shape.frame_columns)
            if config.encoder_same_frame_encoding:
                named = config.encoder_same_frame_methods
                self.views = [*named, *["raw"] * config.rounds][: config.rounds]
        self.inputs = self._scalars + seen
        outputs = (4 if self._trainable else 2) * shape.sites * config.rounds
        self.trunk = mlp(self.inputs, config.hidden_size, outputs)
        self.requires_grad_(self._trainable)

    def forward(self, observations: Tensor) -> Tensor:
        return self.respond(self.see(observations))

    def see(self, observations: Tensor) -> Tensor:
        """The trunk's input, for one view after another."""
        if not self.cnn:
            return observations
        shape = self._shape
        scalars = [observations[:, : self._scalars]] if self._scalars else []
        frames = observations[:, shape.scalars :]
        frames = frames.reshape(-1, 1, shape.frame_rows, shape.frame_columns)
        seen = [self.cnn(viewed(frames, view)) for view in self.views]
        return torch.cat([part for one in seen for part in (*scalars, one)], 1)

    def respond(self, seen: Tensor) -> Tensor:
        if len(self.views) == 1:
            heads = self.trunk(seen)
        else:
            # Each round has its own heads, and reads them from its own view.
            rounds, levels = len(self.views), 2 * self._shape.sites
            layout = -1, 2 if self._trainable else 1, rounds, levels
            every = [self.trunk(one).reshape(layout) for one in seen.split(self.inputs, 1)]
            heads = torch.cat([one[:, :, turn] for turn, one in enumerate(every)], 2).flatten(1)
        return functional.softplus(heads) + 1 if self._trainable else torch.sigmoid(heads)


class Decoder(nn.Module):
    """From centred spike counts to action logits."""

    def __init__(self, config: PPOConfig, shape: Shape) -> None:
        super().__init__()
        bias, width = not config.decoder_zero_bias, shape.readouts * config.rounds
        self.hidden = nn.Sequential()
        if config.decoder_use_mlp:
            for size in (config.decoder_mlp_hidden, config.hidden_size):
                self.hidden.extend([nn.Linear(width, size, bias), nn.SiLU()])
                width = size
        self.readout = nn.Linear(width, shape.actions, bias)
        nn.init.xavier_uniform_(self.readout.weight)
        self._nonnegative = config.decoder_enforce_nonnegative
        self.requires_grad_(not config.decoder_freeze_weights)
        self._weight_l2, self._bias_l2 = config.decoder_weight_l2_coef, config.decoder_bias_l2_coef

    def readout_weight(self) -> Tensor:
        weight: Tensor = self.readout.weight
        return functional.softplus(weight) if self._nonnegative else weight

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(self.hidden(features), self.readout_weight(), self.readout.bias)

    def penalty(self) -> Tensor | float:
        total: Tensor | float = 0.0
        for name, parameter in self.named_parameters():
            coefficient = self._bias_l2 if name.endswith("bias") else self._weight_l2
            if coefficient:
                acting = self.readout_weight() if name == "readout.weight" else parameter
                total = total + coefficient * acting.square().sum()
        return total


class Networks(nn.Module):
    """The critic reads the game directly. It only scores play, and never enters the loop."""

    def __init__(self, config: PPOConfig, shape: Shape, seed: int = 0) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        with seeded(seed):
            self.encoder = Encoder(config, shape)
            self.decoder = Decoder(config, shape)
            self.critic = mlp(shape.observed, config.hidden_size, 1)

    def acting_weights(self) -> dict[str, Tensor]:
        """What the loop needs, and what the record keeps of each version."""
        weights = self.state_dict().items()
        return {name: value for name, value in weights if not name.startswith("critic.")}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable torch work that leaves the caller's random state and threads as they were.

    One thread: sums then add up in one order, and these small networks gain nothing from more.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
