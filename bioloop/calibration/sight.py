"""Teaches a CNN, on the game alone, to find the game's scalars in its frames."""

import copy
from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioloop.calibration.teacher import Teacher, file_name, kept
from bioloop.games.game import Batch, Game
from bioloop.learning.offline import sample
from bioloop.policy.networks import Networks, seeded

STEPS, GAMES = 3000, 24
_LEARNING_RATE = 1e-2


class Sight(nn.Module):
    """An encoder's CNN, and the linear map from what it puts out to the scalars."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.encoder = Networks(networks.config, networks.shape).encoder
        del self.encoder.trunk
        with seeded(0):
            self.readout = nn.Linear(self.encoder.inputs, networks.shape.scalars)

    def forward(self, observations: Tensor) -> Tensor:
        """A row for each view of each observation."""
        found: Tensor = self.readout(self.encoder.see(observations).view(-1, self.encoder.inputs))
        return found


def sight_name(networks: Networks, game: Game, step_us: int, gamma: float) -> str:
    config = networks.config
    cnn = {key: value for key, value in config if key.startswith(("encoder_cnn", "encoder_same"))}
    return file_name(game, step_us, gamma, f" {cnn} {game.frame_shape} {STEPS} {GAMES}")


def train_sight(
    sight: Sight, teacher: Teacher, games: Batch, report: Callable[[float], None]
) -> None:
    """Always from one seed, as a teacher is."""
    working, teacher = copy.deepcopy(sight), copy.deepcopy(teacher).requires_grad_(False)
    working.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.Adam(working.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, STEPS, pct_start=0.1, anneal_strategy="linear"
    )
    views = len(sight.encoder.views)
    with seeded(0), closing(games):
        observed = games.reset(seed=0)[0]
        for step in range(STEPS):
            observations = torch.as_tensor(observed, dtype=torch.float32)
            found = working(observations)
            scalars = observations[:, : found.shape[1]].repeat_interleave(views, 0)
            wanted = teacher(scalars)
            # The second term spends precision on the scalars that decide the action.
            agreement = functional.cross_entropy(teacher(found), wanted.softmax(1))
            optimizer.zero_grad()
            (functional.l1_loss(found, scalars) + 0.1 * step / STEPS * agreement).backward()
            optimizer.step()
            schedule.step()
            observed = games.step(sample(wanted[::views] / 2).numpy())[0]
            report((step + 1) / STEPS)
    sight.load_state_dict(working.state_dict())


def find_sight(
    networks: Networks,
    teacher: Teacher,
    name: str,
    make_games: Callable[[int], Batch],
    report: Callable[[float], None],
) -> nn.Linear:
    """Gives the encoder a trained CNN, and returns the map from its output to the scalars."""
    sight = Sight(networks)
    kept(name, sight, lambda: train_sight(sight, teacher, make_games(GAMES), report))
    networks.encoder.load_state_dict(sight.encoder.state_dict(), strict=False)
    return sight.readout
