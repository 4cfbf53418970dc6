"""What carries frames. A link may drop, delay, repeat or damage them; the protocol copes."""

from abc import ABC, abstractmethod


class Link(ABC):
    address: str
    """As a host would give it to `--array`."""
    bytes_per_s = float("inf")
    peer = b""
    """Where `send` goes, on a link with several peers. `receive` sets it to the sender."""

    @abstractmethod
    def send(self, frame: bytes) -> None:
        """Never blocks: a frame that cannot go is dropped."""

    @abstractmethod
    def receive(self, timeout_us: int) -> bytes | None:
        """One frame, unchecked, or None. It may return None before the time is up."""

    @abstractmethod
    def close(self) -> None: ...

    def transfer_us(self) -> int:
        """How long the last frame sent and the frame now arriving have held the line."""
        return 0
