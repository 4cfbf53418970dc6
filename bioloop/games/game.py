"""What a session needs to know about a game."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

Env = gym.Env[NDArray[np.float32], int]
Batch = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Game:
    """An observation is `scalars` numbers, then the frame's pixels row by row."""

    identity: str
    """Differs whenever a teacher would have to be trained again."""
    scalars: int
    frame_shape: tuple[int, int]
    """(0, 0) when the encoder has no CNN."""
    actions: int
    make_env: Callable[[int], Env]
    """Given the µs of play in one step."""
    make_batch: Callable[[int, int, bool], Batch]
    """Given the number of games, the µs in one step, and whether to draw frames."""
