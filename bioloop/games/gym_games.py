"""Any Gymnasium environment with discrete actions, by id or from a user's own code."""

import json
import math
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from bioloop.errors import InputError
from bioloop.games.game import Game, batch_of
from bioloop.games.gym_settings import GymSettings
from bioloop.games.scene import image_scene, numbers_scene, text_scene

MakeEnv = Callable[[], gym.Env[Any, Any]]
MAX_ACTIONS, MAX_SCALARS = 1024, 10_000
_AT_ONCE = 16


def _is_image(space: gym.Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    return len(space.shape) in (2, 3) and space.shape[2:] in ((), (1,), (3,))


def _parts(space: gym.Space[Any]) -> dict[Any, gym.Space[Any]]:
    """By their key in an observation. None stands for the whole of it."""
    if isinstance(space, spaces.Dict):
        return dict(space.items())
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {None: space}


def _part(observed: Any, key: Any) -> Any:
    return observed if key is None else observed[key]


class Adapted(gym.Wrapper[NDArray[np.float32], int, Any, Any]):
    """Numbers the actions from 0, and lays out observations as `Game` describes.

    The first image of bytes becomes the frame, in grey. Everything else becomes scalars.
    """

    def __init__(self, env: gym.Env[Any, Any], downsample: int, name: str) -> None:
        super().__init__(env)
        actions, parts = env.action_space, _parts(env.observation_space)
        if isinstance(actions, spaces.Discrete):
            self._choices, self._first = np.array(actions.n), np.array(actions.start)
        elif isinstance(actions, spaces.MultiDiscrete):
            self._choices, self._first = actions.nvec, actions.start
        elif isinstance(actions, spaces.MultiBinary):
            self._choices, self._first = np.full(actions.shape, 2), np.array(0)
        else:
            raise InputError(
                f"{name} has the action space {actions}; allowed: Discrete, MultiDiscrete or "
                "MultiBinary"
            )
        self.actions = math.prod(self._choices.ravel().tolist())
        if not 2 <= self.actions <= MAX_ACTIONS:
            raise InputError(f"{name} has {self.actions} actions; allowed: 2 to {MAX_ACTIONS}")
        images = [key for key, space in parts.items() if _is_image(space)][:1]
        self._numbers = {key: space for key, space in parts.items() if key not in images}
        if not all(space.is_np_flattenable for space in self._numbers.values()):
            raise InputError(f"{name}'s observations, {env.observation_space}, vary in size")
        self.scalars = sum(map(spaces.flatdim, self._numbers.values()))
        if self.scalars > MAX_SCALARS:
            raise InputError(
                f"{name} shows {self.scalars} numbers; allowed: up to {MAX_SCALARS}, and an image "
                "of uint8 as rows x columns or rows x columns x 3"
            )
        self._images, self._framed = images, images if downsample else []
        self._downsample, self._rendered = downsample, False
        meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        numbered = [f"action {number}" for number in range(self.actions)]
        self.action_names = (
            [*map(str.lower, meanings)] if len(meanings) == self.actions else numbered
        )
        self.frame_shape = (0, 0)
        for key in self._framed:
            rows, columns, *_ = parts[key].shape or ()
            self.frame_shape = rows // downsample, columns // downsample
        self.action_space = spaces.Discrete(self.actions)  # type: ignore[assignment]
        size = self.scalars + math.prod(self.frame_shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        observed, info = self.env.reset(seed=seed, options=options)
        if self.env.render_mode == "rgb_array" and not self._rendered:
            self._rendered = True
            self.env.render()  # The first call loads the graphics, which would cost ticks.
        return self._laid_out(observed), info

    def step(self, action: int) -> tuple[NDArray[np.float32], Any, bool, bool, dict[str, Any]]:
        if self._choices.ndim:
            chosen = np.reshape(
                np.unravel_index(action, self._choices.ravel().tolist()), self._choices.shape
            )
            stepped = self.env.step((chosen + self._first).astype(self.env.action_space.dtype))
        else:
            stepped = self.env.step(int(action) + int(self._first))
        return self._laid_out(stepped[0]), *stepped[1:]

    def render(self) -> Any:
        return self.env.render() if self.env.render_mode == "ansi" else None

    def scene(self) -> dict[str, Any]:
        """The image that the game shows, or else what it renders, or else its numbers."""
        for key in self._images:
            return image_scene(_part(self._observed, key))
        drawn: Any = self.env.render() if self.env.render_mode in ("ansi", "rgb_array") else None
        if drawn is None:
            return numbers_scene(self._laid_out(self._observed))
        return text_scene(drawn) if isinstance(drawn, str) else image_scene(drawn)

    def _laid_out(self, observed: Any) -> NDArray[np.float32]:
        self._observed, pieces = observed, []
        for key, space in self._numbers.items():
            flat = np.asarray(spaces.flatten(space, _part(observed, key)))
            is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
            pieces.append(flat / 255 if is_bytes else flat)
        for key in self._framed:
            # The mean of each block, so that a small ball cannot fall between samples.
            (rows, columns), side = self.frame_shape, self._downsample
            image = np.asarray(_part(observed, key))
            bands = image[: rows * side, : columns * side].reshape(rows, side, -1).mean(1, "f4")
            pieces.append(bands.reshape(rows * columns, -1).mean(1) / 255)
        return np.concatenate(pieces, dtype=np.float32)


def maker_by_id(settings: GymSettings) -> MakeEnv:
    name = settings.id.strip()
    if name.startswith("ALE/") or "NoFrameskip" in name:
        if not find_spec("ale_py"):
            raise InputError(f"{name} needs ale-py: pip install 'bioloop[atari]'")
        name = f"ale_py:{name}"

    def make() -> gym.Env[Any, Any]:
        try:
            return gym.make(name, disable_env_checker=True, **settings.options)
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise InputError(f"cannot make gym.id {settings.id}: {error}") from None

    return make


def gym_game(settings: GymSettings, downsample: int, own: MakeEnv | None = None) -> Game:
    """`own` makes a user's own environment, in place of the one that the settings name."""
    make, name = (own, "the game") if own else (maker_by_id(settings), settings.id)
    with closing(make()) as env:
        sample = Adapted(env, downsample, name)
    options = json.dumps(settings.options, sort_keys=True)
    # A user's code may change under the same name, so no teacher is kept for it.
    published = not own and type(env.unwrapped).__module__.startswith(("gymnasium.", "ale_py."))
    return Game(
        identity=f"gym {name} {options}" if published else "",
        scalars=sample.scalars,
        frame_shape=sample.frame_shape,
        actions=sample.actions,
        make_env=lambda _: Adapted(make(), downsample, name),
        make_batch=lambda games, _, frames: batch_of(
            lambda: Adapted(make(), downsample if frames else 0, name), games
        ),
        most_at_once=_AT_ONCE,
        pace=lambda _: 1,
        events=() if published else None,
    )
