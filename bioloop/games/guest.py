"""A person at a game of Pong, who may take a paddle and change the physics."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from bioloop.errors import InputError

if TYPE_CHECKING:
    from bioloop.games.pong.settings import PongSettings
    from bioloop.games.pong.table import Table

PHYSICS = ("ball_px", "paddle_px", "ball_speed", "speed_gain", "paddle_speed")
RELEASED, STAY = "released", "stay"


def hastens(before: "PongSettings", physics: Mapping[str, float]) -> bool:
    """Whether anything is faster or larger, so that balls may come more often."""
    return any(value > getattr(before, name) for name, value in physics.items())


class Guest:
    """Each power takes an order's detail as it is recorded, and says whether it took effect."""

    def __init__(self, table: "Table", side: int) -> None:
        self._table, self._side = table, side
        self._move = RELEASED
        self.has_hastened = False
        self.refusal = ""
        """Why the latest change of physics was not made."""
        self.powers: dict[str, Callable[[str], bool]] = {
            "paddle": self._steer,
            "physics": self._change,
        }

    def standing(self) -> dict[str, Any]:
        return {
            "side": self._side,
            "playing": self._move != RELEASED,
            "physics": {name: getattr(self._table.settings, name) for name in PHYSICS},
            "refusal": self.refusal,
        }

    def _steer(self, move: str) -> bool:
        """Where to go as a share of the field's height, or `stay`, or `released`."""
        if move == self._move:
            return False
        try:
            if move == RELEASED:
                self._table.hand_back(self._side)
            else:
                y_px = None if move == STAY else float(move) * self._table.settings.height_px
                self._table.steer(self._side, y_px)
        except InputError:
            return False
        self._move = move
        return True

    def _change(self, detail: str) -> bool:
        changes, before = json.loads(detail), self._table.settings
        try:
            self._table.change(changes)
        except InputError as refusal:
            self.refusal = str(refusal)
            return False
        self.refusal = ""
        self.has_hastened |= hastens(before, changes)
        return self._table.settings != before
