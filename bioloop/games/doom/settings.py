"""The `[doom]` settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bioloop.settings import Settings


def _anchored(name: str) -> str:
    """A record must find its files from any folder. A bare name is a stock scenario."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.suffix and path.exists() else str(path)


File = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_anchored)]


class DoomSettings(Settings):
    scenario: File = "basic"
    """One of ViZDoom's, such as defend_the_center, or the path of a .cfg file."""
    wad: File | None = None
    """The scenario's map, in place of the one that its .cfg names."""
    iwad: File | None = None
    """The game's own data, such as doom2.wad. Freedoom if not given."""
    curriculum: tuple[File, ...] = Field((), max_length=7)
    """The scenarios that follow the first, in order."""
    stage_episodes: int = Field(20, ge=1, le=100_000)
    """Episodes of a scenario before the next."""
    promotion_score: float | None = None
    """If given, the mean score of those last episodes must also reach this."""
    screen_resolution: Literal["160x120", "320x240", "640x480"] = "320x240"
    """Before `ppo.encoder_cnn_downsample`."""
    tics_per_step: int | None = Field(None, ge=1, le=35)
    """How long an action is held, at 35 tics a second. A tick's length if not given."""
    all_buttons: bool = False
    """All 54 actions, adding the buttons that the scenario leaves out."""
    turn_step_degrees: float = Field(30, gt=0, le=180)
    """A step's turn, in a scenario that turns only by TURN_LEFT_RIGHT_DELTA."""
    monsters: tuple[str, ...] = Field((), max_length=100)
    """Class names to count as enemies, beside all that ViZDoom knows as monsters."""
    kill_reward: float = Field(1, ge=0, le=1000)
    """For each kill."""
    damage_penalty: float = Field(0.05, ge=0, le=1000)
    """For each point of health lost."""
    ammo_penalty: float = Field(0.1, ge=0, le=1000)
    """For each round fired."""
    aim_reward: float = Field(0, ge=0, le=1000)
    """For bringing the nearest enemy toward the centre of the view."""
    scenario_reward: float = Field(0, ge=0, le=1000)
    """Weight of the scenario's own reward. Its sum is the episode's score either way."""
    patience_s: float = Field(5, ge=0.1, le=60)
    """An engine that takes longer over one step has hung, and the session stops."""
