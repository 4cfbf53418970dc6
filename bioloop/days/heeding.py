"""Ends a day on a signal that comes while no pulses do, as in a rest or in pretraining."""

import signal
from typing import Any

from bioloop.rig.stop import Stop
from bioloop.running import StopRequest
from bioloop.session.observer import Observer


class Heeding(Observer):
    """Looks for a signal at each report of progress, and hands everything on to `beside`."""

    def __init__(self, beside: Observer, stop: StopRequest) -> None:
        self._beside, self._stop = beside, stop
        stop.when_ignored = self._break_out

    def preparing(self, stage: str, done: float) -> None:
        if self._stop.received:
            self._break_out(self._stop.received)
        self._beside.preparing(stage, done)

    def notice(self, text: str) -> None:
        self._beside.notice(text)

    def playing(self, snapshot: dict[str, Any]) -> None:
        self._beside.playing(snapshot)

    @staticmethod
    def _break_out(received: signal.Signals) -> None:
        raise Stop.by(received)
