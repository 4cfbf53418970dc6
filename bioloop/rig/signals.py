"""What goes to an array and what comes back. All times are whole µs on the array's clock."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Purpose(IntEnum):
    """Why a pulse was sent. The numbers are stored and transmitted, so they never change."""

    SENSORY = 0
    FEEDBACK = 1
    PROBE = 2


class Status(IntEnum):
    """How a tick went. The numbers are stored and transmitted, so they never change."""

    OK = 0
    FEEDBACK = 1
    """Feedback pulses disturbed the window, so it was not decoded."""
    SKIPPED = 2
    """The loop woke too late to use the tick, and sent no pulses."""
    LATE = 3
    """The command missed its window and was dropped whole, or a pulse went out off its time."""
    LOST = 4
    """No complete reply came in time. The window's spikes are unknown, which is not silence."""
    REFUSED = 5
    """A safety gate refused the command, and none of its pulses were delivered."""
    PAUSED = 6
    """The operator had paused the session, so no pulses were sent. Never transmitted."""


class Pulse(NamedTuple):
    """Two phases of signed current, the second straight after the first."""

    time_us: int
    electrode: int
    first_ua: float
    first_us: int
    second_ua: float
    second_us: int
    purpose: Purpose


pulse_from: Callable[[tuple[int, int, float, int, float, int, Purpose]], Pulse]
pulse_from = partial(tuple.__new__, Pulse)
"""`Pulse(*fields)` in half the time, for what the loop does to every pulse."""


def biphasic(
    time_us: int, electrode: int, amplitude_ua: float, phase_us: int, purpose: Purpose
) -> Pulse:
    """A balanced pulse, negative phase first."""
    return pulse_from(
        (time_us, electrode, -amplitude_ua, phase_us, amplitude_ua, phase_us, purpose)
    )


class Spikes(NamedTuple):
    """Threshold crossings in time order, artifacts and noise included."""

    times_us: NDArray[np.int64]
    electrodes: NDArray[np.int32]


NO_SPIKES = Spikes(np.empty(0, np.int64), np.empty(0, np.int32))


class Command(NamedTuple):
    """A lease: pulses in time order within [start_us, end_us), after which the array is silent."""

    sequence: int
    start_us: int
    end_us: int
    read_until_us: int
    """The reply is due at this time. It may precede `end_us`, so that leases leave no gap."""
    pulses: Sequence[Pulse] = ()


class Reply(NamedTuple):
    """Everything the array saw and did since its last reply."""

    sequence: int
    status: Status
    start_us: int
    end_us: int
    spikes: Spikes
    """Complete for the command's window unless the status is LOST. May hold earlier ones."""
    pulses: Sequence[Pulse] = ()
    """Newly confirmed as delivered, with the values that the device used."""
    unconfirmed: Sequence[Pulse] = ()
    """Sent and perhaps delivered, but the device will never say."""
    reason: str = ""
