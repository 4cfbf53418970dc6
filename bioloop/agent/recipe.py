"""How a pixel agent is trained: our recipe, the paper's, and anything between."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bioloop.errors import InputError
from bioloop.games.pong.agent import MAX_FRAME_SKIP
from bioloop.games.pong.settings import NAMED, PongSettings, player_name
from bioloop.games.pong.view import Input
from bioloop.overrides import merge
from bioloop.settings import Settings, parse

MAX_BATCH_STEPS, MAX_WHOLE_GAMES = 250_000, 25
PAPER = {
    "input": "paper",
    "opponents": ["partial"],
    "games": 10,
    "rollout_steps": 0,
    "learning_rate": 1e-3,
    "halving_steps": 0,
    "rate_in_labels": True,
    "baseline": False,
    "discount": 0.99,
    "normalise": False,
    "entropy_bonus": 0,
}


class Recipe(Settings):
    recipe: Literal["best", "paper"] = "best"
    """Whose defaults the other settings take."""
    hidden: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field(
        (200,), min_length=1, max_length=4
    )
    """The units of each hidden layer."""
    input: Input = "whole"
    """`whole` also shows a shape that has not moved, and never loses a small ball."""
    frame_skip: int = Field(10, ge=1, le=MAX_FRAME_SKIP)
    """Engine ticks for which an action is held."""
    opponents: tuple[str, ...] = Field(("partial", "consistent"), min_length=1, max_length=16)
    """They share the games equally. One of them may be an agent."""
    games: int = Field(64, ge=1, le=4096)
    """Played at once."""
    rollout_steps: int = Field(64, ge=0, le=10_000)
    """Of each game between two updates. With 0, every game is played to its end."""
    learning_rate: float = Field(3e-3, gt=0, le=1)
    """Adam's, at the start."""
    halving_steps: int = Field(10_000_000, ge=0)
    """The rate is divided by 1 + steps / this. With 0 it stays."""
    rate_in_labels: bool = False
    """Scale the gradient by the rate too, as the paper's labels do."""
    discount: float = Field(0.96, gt=0, le=1)
    """Of each step. Returns start again at every point."""
    baseline: bool = True
    """Subtract a learned value of the frame from each return. It also ends a return cut short."""
    normalise: bool = True
    """Scale each batch's returns to a mean of 0 and a spread of 1."""
    entropy_bonus: float = Field(0.03, ge=0, le=1)
    """Keeps the agent trying both moves."""
    pong: PongSettings = PongSettings()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        self.pong.refuse_unused(["opponent"], "in training; set opponents", "pong.")
        names = set(map(player_name, self.opponents))
        if "person" in names or len(names - set(NAMED)) > 1:
            raise InputError("opponents may hold no person, and one agent at most")
        if self.games < len(self.opponents):
            raise InputError(f"games is {self.games}; allowed: from one for each of the opponents")
        if self.games * self.rollout_steps > MAX_BATCH_STEPS:
            raise InputError(f"games x rollout_steps is over {MAX_BATCH_STEPS}")
        if not self.rollout_steps and self.games > MAX_WHOLE_GAMES:
            raise InputError(
                f"games is {self.games}; allowed with rollout_steps=0: up to {MAX_WHOLE_GAMES}"
            )
        if not self.baseline and self.rollout_steps:
            raise InputError("with no baseline, games must be played out: set rollout_steps=0")
        return self


def make_recipe(typed: Mapping[str, Any]) -> Recipe:
    """Keys may be dotted. A single layer or opponent needs no brackets."""
    values = merge({}, typed)
    for name in ("hidden", "opponents"):
        if isinstance(values.get(name), int | str):
            values[name] = [values[name]]
    return parse(Recipe, (PAPER if values.get("recipe") == "paper" else {}) | values)
