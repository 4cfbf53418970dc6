"""The `[fixed]` settings: an encoder or a decoder that follows a rule, and never learns."""

from typing import Literal, Self

from pydantic import Field, model_validator

from bioloop.errors import InputError
from bioloop.settings import Settings


class FixedSettings(Settings):
    """The defaults of the place and the rate are for Pong."""

    encoder: Literal["off", "place", "rate", "place_rate", "silent", "own"] = "off"
    """Say a value by which site is pulsed, by how fast all are, one value each way, or nothing."""
    place_weights: tuple[float, ...] = Field((0, 1, 0, 0, -1), min_length=1)
    """The place is this weighted sum of the game's first scalars: ball y less paddle y."""
    place_range: tuple[float, float] = (-1, 1)
    """Shared equally among the encoding electrodes, in their order."""
    topographic: bool = False
    """Order those electrodes by their y, then x, so that near places use near sites."""
    rate_weights: tuple[float, ...] = Field((1,), min_length=1)
    """The same for the rate: ball x."""
    rate_range: tuple[float, float] = (-1, 1)
    """The values that give the lowest and the highest frequency."""
    decoder: Literal["off", "regions", "own"] = "off"
    """`regions` takes the action of the busier of two groups of electrodes."""
    regions: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """Two lists of readout electrodes. The half with the lower y and the rest, if not given."""
    counterbalanced: bool = False
    """Instead, four blocks paired diagonally, so that spread from one side cannot steer."""
    region_actions: tuple[int, int] = (0, 1)
    """Each region's action."""
    tie_action: int | None = None
    """When both are as busy. The last action is held if not given."""
    gain_window_s: float = Field(10, ge=0, le=3600)
    """Divide each region's count by its mean over this long. With 0, counts are compared raw."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name in ("place_range", "rate_range"):
            if len(set(getattr(self, name))) < 2:
                raise InputError(f"fixed.{name} needs two different ends")
        if self.regions and (not all(self.regions) or set(self.regions[0]) & set(self.regions[1])):
            raise InputError("fixed.regions needs two lists, not empty, that share no electrode")
        return self
