"""Puts the loop ahead of the machine's other programs, such as the page's server and browser."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bioloop.rig.clock import wake_promptly


@contextmanager
def going_first() -> Iterator[None]:
    """For this thread, where the system allows it. A priority that the user gave is left alone."""
    if sys.platform != "linux" or os.sched_getparam(0).sched_priority:
        yield
        return
    # Only root may take that flag off again, and without a priority it does nothing.
    usual = os.sched_getscheduler(0) | os.SCHED_RESET_ON_FORK
    wake_promptly()
    try:
        yield
    finally:
        if os.sched_getparam(0).sched_priority:
            os.sched_setscheduler(0, usual, os.sched_param(0))
