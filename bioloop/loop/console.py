"""Where an operator's orders come from, and how every engagement finds that place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from bioloop.loop.pacer import Pacer
    from bioloop.loop.tick import Loop

ORDER_KINDS = ("note", "pause", "resume", "strength", "paddle", "physics", "stop")


class Order(NamedTuple):
    """Once obeyed, it is an event in the record, with the same kind and detail."""

    kind: str
    detail: str = ""


class Console:
    """Override what you need. What is asked between `begin` and `end` must not wait."""

    def begin(self, pacer: "Pacer") -> None:
        """Once the ticks have started, and before the first."""

    def stop_wanted(self) -> bool:
        """Asked before each command, and every 2 ms while a reply is awaited."""
        return False

    def orders(self, tick: int) -> Sequence[Order]:
        """Those to obey before this tick. Each is given once."""
        return ()

    def watch(self, loop: "Loop") -> None:
        """In the idle time of each tick of play."""

    def end(self, stop_reason: str, stop_detail: str) -> None:
        """Once the record is closed."""

    @contextmanager
    def resting(self, keep_note: Callable[[str], None]) -> Iterator[None]:
        """Around a rest. No record is open, so notes go to `keep_note`."""
        yield


ATTENDING: ContextVar[Console | None] = ContextVar("attending", default=None)


@contextmanager
def attending(console: Console) -> Iterator[None]:
    """No pulse that this thread sends inside the block is out of reach of the console's stop."""
    token = ATTENDING.set(console)
    try:
        yield
    finally:
        ATTENDING.reset(token)
