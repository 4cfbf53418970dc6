"""The constants and errors of Cortical Labs' `cl` API. Importable without that package."""

from collections.abc import Iterator
from contextlib import contextmanager

from bioloop.errors import Fault, InputError

FRAME_US = 40
# A pulse starts this long after the time at which its plan is run.
NOTICE_US = 80


def first_frame_from(time_us: int) -> int:
    return -(-int(time_us) // FRAME_US)


@contextmanager
def vendor_errors(action: str) -> Iterator[None]:
    """The API raises anything from bare `Exception` to `ChannelQueueFull`. Each is a `Fault`."""
    try:
        yield
    except (Fault, InputError):
        raise
    except Exception as error:
        raise Fault(f"the CL1 failed to {action}: {type(error).__name__}: {error}") from error
