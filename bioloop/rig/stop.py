"""Why stimulation ended early: a signal, the operator, or a safety rule."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from bioloop.errors import Fault

SIGNAL_REASONS = {
    signal.SIGINT: "interrupted",
    signal.SIGTERM: "terminated",
    signal.SIGHUP: "hung_up",
}


class Stop(Exception):
    """Ends a session in good order. `reason` goes into the record."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    @classmethod
    def by(cls, received: signal.Signals) -> "Stop":
        return cls(SIGNAL_REASONS[received], f"stopped by {received.name}")

    @classmethod
    def by_operator(cls) -> "Stop":
        return cls("stopped", "stopped from the live page")


def signal_for(stop_reason: str) -> signal.Signals | None:
    return next((number for number, name in SIGNAL_REASONS.items() if name == stop_reason), None)


def raise_signal_for(stop_reason: str) -> None:
    """Once the records are closed, so that Ctrl-C also ends the calling script."""
    if number := signal_for(stop_reason):
        signal.raise_signal(number)


@contextmanager
def stopping_before(what: str) -> Iterator[None]:
    """For a Python caller: a stop that leaves no summary is raised as its signal, or a fault."""
    try:
        yield
    except Stop as stop:
        raise_signal_for(stop.reason)
        raise Fault(f"stopped before {what}: {stop}") from None
