"""Puts the loop ahead of the machine's other programs, such as the page's server and browser."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bioloop.rig.clock import wake_promptly


def _goes_first() -> bool:
    return sys.platform == "linux" and os.sched_getparam(0).sched_priority > 0


@contextmanager
def going_first() -> Iterator[bool]:
    """Yields whether the system allows this thread that. A priority that it has is left alone."""
    if sys.platform != "linux" or _goes_first():
        yield _goes_first()
        return
    # Only root may take that flag off again, and without a priority it does nothing.
    usual = os.sched_getscheduler(0) | os.SCHED_RESET_ON_FORK
    wake_promptly()
    try:
        yield _goes_first()
    finally:
        if _goes_first():
            os.sched_setscheduler(0, usual, os.sched_param(0))
