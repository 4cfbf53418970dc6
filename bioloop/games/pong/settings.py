"""Pong's settings. Lengths are pixels, and speeds are pixels per engine tick."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from bioloop.errors import InputError
from bioloop.settings import Settings

NAMED = ("partial", "consistent", "random", "wall", "practice", "person")
"""The players that are not agents."""
MAX_SIDE_PX = 1000
STEEPEST_SERVE_DEG = 85
_AIMING = ("serve_x", "serve_y", "serve_toward", "serve_angle_deg", "serve_spread_deg")
_LEFT_PADDLE = ("opponent_paddle_px", "opponent_paddle_speed", "opponent_start")


def player_name(typed: str) -> str:
    """A name may be in any letter case. Anything else is a folder, and stays as typed."""
    word = typed.strip().lower()
    return word if word in (*NAMED, "agent") else typed


class PongSettings(Settings):
    ball_px: float = Field(6, ge=1, le=MAX_SIDE_PX)
    """The side of the square ball. It must fit the field."""
    paddle_px: float = Field(20, ge=2, le=MAX_SIDE_PX)
    """The height of both paddles, up to the field's."""
    ball_speed: float = Field(1, ge=0.1, le=50)
    """At the serve."""
    speed_gain: float = Field(0.1, ge=0, le=10)
    """Added by each hit, until the point ends."""
    paddle_speed: float = Field(1, ge=0.1, le=50)
    """Of both paddles."""
    opponent: str = Field("partial", min_length=1, max_length=4096)
    """`partial` follows the ball only while it approaches; `consistent` always does. Also `random`,
    `wall`, `practice`, `person`, `agent` (the shipped one) or a trained agent's folder."""
    actions: int = Field(2, ge=2, le=3)
    """Up and down, or those and stay."""
    points_to_win: int = Field(21, ge=1, le=1000)
    """An episode ends when either side has this many."""
    hit_reward: float = Field(0, ge=0, le=100)
    """For each return by our paddle. A point won is +1 and a point lost is -1."""
    shaping_reward: float = Field(0, ge=0, le=100)
    """For each 10 px that our paddle moves toward where the ball will arrive."""
    width_px: int = Field(160, ge=32, le=MAX_SIDE_PX)
    """Of the field, from goal to goal."""
    height_px: int = Field(192, ge=32, le=MAX_SIDE_PX)
    """Of the field."""
    paddle_width_px: float = Field(2, ge=1, le=100)
    """Of both paddles."""
    paddle_inset_px: float = Field(10, ge=1, le=MAX_SIDE_PX)
    """From each goal to the centre of its paddle."""
    opponent_paddle_px: float | None = Field(None, ge=2, le=MAX_SIDE_PX)
    """The left paddle's height, if it is to differ."""
    opponent_paddle_speed: float | None = Field(None, ge=0.1, le=50)
    """The left paddle's speed, if it is to differ."""
    opponent_ticks: int = Field(10, ge=1, le=1000)
    """A tracking or random player holds each move this long, so it overshoots."""
    after_miss: Literal["serve", "bounce"] = "serve"
    """`bounce` scores the point, and the ball comes back off the goal line at `ball_speed`."""
    serve_x: float = Field(0.5, ge=0, le=1)
    """Where a serve starts, as a share of the width. 0 is the far side."""
    serve_y: float = Field(0.5, ge=0, le=1)
    """And as a share of the height. 0 is the top."""
    serve_toward: Literal["either", "us", "them"] = "either"
    """Our paddle is on the right."""
    serve_angle_deg: float | None = Field(None, ge=-STEEPEST_SERVE_DEG, le=STEEPEST_SERVE_DEG)
    """Downward from level. Without this or a spread, it is drawn from 0, ±30, ±45 and ±60."""
    serve_spread_deg: float = Field(0, ge=0, le=STEEPEST_SERVE_DEG)
    """The angle is drawn evenly from this far to either side of `serve_angle_deg`, or of level."""
    paddle_start: float = Field(0.5, ge=0, le=1)
    """Where our paddle starts, as a share of the height."""
    opponent_start: float = Field(0.5, ge=0, le=1)
    """Where the left paddle starts."""
    reset_paddles: bool = True
    """Put the paddles back at each serve. If false they stay where they are, between games too."""

    _named = field_validator("opponent")(player_name)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        between_px = self.width_px - 2 * self.paddle_inset_px - self.paddle_width_px
        if between_px <= 0:
            raise InputError(
                f"pong.paddle_inset_px of {self.paddle_inset_px:g} and pong.paddle_width_px of "
                f"{self.paddle_width_px:g} leave no room in pong.width_px of {self.width_px}"
            )
        if self.ball_px >= min(between_px, self.height_px):
            raise InputError(
                f"pong.ball_px is {self.ball_px:g}; allowed: below pong.height_px "
                f"({self.height_px}) and the room between the paddles ({between_px:g})"
            )
        for name in ("paddle_px", "opponent_paddle_px"):
            if (getattr(self, name) or 0) > self.height_px:
                raise InputError(
                    f"pong.{name} is {getattr(self, name):g}; allowed: up to pong.height_px "
                    f"({self.height_px})"
                )
        if abs(self.serve_angle_deg or 0) + self.serve_spread_deg > STEEPEST_SERVE_DEG:
            raise InputError(
                "pong.serve_angle_deg and pong.serve_spread_deg together allow a serve steeper "
                f"than {STEEPEST_SERVE_DEG}°, which would hardly cross the field"
            )
        if self.opponent in ("wall", "practice"):
            self.refuse_unused(_LEFT_PADDLE, "with no left paddle", "pong.")
        if self.opponent == "practice":
            self.refuse_unused(_AIMING, "in hit practice, which has its own serve", "pong.")
        return self
