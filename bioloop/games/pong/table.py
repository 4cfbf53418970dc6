"""An engine with its two players and its pace: what every environment and match is made of."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bioloop.errors import InputError
from bioloop.games.pong import engine as e
from bioloop.games.pong.agent import AGENT_FILE, Agent, Seat
from bioloop.games.pong.settings import NAMED, PongSettings, player_name
from bioloop.games.pong.view import Input, View
from bioloop.settings import Settings, parse

Player = str | Agent
"""A name in `SCRIPTED`, `person` for a paddle that the caller moves, or an agent."""

US_PER_TICK = 1_000_000 // e.TICKS_PER_S
_MAX_PLACED_SPEED = 1000


def find_player(name: str, role: str = "pong.opponent") -> Player:
    """A name wins over a folder of that name, which `./NAME` reaches."""
    if (name := player_name(name)) in NAMED:
        return name
    if name == "agent":
        return Agent.load()
    try:
        folder = Path(name).expanduser()
        found = (folder / AGENT_FILE).is_file()
    except (OSError, RuntimeError):
        found = False
    if not found:
        raise InputError(
            f"{role} is {name[:200]!r}; allowed: {', '.join(NAMED)}, agent, or a trained agent's "
            f"folder, which holds {AGENT_FILE}"
        )
    return Agent.load(folder)


class _Placing(Settings):
    ball_x: float | None = Field(None, ge=0)
    ball_y: float | None = Field(None, ge=0)
    ball_vx: float | None = Field(None, ge=-_MAX_PLACED_SPEED, le=_MAX_PLACED_SPEED)
    ball_vy: float | None = Field(None, ge=-_MAX_PLACED_SPEED, le=_MAX_PLACED_SPEED)
    left_y: float | None = Field(None, ge=0)
    right_y: float | None = Field(None, ge=0)
    left_score: int | None = Field(None, ge=0)
    right_score: int | None = Field(None, ge=0)


class Table:
    def __init__(
        self,
        settings: PongSettings | None,
        games: int,
        step_us: int,
        left: Player | None = None,
        right: Player = "person",
    ) -> None:
        """Without `left`, the settings name that player."""
        if step_us <= 0 or games <= 0:
            raise InputError(f"step_us is {step_us} and games is {games}; allowed: from 1")
        self.settings = settings or PongSettings()
        self.engine = e.Engine(self.settings, games)
        self.seats: dict[int, Seat] = {}
        """By side, for each side that an agent plays."""
        self.fixed = ["opponent", "actions"]
        """The settings that cannot change mid-game."""
        self._views: list[View] = []
        self._step_us, self._owed_us = step_us, 0
        for side, player in enumerate((left or find_player(self.settings.opponent), right)):
            if isinstance(player, Agent):
                self.seats[side] = Seat(player, self.engine, side)
                self._watch(self.seats[side].view)
            elif player != "person":
                self.engine.drivers[:, side] = e.SCRIPTED[player]
        self._drivers = self.engine.drivers[0].copy()
        if self._drivers[e.RIGHT] >= e.WALL:
            raise InputError(f"{right} has no paddle, and can only be the left player")

    def view(self, kind: Input, side: int = e.RIGHT) -> View:
        return self._watch(View(self.engine, kind, side))

    def fix_field(self) -> None:
        """For a caller whose frames must keep their shape."""
        self.fixed += ["width_px", "height_px"]

    def reset(
        self, rng: np.random.Generator, options: Mapping[str, Any] | None = None, fresh: bool = True
    ) -> None:
        """`options["place"]` goes to `place`. A `fresh` start owes nothing to the last game."""
        if fresh:
            self.engine.reset_paddles()
        self._owed_us = 0
        self.engine.seed(rng)
        self.engine.restart(np.arange(len(self.engine.state)))
        if options and "place" in options:
            self.place(options["place"])
        for view in self._views:
            view.forget()
        for seat in self.seats.values():
            seat.begin(np.random.default_rng(rng.integers(2**63)))
        # Loads the compiled kernel now, rather than in the first step.
        self.engine.advance(0)

    def step(self) -> NDArray[np.float64]:
        """Play with the actions held, and give each game's outcome. The next step overwrites it."""
        # Parts of a tick carry over, so the game runs at one speed under any step length.
        ticks, self._owed_us = divmod(self._owed_us + self._step_us, US_PER_TICK)
        self.engine.outcome.fill(0)
        if not self.seats:
            self.engine.advance(ticks)
            return self.engine.outcome
        while ticks:
            played = min(ticks, *(seat.ticks_left for seat in self.seats.values()))
            self.engine.advance(played)
            ticks -= played
            for seat in self.seats.values():
                seat.ticks_left -= played
                if not seat.ticks_left:
                    seat.decide()
        return self.engine.outcome

    def steer(self, side: int, y_px: float | None) -> None:
        """A person takes this paddle, whoever had it. It goes to `y_px`, or with None stays."""
        if self.engine.drivers[0, side] >= e.WALL:
            raise InputError("there is no left paddle against a wall or in hit practice")
        if y_px is not None and math.isnan(y_px):
            raise InputError("the paddle's target is NaN")
        self.engine.drivers[:, side] = e.STEERED
        self.engine.state[:, e.THEIR_TARGET + side] = math.nan if y_px is None else y_px

    def hand_back(self, side: int) -> None:
        """To the player that had it before `steer`."""
        self.engine.drivers[:, side] = self._drivers[side]

    def change(self, changes: Mapping[str, object]) -> None:
        """All of these settings at once, or none. The ball in play takes up a new speed."""
        old = self.settings
        new = parse(PongSettings, old.model_dump() | dict(changes), "pong")
        for name in self.fixed:
            if getattr(new, name) != getattr(old, name):
                raise InputError(f"pong.{name} cannot change during this game")
        self.settings, self.engine.rules[:], state = new, e.rules_for(new), self.engine.state
        state[:, [e.VX, e.VY, e.SPEED]] *= new.ball_speed / old.ball_speed
        state[:, [e.X, e.FROM_X]] *= new.width_px / old.width_px
        state[:, [e.Y, e.FROM_Y, e.OURS, e.THEIRS]] *= new.height_px / old.height_px
        for view in self._views:
            view.make_room()

    def place(self, values: Mapping[str, object]) -> None:
        """Set any of ball_x, ball_y, ball_vx, ball_vy, left_y, right_y, left_score, right_score."""
        given, s = parse(_Placing, values).model_dump(exclude_none=True), self.settings
        targets = {
            "ball_x": ([e.X, e.FROM_X], s.width_px),
            "ball_y": ([e.Y, e.FROM_Y], s.height_px),
            "ball_vx": ([e.VX], _MAX_PLACED_SPEED),
            "ball_vy": ([e.VY], _MAX_PLACED_SPEED),
            "left_y": ([e.THEIRS], s.height_px),
            "right_y": ([e.OURS], s.height_px),
            "left_score": ([e.LOST], s.points_to_win - 1),
            "right_score": ([e.WON], s.points_to_win - 1),
        }
        for name, value in given.items():
            if value > targets[name][1]:
                raise InputError(f"{name} is {value:g}; allowed: up to {targets[name][1]}")
        if given.get("ball_vx") == 0:
            raise InputError("ball_vx is 0, so the ball would never reach a paddle")
        for name, value in given.items():
            self.engine.state[:, targets[name][0]] = value

    def _watch(self, view: View) -> View:
        self._views.append(view)
        self.fix_field()
        return view
