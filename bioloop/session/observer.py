"""How a run tells its caller what is going on."""

import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bioloop.loop.tick import Loop

_STAGE_NAMES = {
    "baseline": "Listening",
    "survey": "Surveying sites",
    "curves": "Measuring amplitude curves",
    "play_trial": "Trying sites at play rates",
    "twin_probes": "Probing as play will",
}


class Observer:
    """Override what you need. `playing` is called inside the loop, so it must not wait."""

    def preparing(self, stage: str, done: float) -> None:
        """`done` runs from 0 to 1."""

    def calibrating(self, stage: str, done_s: float, total_s: float) -> None:
        """The `progress` of a calibration or a drift check."""
        self.preparing(_STAGE_NAMES[stage], done_s / total_s)

    def notice(self, text: str) -> None:
        logging.getLogger("bioloop").warning(text)

    def playing(self, snapshot: dict[str, Any]) -> None:
        """A few times a second: the summary's counts so far, the time left and the game."""

    def replaying(self, loop: "Loop") -> None:
        """In each tick of a replay, once its pulses are planned."""
