"""Pong as a Gymnasium environment, singly and in batches."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from bioloop.games.game import Game
from bioloop.games.pong import engine
from bioloop.games.pong.settings import PongSettings

Observation = NDArray[np.float32]
_EVENTS = (("hit", engine.HITS), ("miss", engine.MISSES), ("point", engine.POINTS))
_FIELD_RGB = np.array([0, 60, 140])
_TEXT_DOWNSAMPLE = 8
_BLOCKS = np.array(list(" ▀▄█"))


class _Table:
    """What the single and the batched environment share: the engine, spaces and pace."""

    def __init__(
        self, settings: PongSettings | None, games: int, step_us: int, downsample: int
    ) -> None:
        settings = settings or PongSettings()
        self.engine = engine.Engine(settings, games)
        self.action_space = gym.spaces.Discrete(settings.actions)
        self.downsample = downsample
        # Ball speed is uncapped, and a fast ball overshoots the goal line.
        largest = np.finfo(np.float32).max
        shape = self.engine.observe(downsample).shape[1:]
        self.observation_space = gym.spaces.Box(-largest, largest, shape, np.float32)
        self._step_us = step_us
        self._owed = 0

    def reset(self, rng: np.random.Generator) -> Observation:
        self._owed = 0
        self.engine.seed(rng)
        self.engine.restart(np.arange(len(self.engine.state)))
        return self.engine.observe(self.downsample)

    def advance(self, actions: NDArray[np.int64]) -> None:
        # Parts of a tick carry over, so the game runs at one speed under any step length.
        ticks, self._owed = divmod(self._owed + self._step_us * engine.TICKS_PER_S, 1_000_000)
        self.engine.advance(actions, ticks)


class PongEnv(gym.Env[Observation, int]):
    """Actions are 0 up, 1 down and 2 stay. `info["events"]` lists `hit`, `miss` and `point`.

    Observations are ball x, y, vx and vy, our paddle's y and the opponent's, with positions from
    -1 to 1. With `downsample`, the grey frame at that scale follows, row by row.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "ansi"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        settings: PongSettings | None = None,
        step_us: int = 100_000,
        downsample: int = 0,
        render_mode: str | None = None,
    ) -> None:
        self._table = _Table(settings, 1, step_us, downsample)
        self._actions = np.zeros(1, np.int64)
        self._action_count = int(self._table.action_space.n)
        self.engine = self._table.engine
        self.action_space = self._table.action_space  # type: ignore[assignment]
        self.observation_space = self._table.observation_space
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        observation = self._table.reset(self.np_random)[0]
        # Loads the compiled kernel now, rather than in the first tick.
        self.engine.advance(self._actions, 0)
        return observation, {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self._action_count:
            raise ValueError(f"action is {action}; allowed: 0 to {self._action_count - 1}")
        self._actions[0] = action
        self._table.advance(self._actions)
        outcome = self.engine.outcome[0].tolist()
        events = [kind for kind, column in _EVENTS for _ in range(int(outcome[column]))]
        observation = self.engine.observe(self._table.downsample)[0]
        over = bool(outcome[engine.OVER])
        return observation, outcome[engine.REWARD], over, False, {"events": events}

    def render(self) -> Any:
        if self.render_mode == "ansi":
            lit = self._frame(_TEXT_DOWNSAMPLE) > 0.1
            return "\n".join("".join(row) for row in _BLOCKS[lit[::2] + 2 * lit[1::2]].repeat(2, 1))
        if self.render_mode == "rgb_array":
            return (_FIELD_RGB + self._frame(1)[..., None] * (255 - _FIELD_RGB)).astype(np.uint8)
        return None

    def _frame(self, downsample: int) -> Observation:
        pixels = self.engine.observe(downsample)[0, engine.OBSERVED :]
        return pixels.reshape(engine.frame_shape(downsample))


class PongBatch(VectorEnv[Observation, NDArray[np.int64], NDArray[Any]]):
    """Many games of `PongEnv`. `info` counts each game's `hit`, `miss` and `point`."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int,
        settings: PongSettings | None = None,
        step_us: int = 100_000,
        downsample: int = 0,
    ) -> None:
        self._table = _Table(settings, num_envs, step_us, downsample)
        self.engine = self._table.engine
        self.num_envs = num_envs
        self.single_action_space = self._table.action_space
        self.single_observation_space = self._table.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        return self._table.reset(self.np_random), {}

    def step(
        self, actions: NDArray[np.int64]
    ) -> tuple[Observation, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        actions = np.ascontiguousarray(actions, np.int64)
        if not self.action_space.contains(actions):
            raise ValueError(f"actions must be {self.num_envs} of {self.single_action_space}")
        self._table.advance(actions)
        outcome = self.engine.outcome.copy()
        over = outcome[:, engine.OVER] > 0
        self.engine.restart(np.flatnonzero(over))
        info = {kind: outcome[:, column] for kind, column in _EVENTS}
        observations = self.engine.observe(self._table.downsample)
        return observations, outcome[:, engine.REWARD], over, np.zeros_like(over), info


gym.register("bioloop/Pong-v0", f"{__name__}:PongEnv", vector_entry_point=f"{__name__}:PongBatch")


def pong_game(settings: PongSettings, downsample: int) -> Game:
    return Game(
        identity=f"pong {settings.model_dump_json(exclude_defaults=True)}",
        scalars=engine.OBSERVED,
        frame_shape=engine.frame_shape(downsample) if downsample else (0, 0),
        actions=settings.actions,
        make_env=lambda step_us: PongEnv(settings, step_us, downsample, "ansi"),
        make_batch=lambda games, step_us, frames: PongBatch(
            games, settings, step_us, downsample if frames else 0
        ),
        events=tuple(kind for kind, _ in _EVENTS),
    )
