"""Pong as a Gymnasium environment, singly and in batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from bioloop.errors import InputError
from bioloop.games.game import Game
from bioloop.games.pong import drawing, engine
from bioloop.games.pong.agent import AGENT_FILE, Agent
from bioloop.games.pong.settings import NAMED, PongSettings
from bioloop.games.pong.table import Player, Table, find_player
from bioloop.games.pong.view import Input, View
from bioloop.storage import write_atomically

Observation = NDArray[Any]
_EVENTS = ("hit", "miss", "point")
_EVENT_COLUMNS = slice(engine.HITS, engine.POINTS + 1)


def list_events(counts: Sequence[float]) -> list[str]:
    """Given a step's hits, misses and points."""
    if not any(counts):
        return []
    return [kind for kind, count in zip(_EVENTS, counts, strict=True) for _ in range(int(count))]


def observation_space(table: Table, downsample: int, view: View | None = None) -> gym.spaces.Box:
    if view:
        return gym.spaces.Box(-1, 1, view.shape, np.int8)
    # Ball speed is uncapped, and a fast ball overshoots the goal line.
    largest = np.finfo(np.float32).max
    shape = drawing.observe(table.engine, downsample, games=1).shape[1:]
    return gym.spaces.Box(-largest, largest, shape, np.float32)


class _Observing:
    """What the single and the batched environment share."""

    np_random: Any

    def _set_up(self, table: Table, downsample: int, pixels: Input | None) -> None:
        if pixels and downsample:
            raise InputError("give pixels or downsample, not both")
        self.table, self.engine, self._downsample = table, table.engine, downsample
        self._view = table.view(pixels) if pixels else None
        if downsample:
            table.fix_field()

    def change(self, **settings: object) -> None:
        """Change the physics mid-game. What is impossible raises `InputError` and does nothing."""
        self.table.change(settings)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)  # type: ignore[misc]
        self.table.reset(self.np_random, options, fresh=seed is not None)
        return self._observe(), {}

    def _observe(self) -> Observation:
        """A row for each game."""
        return self._view.look() if self._view else drawing.observe(self.engine, self._downsample)


class PongEnv(_Observing, gym.Env[Observation, int]):
    """Actions are 0 up, 1 down and 2 stay. `info["events"]` lists `hit`, `miss` and `point`.

    Observations are ball x, y, vx and vy, our paddle's y and the opponent's, with positions from
    -1 to 1. With `downsample`, the grey frame at that scale follows, row by row. With `pixels`,
    the observation is the pixel agent's input instead.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "ansi"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        settings: PongSettings | None = None,
        step_us: int = 100_000,
        downsample: int = 0,
        render_mode: str | None = None,
        pixels: Input | None = None,
        opponent: Player | None = None,
    ) -> None:
        self._set_up(Table(settings, 1, step_us, opponent), downsample, pixels)
        self._action_count = self.table.settings.actions
        self.action_space = gym.spaces.Discrete(self._action_count)  # type: ignore[assignment]
        self.observation_space = observation_space(self.table, downsample, self._view)
        self.render_mode = render_mode

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self._action_count:
            raise ValueError(f"action is {action}; allowed: 0 to {self._action_count - 1}")
        self.engine.actions[0, engine.RIGHT] = action
        outcome = self.table.step()[0].tolist()
        events = list_events(outcome[_EVENT_COLUMNS])
        over = bool(outcome[engine.OVER])
        return self._observe(), outcome[engine.REWARD], over, False, {"events": events}

    def render(self) -> Any:
        return drawing.render(self.engine, self.render_mode)

    def scene(self) -> dict[str, Any]:
        return drawing.scene(self.engine)

    def keep_opponent(self, record: Path) -> None:
        """Copy an agent that plays the left paddle into a session's record, for its replay."""
        if seat := self.table.seats.get(engine.LEFT):
            write_atomically(record / AGENT_FILE, seat.agent.to_bytes())

    def _observe(self) -> Observation:
        seen: Observation = super()._observe()[0]
        return self._view.image(seen) if self._view else seen


class PongBatch(_Observing, VectorEnv[Observation, NDArray[np.int64], NDArray[Any]]):
    """Many games of `PongEnv`. `info` counts each game's `hit`, `miss` and `point`.

    With `pixels`, observations are sparse: the cells that `view` describes.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int,
        settings: PongSettings | None = None,
        step_us: int = 100_000,
        downsample: int = 0,
        pixels: Input | None = None,
    ) -> None:
        self._set_up(Table(settings, num_envs, step_us), downsample, pixels)
        self.num_envs = num_envs
        self.single_action_space = gym.spaces.Discrete(self.table.settings.actions)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._describe_observations()

    def change(self, **settings: object) -> None:
        super().change(**settings)
        self._describe_observations()

    def step(
        self, actions: NDArray[np.int64]
    ) -> tuple[Observation, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        actions = np.ascontiguousarray(actions, np.int64)
        if not self.action_space.contains(actions):
            raise ValueError(f"actions must be {self.num_envs} of {self.single_action_space}")
        self.engine.actions[:, engine.RIGHT] = actions
        outcome = self.table.step().copy()
        over = outcome[:, engine.OVER] > 0
        self.engine.restart(np.flatnonzero(over))
        info = dict(zip(_EVENTS, outcome[:, _EVENT_COLUMNS].T, strict=True))
        return self._observe(), outcome[:, engine.REWARD], over, np.zeros_like(over), info

    def _describe_observations(self) -> None:
        space = observation_space(self.table, self._downsample)
        if view := self._view:
            pixels = view.shape[0] * view.shape[1]
            space = gym.spaces.Box(-pixels, pixels, (view.most_cells,), np.int32)
        self.single_observation_space = space
        self.observation_space = batch_space(space, self.num_envs)


gym.register("bioloop/Pong-v0", f"{__name__}:PongEnv", vector_entry_point=f"{__name__}:PongBatch")


def pong_game(settings: PongSettings, downsample: int, record: Path | None = None) -> Game:
    """An agent as the opponent is read once, here: from `record`, if that is given."""
    name = settings.opponent
    opponent = Agent.load(record) if record and name not in NAMED else find_player(name)
    rules = Table(settings, 1, 1, opponent).engine.rules
    # Teachers and pretraining meet the usual opponent in place of a person or an agent.
    stand_in = opponent if isinstance(opponent, str) and opponent != "person" else "partial"
    rehearsal = settings.model_copy(update={"opponent": stand_in})
    return Game(
        identity=f"pong {rehearsal.model_dump_json(exclude_defaults=True)}",
        scalars=drawing.OBSERVED,
        frame_shape=drawing.frame_shape(rules, downsample),
        actions=settings.actions,
        make_env=lambda step_us: PongEnv(settings, step_us, downsample, "ansi", None, opponent),
        make_batch=lambda games, step_us, frames: PongBatch(
            games, rehearsal, step_us, downsample if frames else 0
        ),
        events=_EVENTS,
    )
