"""A match between agents, scripts and people, at the game's own speed, with no culture in it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from bioloop.agent.match import PongMatch
from bioloop.dashboard.diagram import activations, column, lines
from bioloop.dashboard.journal import MAX_LOG
from bioloop.dashboard.link import Link
from bioloop.errors import Fault
from bioloop.games.guest import RELEASED, Guest
from bioloop.games.pong.agent import ACTION_NAMES, Agent
from bioloop.games.pong.engine import LEFT, RIGHT
from bioloop.games.pong.settings import player_name

STEP_TICKS = 2
"""Fifty pictures a second. An agent still decides at its own rate."""
_KEY = "agent"


class Exhibit:
    """A person gets the paddle that is named `person`, or else the left one."""

    def __init__(self, match: PongMatch, players: Sequence[str], link: Link) -> None:
        self._match, self._link = match, link
        players = [player_name(name) for name in players]
        side = RIGHT if players[RIGHT] == "person" != players[LEFT] else LEFT
        self._guest, self._awaited = Guest(match.table, side), players[side] == "person"
        seats = match.table.seats
        self._seat = seats.get(1 - side) or seats.get(side)
        self._paused = False
        self._log: list[tuple[float, str, str]] = []
        self._powers = self._guest.powers | {
            "note": lambda _: True,
            "pause": lambda _: self._pause(True),
            "resume": lambda _: self._pause(False),
        }
        setup = {"mode": "exhibit", "game": "pong", "players": players, "games": match.games}
        diagram = self._seat and agent_diagram(self._seat.agent, self._seat is seats.get(LEFT))
        link.tell("topics", {"setup": setup, "diagram": diagram})

    def play(self) -> dict[str, Any]:
        """Until the end, Stop or Ctrl-C. The result's `log` has the notes, pauses and changes."""
        with suppress(KeyboardInterrupt):
            self._keep_playing()
        self._show()
        self._link.tell("ended", ["completed" if self._match.done else "stopped", ""])
        log = [dict(zip(("time_s", "kind", "detail"), row, strict=True)) for row in self._log]
        return self._match.result() | {"log": log}

    def _keep_playing(self) -> None:
        match, link, due_s = self._match, self._link, time.monotonic()
        while not (match.done or link.stop_wanted):
            if not link.alive:
                raise Fault("the live page's server has died")
            link.hear(timeout_s=max(0, due_s - time.monotonic()))
            self._obey()
            if (now_s := time.monotonic()) >= due_s:
                due_s = max(due_s, now_s - match.step_s) + match.step_s
                if not self._waiting:
                    match.step()
                if link.ready_for_a_frame:
                    self._show()

    @property
    def _waiting(self) -> bool:
        """Nothing is played to an empty room, or against a person who is not there."""
        absent = self._awaited and not self._guest.standing()["playing"]
        return self._paused or absent or not self._link.viewers

    @property
    def _played_s(self) -> float:
        return round(self._match.steps * self._match.step_s, 2)

    def _obey(self) -> None:
        while self._link.orders:
            kind, detail = self._link.orders.popleft()
            steering = kind == "paddle" and self._guest.standing()["playing"] and detail != RELEASED
            if kind in self._powers and self._powers[kind](detail) and not steering:
                self._log.append((self._played_s, kind, detail))

    def _pause(self, paused: bool) -> bool:
        changed, self._paused = paused != self._paused, paused
        return changed

    def _show(self) -> None:
        match = self._match
        game = {"time_s": self._played_s, "scene": match.scene(), "guest": self._guest.standing()}
        wins = [sum(score[side] > score[1 - side] for score in match.scores) for side in (0, 1)]
        view = {"played_s": int(self._played_s), "paused": self._paused, "wins": wins}
        topics = {"game": game, "view": view | {"log": self._log[-MAX_LOG:]}}
        if self._seat:
            thought = self._seat.thought()
            layers = [thought["input"], *thought["hidden"], thought["probabilities"]]
            topics["activations"] = activations(_KEY, layers, thought["action"])
        self._link.tell("topics", topics)


def agent_diagram(agent: Agent, mirrored: bool) -> dict[str, Any]:
    inputs, *hidden, actions = [len(agent.weights[0]), *map(len, agent.biases)]
    columns = [
        column("What it sees" + ", mirrored" * mirrored, "image", inputs, shape=agent.senses.shape),
        *(column(f"Layer {number}", "units", size) for number, size in enumerate(hidden, 1)),
        column("Action", "outputs", actions, labels=ACTION_NAMES[:actions]),
    ]
    between = [lines(into, weights) for into, weights in enumerate(agent.weights, 1)]
    return {"key": _KEY, "columns": columns, "lines": between, "title": "The agent's network"}
