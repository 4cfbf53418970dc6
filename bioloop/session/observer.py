"""How a run tells its caller what is going on."""

import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bioloop.loop.tick import Loop


class Observer:
    """Override what you need. `playing` is called inside the loop, so it must not wait."""

    def preparing(self, stage: str, done: float) -> None:
        """`done` runs from 0 to 1."""

    def notice(self, text: str) -> None:
        logging.getLogger("bioloop").warning(text)

    def playing(self, snapshot: dict[str, Any]) -> None:
        """A few times a second: the summary's counts so far, the time left and the game."""

    def replaying(self, loop: "Loop") -> None:
        """In each tick of a replay, once its pulses are planned."""
