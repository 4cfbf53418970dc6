"""Shows motion in one frame, by taking away part of the frame before."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper
from numpy.typing import NDArray

from bioloop.games.game import Batch, Env, Game


class _Fading:
    """For a wrapper of one game or of a batch. A new episode has no afterimage."""

    env: Any

    def __init__(self, env: Env | Batch, scalars: int, strength: float) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._scalars, self._strength = scalars, np.float32(strength)

    def reset(self, **options: Any) -> Any:
        observed, info = self.env.reset(**options)
        self._last = observed[..., self._scalars :].copy()
        return observed, info

    def step(self, action: Any) -> Any:
        observed, reward, terminated, truncated, info = self.env.step(action)
        shown: NDArray[np.float32] = observed.copy()
        going_on = ~np.logical_or(terminated, truncated)[..., None]
        shown[..., self._scalars :] -= self._strength * going_on * self._last
        self._last = observed[..., self._scalars :].copy()
        return shown, reward, terminated, truncated, info


class _FadingEnv(_Fading, gym.Wrapper[Any, Any, Any, Any]):
    pass


class _FadingBatch(_Fading, VectorWrapper):
    pass


def with_afterimage(game: Game, strength: float) -> Game:
    return replace(
        game,
        make_env=lambda step_us: _FadingEnv(game.make_env(step_us), game.scalars, strength),
        make_batch=lambda *sizes: _FadingBatch(game.make_batch(*sizes), game.scalars, strength),
    )
