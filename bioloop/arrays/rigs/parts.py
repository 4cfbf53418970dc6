"""The two halves of a rig. Neither may block, except to open, arm and close."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from bioloop.errors import InputError
from bioloop.rig.driver import Capabilities
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Pulse

# Each stimulator is set up so that it cannot repeat a pulse sooner, whatever it is sent.
SHORTEST_INTERVAL_US = round(1e6 / Limits.pulse_rate_hz)
# A device that has said nothing for this long has failed.
PATIENCE_S = 3.0

Events = list[tuple[int, int]]
"""Each a time in µs and an electrode."""


class Batch(NamedTuple):
    """What has just arrived. Times are on the source's clock, from the start of its run."""

    until_us: int
    """The end of the newest sample."""
    complete_us: int
    """Every spike and mark before this time has now been given."""
    spikes: Events
    marks: Events
    """The starts of pulses, as the recording shows them."""
    loss: str = ""
    """Why something since the last batch is missing."""
    notice: str = ""


NOTHING_YET = Batch(0, 0, [], [])
"""More is waiting, but no block has ended."""


class Source(Protocol):
    usual_latency_us: int
    if_silent: str
    """What to say when no data comes."""

    def descriptors(self) -> list[int]: ...

    def take(self) -> Batch | None:
        """A little of what has arrived. The descriptors can be waited on only after None."""

    def close(self) -> None: ...


class Stimulator(Protocol):
    capabilities: Capabilities
    limits: Limits
    markers: list[tuple[int, str]]
    """For each kind of marker, the electrode that its mark names, and why it might not come."""

    def descriptors(self) -> list[int]: ...

    def listen(self) -> None:
        """Take in what the device has said."""

    def prepare(self, pulses: Sequence[Pulse]) -> str:
        """Get ready for pulses that will be due soon, or say why they cannot be given."""

    def fire(self, pulses: Sequence[Pulse]) -> bool:
        """Give them now, all at once. False if the device is not ready, and none were sent."""

    def mark(self, kind: int) -> bool:
        """As `fire`, by the same path, but with no current."""

    def arm(self, shapes: Sequence[Pulse]) -> None:
        """The source's clock then starts again."""

    def silence(self) -> None:
        """End all stimulation for good, whatever started it."""

    def close(self) -> None: ...


def require_emulator(device: str, expected: str, answer: str) -> None:
    """A rig file's word alone never makes an array simulated: it may have been copied."""
    if expected not in answer:
        raise InputError(
            f"the rig file was written for an emulator, but {device} is not that emulator; for "
            "a real rig remove the `emulator` line, or else run `bioloop emulate` again"
        )
