"""A game as the loop sees it: episode after episode, with a tally of what happened."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from bioloop.errors import Fault


class Outcome(NamedTuple):
    reward: float = 0.0
    episode_ended: bool = False
    events: Sequence[str] = ()


class Match:
    def __init__(self, env: gym.Env[NDArray[np.float32], int], seed: int) -> None:
        self.env = env
        self.tally: Counter[str] = Counter()
        self.scores: list[float] = []
        """Of each finished episode: the sum of `info["score_gained"]`, or else of the rewards."""
        self.total_score = self._score = 0.0
        self.observation = env.reset(seed=seed)[0]

    def scene(self) -> dict[str, Any]:
        """For the live page to draw. It changes nothing in the game."""
        return dict(self.env.get_wrapper_attr("scene")())

    def step(self, action: int) -> Outcome:
        info: dict[str, Any]
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        events, ended = info.get("events", ()), terminated or truncated
        if not isinstance(events, list | tuple) or not all(type(name) is str for name in events):
            raise Fault(f'the game gave info["events"] = {events!r:.60}; allowed: a list of text')
        self._score += info.get("score_gained", reward)
        if not math.isfinite(self._score + reward):
            raise Fault("the game gave a reward or a score of NaN or infinity")
        if ended:
            self.scores.append(float(self._score))
            self.total_score, self._score = self.total_score + self.scores[-1], 0.0
            events = [*events, "episode_end"]
            self.observation = self.env.reset()[0]
        if events:
            self.tally.update(events)
        return Outcome(float(reward), bool(ended), events)


def hit_rate(hits: float, misses: float) -> float | None:
    """The share of the balls reaching our paddle that it returned."""
    return hits / (hits + misses) if hits + misses else None
