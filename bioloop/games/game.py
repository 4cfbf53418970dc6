"""What a session needs to know about a game."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

Env = gym.Env[NDArray[np.float32], int]
Batch = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Game:
    """An observation is `scalars` numbers, then the frame's pixels row by row."""

    identity: str
    """Differs whenever a teacher would have to be trained again. Empty if that cannot be told."""
    scalars: int
    frame_shape: tuple[int, int]
    """(0, 0) when the encoder has no CNN."""
    actions: int
    make_env: Callable[[int], Env]
    """Given the µs of play in one step."""
    make_batch: Callable[[int, int, bool], Batch]
    """Given the number of games, the µs in one step, and whether to draw frames."""
    most_at_once: int | None = None
    """For a game whose batch is a row of single games, and so is slow."""
    pace: Callable[[int], int] = int
    """From the µs in one step to the game's own measure of it."""
    events: tuple[str, ...] | None = None
    """All that `info["events"]` can hold, if that is known."""


def batch_of(make_env: Callable[[], Env], games: int) -> Batch:
    return SyncVectorEnv([make_env] * games, autoreset_mode=AutoresetMode.SAME_STEP)
