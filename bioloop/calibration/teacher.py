"""The teacher: a small network that PPO trains on the game alone, for a culture to imitate."""

import hashlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from bioloop.errors import InputError
from bioloop.games.game import Game
from bioloop.learning.adam import Adam
from bioloop.learning.checkpoint import load_weights, save_weights
from bioloop.learning.offline import ROLLOUT_STEPS, train_by_reward
from bioloop.policy.config import PPOConfig
from bioloop.policy.networks import mlp, seeded
from bioloop.storage import home

SHIPPED = Path(__file__).with_name("teachers")
HIDDEN, GAMES, ROLLOUTS = 128, 256, 200
RECIPE = PPOConfig(
    learning_rate=3e-3, gae_lambda=0.9, entropy_coef=0.02, batch_size=1024, num_epochs=2
)
# Steps of a slow game cost more than learning from them, so each is used more.
SLOW_STEPS = 160_000
SLOW_RECIPE = RECIPE.model_copy(
    update={"learning_rate": 1.5e-3, "batch_size": 128, "num_epochs": 3}
)


class Teacher(nn.Module):
    """It reads an observation's scalars, and no frame."""

    def __init__(self, game: Game) -> None:
        super().__init__()
        self._scalars = game.scalars
        self.trunk = mlp(game.scalars, HIDDEN, game.actions)

    def forward(self, observations: Tensor) -> Tensor:
        logits: Tensor = self.trunk(observations[:, : self._scalars])
        return logits

    def act(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self(observations), torch.empty(len(observations), 0)

    def logits(self, observations: Tensor, context: Tensor) -> Tensor:
        return self.forward(observations)

    def penalty(self) -> float:
        return 0.0


def file_name(game: Game, step_us: int, gamma: float, more: str = "") -> str:
    """Empty for a game whose teacher cannot be kept."""
    recipe = f"{game.identity} {game.pace(step_us)} {gamma} {HIDDEN} {GAMES} {ROLLOUTS}{more}"
    return game.identity and f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.safetensors"


def train_teacher(
    game: Game, step_us: int, gamma: float, progress: Callable[[float], None]
) -> Teacher:
    """Always from one seed, so that a session does not depend on what was cached."""
    at_once, recipe, rollouts = GAMES, RECIPE, ROLLOUTS
    if game.most_at_once:
        at_once, recipe = game.most_at_once, SLOW_RECIPE
        rollouts = SLOW_STEPS // (at_once * ROLLOUT_STEPS)
    with seeded(0), closing(game.make_batch(at_once, step_us, False)) as games:
        teacher, critic = Teacher(game), mlp(game.scalars, HIDDEN, 1)
        weights = [*teacher.parameters(), *critic.parameters()]
        optimizer = Adam((weights, recipe.learning_rate))
        recipe = recipe.model_copy(update={"gamma": gamma})
        train_by_reward(games, teacher, critic, optimizer, recipe, rollouts, 0, progress)
    return teacher


def find_teacher(
    game: Game, step_us: int, gamma: float, progress: Callable[[float], None]
) -> Teacher:
    with seeded(0):
        teacher = Teacher(game)

    def train() -> None:
        teacher.load_state_dict(train_teacher(game, step_us, gamma, progress).state_dict())

    kept(file_name(game, step_us, gamma), teacher, train)
    return teacher


def kept(name: str, module: nn.Module, train: Callable[[], None]) -> None:
    """Load the weights that ship or are cached under `name`, or else train and cache them."""
    if not name:
        return train()
    cache = home() / "teachers"
    for folder in (SHIPPED, cache):
        with suppress(InputError):
            return load_weights(folder / name, module.state_dict())
    train()
    return save_weights(cache / name, module.state_dict())
