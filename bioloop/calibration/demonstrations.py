"""A slow game's stand-in for imitation: one recording of the teacher, played from many places."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from bioloop.calibration.teacher import Teacher
from bioloop.games.game import Game

# A culture errs, so the teacher is made to as well, and shows how to recover.
_MISTAKES = 0.4


class Demonstrations(VectorEnv[Any, Any, Any]):
    """Actions are ignored."""

    def __init__(
        self,
        game: Game,
        teacher: Teacher,
        step_us: int,
        frames: bool,
        games: int,
        steps: int,
        seed: int,
        report: Callable[[float], None],
    ) -> None:
        rng, seen = np.random.default_rng(seed), []
        with torch.no_grad(), closing(game.make_batch(1, step_us, frames)) as single:
            observed = single.reset(seed=seed)[0]
            for step in range(steps):
                seen.append(observed[0])
                action = int(teacher(torch.as_tensor(observed, dtype=torch.float32)).argmax())
                if rng.random() < _MISTAKES:
                    action = int(rng.integers(game.actions))
                observed = single.step(np.array([action]))[0]
                report((step + 1) / steps)
        self._seen: NDArray[np.float32] = np.array(seen)
        self._places = np.arange(games) * steps // games

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._seen[self._places], {}

    def step(self, actions: Any) -> Any:
        self._places = (self._places + 1) % len(self._seen)
        return self._seen[self._places], None, None, None, {}
