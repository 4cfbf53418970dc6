"""Games between any two players, a step at a time or many games at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bioloop.analysis.shares import share_interval
from bioloop.errors import InputError
from bioloop.games.match import hit_rate
from bioloop.games.pong import drawing, engine
from bioloop.games.pong.settings import PongSettings
from bioloop.games.pong.table import US_PER_TICK, Player, Table, find_player
from bioloop.overrides import merge
from bioloop.settings import Settings, parse

MAX_GAMES = 1_000_000
STALLED_TICKS = 60_000
"""A game is given up after ten minutes of play without a point."""
NOT_PHYSICS = ("opponent", "actions", "hit_reward", "shaping_reward")
_TAIL = 0.025


class _Typed(Settings):
    pong: PongSettings = PongSettings()


def match_settings(typed: Mapping[str, Any]) -> PongSettings:
    """From keys as a session has them, such as `pong.ball_px`."""
    settings = parse(_Typed, merge({}, typed)).pong
    settings.refuse_unused(NOT_PHYSICS, "in a match between two named players", "pong.")
    return settings


class PongMatch:
    """`table` has the calls for a person's paddle, for changing the physics, and the agents' seats.

    A player is a name, an agent's folder or an `Agent`. `scene` shows the first game in play.
    """

    def __init__(
        self,
        left: Player,
        right: Player,
        games: int = 1,
        seed: int | None = None,
        settings: PongSettings | None = None,
        step_ticks: int = 10,
        at_once: int = 1,
    ) -> None:
        if not 1 <= games <= MAX_GAMES:
            raise InputError(f"games is {games}; allowed: 1 to {MAX_GAMES}")
        players = [
            find_player(player, f"the {side} player") if isinstance(player, str) else player
            for side, player in (("left", left), ("right", right))
        ]
        at_once = min(at_once, games)
        self.games, self.step_ticks = games, step_ticks
        self.table = Table(settings, at_once, step_ticks * US_PER_TICK, *players)
        self.table.reset(np.random.default_rng(seed))
        self.scores: list[tuple[int, int]] = []
        """Left and right, for each game that was won."""
        self.stalled = self.steps = 0
        self._totals = np.zeros(engine.OVER + 1)
        self._playing = np.ones(at_once, bool)
        self._quiet_ticks = np.zeros(at_once, int)

    @property
    def done(self) -> bool:
        return not self._playing.any()

    @property
    def step_s(self) -> float:
        """How long a step lasts in real time."""
        return self.step_ticks / engine.TICKS_PER_S

    def scene(self) -> dict[str, Any]:
        return drawing.scene(self.table.engine)

    def step(self) -> None:
        """Every game that starts is played out, so short games are not favoured."""
        outcome, playing = self.table.step(), self._playing
        self.steps += int(playing.sum())
        self._totals += playing @ outcome
        self._quiet_ticks += self.step_ticks
        self._quiet_ticks[outcome[:, engine.POINTS] + outcome[:, engine.MISSES] > 0] = 0
        over = outcome[:, engine.OVER] > 0
        for game in np.flatnonzero(playing & (over | (self._quiet_ticks > STALLED_TICKS))):
            state = self.table.engine.state[game]
            if over[game]:
                self.scores.append((int(state[engine.LOST]), int(state[engine.WON])))
            else:
                self.stalled += 1
            playing[game] = len(self.scores) + self.stalled + playing.sum() <= self.games
            if playing[game]:
                self.table.engine.restart(np.array([game]))
                self._quiet_ticks[game] = 0

    def play(self) -> dict[str, Any]:
        while not self.done:
            self.step()
        return self.result()

    def result(self) -> dict[str, Any]:
        """So far. Each pair is left, right; intervals are 95%, and None where games are too few."""
        scores, totals = np.array(self.scores).reshape(-1, 2), self._totals.tolist()
        wins = [int((scores[:, side] > scores[:, 1 - side]).sum()) for side in range(2)]
        played = len(scores) + self.stalled
        met = [
            (totals[engine.THEIR_HITS], totals[engine.POINTS]),
            (totals[engine.HITS], totals[engine.MISSES]),
        ]
        return {
            "games": played,
            "stalled": self.stalled,
            "wins": wins,
            "win_share_interval": [
                list(share_interval(won, played)) if played else None for won in wins
            ],
            "mean_points": scores.mean(0).tolist() if len(scores) else [None, None],
            "mean_points_interval": [self._mean_interval(points) for points in scores.T],
            "hit_rate": [hit_rate(hits, misses) for hits, misses in met],
            "steps": self.steps,
        }

    def _mean_interval(self, points: NDArray[np.int64]) -> list[float] | None:
        """Student's, cut to the scores that can be."""
        if len(points) < 2:
            return None
        error = points.std(ddof=1) / np.sqrt(len(points))
        margin = special.stdtrit(len(points) - 1, 1 - _TAIL) * error
        most = max(self.table.settings.points_to_win, points.max())
        return [float(max(points.mean() - margin, 0)), float(min(points.mean() + margin, most))]
