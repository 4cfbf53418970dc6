"""How a process that stimulates is found and asked to stop."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Self

from bioloop.errors import InputError
from bioloop.storage import Claim, home

HEEDED_WITHIN_S = 1


class StopRequest:
    """While entered, a signal only raises a flag, so that it cannot cut the shutdown short.

    Nested ones share their signal: a stop between two steps of a day holds for the next step too.
    """

    _entered: ClassVar[list["StopRequest"]] = []

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.when_ignored: Callable[[signal.Signals], None] | None = None
        """Called by a repeated signal once the first has gone unheeded, to end code that hangs."""
        self._received_at_s = 0.0
        self._undo = ExitStack()

    def requested(self) -> bool:
        return self.received is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Under nohup, a closed terminal is not a request to stop.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    self._undo.callback(signal.signal, number, signal.signal(number, self._note))
            # After the handlers, so that no signal falls between an outer request and this one.
            for outer in self._entered:
                if outer.received:
                    self.received, self._received_at_s = outer.received, outer._received_at_s
            self._entered.append(self)
            self._undo.callback(self._entered.remove, self)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _note(self, number: int, _frame: object) -> None:
        if self.received is None:
            for each in (*self._entered, self):
                each.received, each._received_at_s = signal.Signals(number), time.monotonic()
        elif self.when_ignored and time.monotonic() - self._received_at_s > HEEDED_WITHIN_S:
            self.when_ignored(self.received)


class Stoppable:
    """While entered, `bioloop stop` can find this process."""

    def __enter__(self) -> None:
        self._path = home() / "running" / f"{os.getpid()}-{id(self)}"
        self._claim = Claim(self._path, "this process")

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        self._claim.release()


def stop_all(patience_s: float = 10) -> dict[int, bool]:
    """Signal all that may stimulate under BIOLOOP_HOME. By process id: whether it has ended."""
    running = {path: int(path.name.partition("-")[0]) for path in _running()}
    left = set(running)
    # The second signal ends a game that hangs.
    for wait_s in (patience_s / 2, patience_s / 2):
        for process_id in {running[path] for path in left}:
            # Another user's process is reported as still running, and must not hold up the rest.
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process_id, signal.SIGTERM)
                # One paused with Ctrl-Z must wake to close its record.
                os.kill(process_id, signal.SIGCONT)
        deadline_s = time.monotonic() + wait_s
        while (left := left.intersection(_running())) and time.monotonic() < deadline_s:
            time.sleep(0.05)
    stuck = {running[path] for path in left}
    return {process_id: process_id not in stuck for process_id in running.values()}


def _running() -> list[Path]:
    """The claim, not the file, shows life: a dead process's id may belong to another by now."""
    held = []
    for path in (home() / "running").glob("[0-9]*-*"):
        try:
            Claim(path, "it").release()
            path.unlink(missing_ok=True)
        except InputError:
            held.append(path)
    return held
