"""Pong's settings. Lengths are pixels, and speeds are pixels per engine tick."""

from typing import Literal

from pydantic import Field

from bioloop.settings import Settings


class PongSettings(Settings):
    ball_px: float = Field(6, ge=1, le=40)
    """The side of the square ball."""
    paddle_px: float = Field(20, ge=2, le=192)
    """The height of both paddles."""
    ball_speed: float = Field(1, ge=0.1, le=50)
    """At the serve."""
    speed_gain: float = Field(0.1, ge=0, le=10)
    """Added by each hit, until the point ends."""
    paddle_speed: float = Field(1, ge=0.1, le=50)
    """Of both paddles."""
    opponent: Literal["partial", "consistent"] = "partial"
    """`partial` follows the ball only while it approaches; `consistent` always does."""
    actions: int = Field(2, ge=2, le=3)
    """Up and down, or those and stay."""
    points_to_win: int = Field(21, ge=1, le=1000)
    """An episode ends when either side has this many."""
    hit_reward: float = Field(0, ge=0, le=100)
    """For each return by our paddle. A point won is +1 and a point lost is -1."""
    shaping_reward: float = Field(0, ge=0, le=100)
    """For each 10 px that our paddle moves toward where the ball will arrive."""
