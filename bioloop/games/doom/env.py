"""DOOM as a Gymnasium environment: joint actions, shaped rewards, events and a curriculum."""

import hashlib
import math
from collections import deque
from contextlib import closing
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from bioloop.errors import InputError
from bioloop.games.doom import view
from bioloop.games.doom.engines import Engines, scenario_files
from bioloop.games.doom.settings import DoomSettings
from bioloop.games.game import Game, batch_of

Observation = NDArray[np.float32]
TICS_PER_S = 35
# An action picks one button of each axis, or none. The last axis varies fastest.
AXES = (
    ("MOVE_FORWARD", "MOVE_BACKWARD"),
    ("MOVE_LEFT", "MOVE_RIGHT"),
    ("TURN_LEFT", "TURN_RIGHT"),
    ("ATTACK",),
)
_PROMOTION = "next_scenario"
_TURN_BY = "TURN_LEFT_RIGHT_DELTA"
_TURN_SIGNS = {"TURN_LEFT": -1, "TURN_RIGHT": 1}
_SHADES = np.array(list(" .:-=+*#%@"))
_ENGINES_AT_ONCE = 8


def joint_actions(buttons: list[list[str]]) -> list[tuple[str, ...]]:
    """The buttons that each action presses, from those of all the scenarios."""
    offered = {name for names in buttons for name in names}
    offered |= _TURN_SIGNS.keys() if _TURN_BY in offered else set()
    choices = [["", *(name for name in axis if name in offered)] for axis in AXES]
    return [tuple(filter(None, pressed)) for pressed in product(*choices)]


def tics_in(step_us: int, settings: DoomSettings) -> int:
    return settings.tics_per_step or max(1, round(step_us * TICS_PER_S / 1e6))


def _frame_shape(settings: DoomSettings, downsample: int) -> tuple[int, int]:
    width, height = map(int, settings.screen_resolution.split("x"))
    return (math.ceil(height / downsample), math.ceil(width / downsample)) if downsample else (0, 0)


def _engines(settings: DoomSettings, downsample: int) -> Engines:
    more = [name for axis in AXES for name in axis] if settings.all_buttons else []
    return Engines(settings, downsample, more)


class DoomEnv(gym.Env[Observation, int]):
    """`info` has the step's `events`, and as `score_gained` the scenario's own reward.

    With `mixed`, each episode draws its scenario, for training that must cover them all.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 10}  # noqa: RUF012
    render_mode = "ansi"

    def __init__(
        self,
        settings: DoomSettings,
        step_us: int = 100_000,
        downsample: int = 0,
        mixed: bool = False,
    ) -> None:
        self._settings, self._mixed = settings, mixed
        self._tics, self._frame = tics_in(step_us, settings), _frame_shape(settings, downsample)
        self._engines = _engines(settings, downsample)
        self.actions = joint_actions(self._engines.buttons)
        self.action_names = [
            " + ".join(action).lower().replace("move_", "").replace("_", " ") or "nothing"
            for action in self.actions
        ]
        self._presses = [
            [self._press(action, buttons) for action in self.actions]
            for buttons in self._engines.buttons
        ]
        self.action_space = gym.spaces.Discrete(len(self.actions))  # type: ignore[assignment]
        size = view.SCALARS + math.prod(self._frame)
        self.observation_space = gym.spaces.Box(-1, 1, (size,), np.float32)
        self.stage, self._score = 0, 0.0
        self._scores: deque[float] = deque(maxlen=settings.stage_episodes)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if self._mixed:
            self.stage = int(self.np_random.integers(len(self._presses)))
        self._sight = self._engines.restart(self.stage, int(self.np_random.integers(2**31)))
        self._score = 0.0
        return view.observation_of(self._sight, math.prod(self._frame)), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        before = self._sight
        self._sight = self._engines.step(self.stage, self._presses[self.stage][action], self._tics)
        sight = self._sight
        reward, events = view.judge(before, sight, self._settings)
        self._score += sight.scenario_reward
        if sight.over and self._promoted():
            events.append(_PROMOTION)
        observation = view.observation_of(sight, math.prod(self._frame))
        info = {"events": events, "score_gained": sight.scenario_reward}
        return observation, reward, sight.over and not sight.timed_out, sight.timed_out, info

    def render(self) -> Any:
        if not self._sight.pixels:
            return None
        frame = np.frombuffer(self._sight.pixels, np.uint8).reshape(self._frame)
        rows = frame[:: math.ceil(len(frame) / 15), :: math.ceil(len(frame) / 30)]
        return "\n".join(map("".join, _SHADES[np.minimum(rows // 14, len(_SHADES) - 1)]))

    def scene(self) -> dict[str, Any]:
        return self._engines.picture()

    def close(self) -> None:
        self._engines.close()

    def _press(self, action: tuple[str, ...], buttons: list[str]) -> list[float]:
        turn = sum(_TURN_SIGNS.get(name, 0) for name in action if name not in buttons)
        degrees = turn * self._settings.turn_step_degrees / self._tics
        return [degrees if name == _TURN_BY else float(name in action) for name in buttons]

    def _promoted(self) -> bool:
        self._scores.append(self._score)
        needed = self._settings.promotion_score
        if self.stage + 1 == len(self._presses) or len(self._scores) != self._scores.maxlen:
            return False
        if needed is not None and fmean(self._scores) < needed:
            return False
        self.stage += 1
        self._scores.clear()
        return True


def doom_game(settings: DoomSettings, downsample: int) -> Game:
    """Starts every scenario once, so that a bad one is named before the first pulse."""
    with closing(_engines(settings, 0)) as engines:
        actions = len(joint_actions(engines.buttons))
    if actions < 2:
        raise InputError(
            f"{settings.scenario} has no button to move, strafe, turn or attack with; add some to "
            "its available_buttons, or set doom.all_buttons=true"
        )
    if all(_TURN_BY not in names or "TURN_LEFT" in names for names in engines.buttons):
        settings.refuse_unused(["turn_step_degrees"], f"unless only {_TURN_BY} turns", "doom.")
    digest = hashlib.sha256()
    for path in (*scenario_files(settings), *map(Path, filter(None, engines.wads))):
        digest.update(path.read_bytes())
    elsewhere = {"scenario", "curriculum", "wad", "screen_resolution", "patience_s"}
    rules = settings.model_dump_json(exclude=elsewhere, exclude_defaults=True)
    return Game(
        identity=f"doom {digest.hexdigest()} {rules}",
        scalars=view.SCALARS,
        frame_shape=_frame_shape(settings, downsample),
        actions=actions,
        make_env=lambda step_us: DoomEnv(settings, step_us, downsample),
        make_batch=lambda games, step_us, frames: batch_of(
            lambda: DoomEnv(settings, step_us, downsample if frames else 0, mixed=True), games
        ),
        most_at_once=_ENGINES_AT_ONCE,
        pace=lambda step_us: tics_in(step_us, settings),
        events=(*view.EVENTS, _PROMOTION) if settings.curriculum else view.EVENTS,
    )
