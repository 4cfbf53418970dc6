"""The `[gym]` settings, apart from the code so that checking them imports no game."""

from typing import Any

from pydantic import Field

from bioloop.settings import Settings


class GymSettings(Settings):
    id: str = Field("CartPole-v1", min_length=1, max_length=200)
    """A registered Gymnasium environment with discrete actions, such as ALE/Breakout-v5."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make`."""
