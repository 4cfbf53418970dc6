"""Pong for two callers at once, in PettingZoo's parallel API."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

from bioloop.games.pong import drawing, engine
from bioloop.games.pong.env import Observation, PongEnv, list_events, observation_space
from bioloop.games.pong.settings import PongSettings
from bioloop.games.pong.table import Table
from bioloop.games.pong.view import Input

SIDES = ("left", "right")
_MIRRORED = [engine.X, engine.Y, engine.VX, engine.VY, engine.THEIRS, engine.OURS]
_MIRRORED_SIGNS = np.array([-1, 1, -1, 1, 1, 1], np.float32)


class TwoPlayerPong(ParallelEnv):  # type: ignore[misc]
    """Each player has `PongEnv`'s actions, rewards and events, and sees itself on the right."""

    metadata = PongEnv.metadata | {"name": "bioloop_pong_v0"}

    def __init__(
        self,
        settings: PongSettings | None = None,
        step_us: int = 100_000,
        render_mode: str | None = None,
        pixels: Input | None = None,
    ) -> None:
        self.table, self.render_mode = Table(settings, 1, step_us, "person"), render_mode
        self.table.settings.refuse_unused(
            ["opponent", "shaping_reward"], "for two players", "pong."
        )
        self.table.fixed.append("shaping_reward")
        self.possible_agents = list(SIDES)
        self.agents: list[str] = []
        self._views = [self.table.view(pixels, side) for side in range(2)] if pixels else []
        view, actions = next(iter(self._views), None), self.table.settings.actions
        self.observation_spaces = {side: observation_space(self.table, 0, view) for side in SIDES}
        self.action_spaces = {side: gym.spaces.Discrete(actions) for side in SIDES}
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> gym.spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.table.reset(self._rng, options, fresh=seed is not None)
        self.agents = list(SIDES)
        return self._observe(), {side: {} for side in SIDES}

    def step(self, actions: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise ValueError("no game is in play; call reset")
        for side in SIDES:
            if side not in actions or not self.action_spaces[side].contains(actions[side]):
                raise ValueError(f"the {side} action must be one of {self.action_spaces[side]}")
        self.table.engine.actions[0] = [actions[side] for side in SIDES]
        reward, hits, misses, points, their_hits, over = self.table.step()[0].tolist()
        left_reward = misses - points + their_hits * self.table.settings.hit_reward
        counts = {"left": (their_hits, points, misses), "right": (hits, misses, points)}
        infos = {side: {"events": list_events(counts[side])} for side in SIDES}
        if over:
            self.agents = []
        ended, cut = dict.fromkeys(SIDES, bool(over)), dict.fromkeys(SIDES, False)
        return self._observe(), {"left": left_reward, "right": reward}, ended, cut, infos

    def change(self, **settings: object) -> None:
        self.table.change(settings)

    def render(self) -> Any:
        return drawing.render(self.table.engine, self.render_mode)

    def _observe(self) -> dict[str, Observation]:
        if self._views:
            images = (view.image(view.look()[0]) for view in self._views)
            return dict(zip(SIDES, images, strict=True))
        seen = drawing.observe(self.table.engine, 0)[0]
        return {"left": seen[_MIRRORED] * _MIRRORED_SIGNS, "right": seen}
