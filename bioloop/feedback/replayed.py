"""Feedback out of context: it answers what happened in another session, not in this game."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.feedback.outcome import Feedback
from bioloop.games.match import Outcome


class Script(NamedTuple):
    """What feedback answered in a session, each with its µs of play, in order."""

    length_us: int
    outcomes: Sequence[tuple[int, Outcome]]


class ReplayedFeedback(Feedback):
    """Goes round the script from its middle, so that no seed can put it back in context."""

    def __init__(self, script: Script, period_us: int, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._script, self._period_us = script, period_us
        self._played_us = script.length_us // 2
        self._next = sum(at_us < self._played_us for at_us, _ in script.outcomes)

    def react(
        self, outcome: Outcome, following: NDArray[np.float32], note: Callable[[str, str], None]
    ) -> None:
        self._played_us += self._period_us
        laps, index = divmod(self._next, len(self._script.outcomes))
        at_us, replayed = self._script.outcomes[index]
        if laps * self._script.length_us + at_us < self._played_us:
            self._next += 1
            if replayed.events:
                note("replayed", " ".join(replayed.events))
            super().react(replayed, following, note)

    def advance(self, duration_us: int) -> None:
        if self.pauses:
            self._played_us += duration_us
        super().advance(duration_us)
