"""Real and virtual time, in whole microseconds."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

Interrupted = Callable[[], bool]

# The system wakes a sleeper about 0.1 ms late, so the last stretch is spun.
SPIN_US = 300
# The longest that a stop request waits to be seen.
NAP_US = 2_000


def never() -> bool:
    return False


def wake_promptly() -> None:
    """Let this thread go ahead of ordinary programs, if the system allows this user that."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))


class Clock(Protocol):
    virtual: bool

    def now_us(self) -> int: ...

    def wait_until(self, time_us: int, interrupted: Interrupted = never) -> bool:
        """False if the wait was interrupted before the time came."""


class RealClock:
    virtual = False

    def __init__(self, start_us: int = 0) -> None:
        self._origin_ns = time.monotonic_ns() - start_us * 1000

    def now_us(self) -> int:
        return (time.monotonic_ns() - self._origin_ns) // 1000

    def wait_until(self, time_us: int, interrupted: Interrupted = never) -> bool:
        while (left_us := time_us - self.now_us()) > SPIN_US:
            if interrupted():
                return False
            time.sleep(min(left_us - SPIN_US, NAP_US) / 1e6)
        deadline_ns = self._origin_ns + time_us * 1000
        while time.monotonic_ns() < deadline_ns:
            pass
        return True


class VirtualClock:
    """Moves only when waited on, so work takes no time and a run repeats exactly."""

    virtual = True

    def __init__(self, start_us: int = 0) -> None:
        self._now_us = start_us

    def now_us(self) -> int:
        return self._now_us

    def wait_until(self, time_us: int, interrupted: Interrupted = never) -> bool:
        self._now_us = max(self._now_us, time_us)
        return True
