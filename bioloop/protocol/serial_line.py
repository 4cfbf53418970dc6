"""Frames over a serial line: each is COBS-encoded, with a zero byte before and after."""

import errno
import os
import select
import termios
import time
import tty
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import serial
from cobs import cobs

from bioloop.errors import InputError
from bioloop.protocol.frames import MAX_FRAME_BYTES
from bioloop.protocol.link import Link

DEFAULT_BAUD = 2_000_000
BITS_PER_BYTE = 10
MAX_ENCODED_BYTES = MAX_FRAME_BYTES + MAX_FRAME_BYTES // 254 + 1
READ_BYTES = 65_536
# Twice the largest frame at the default speed. Endless noise is waited for no longer than this.
LONGEST_TRANSFER_US = 12_000_000


def delimit(frame: bytes) -> bytes:
    """The leading zero ends whatever noise or cut frame came before."""
    return b"\0" + bytes(cobs.encode(frame)) + b"\0"


class Splitter:
    """Finds frames in a byte stream, holding at most one frame's worth of it."""

    def __init__(self) -> None:
        self.partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The frames that `data` completes. One that cannot be decoded comes out empty."""
        *ends, rest = data.split(b"\0")
        frames = []
        for end in ends:
            self._keep(end)
            if self.partial:
                frames.append(self._decode())
                self.partial.clear()
        self._keep(rest)
        return frames

    def _keep(self, data: bytes) -> None:
        self.partial += data[: MAX_ENCODED_BYTES + 1 - len(self.partial)]

    def _decode(self) -> bytes:
        if len(self.partial) <= MAX_ENCODED_BYTES:
            with suppress(cobs.DecodeError):
                return bytes(cobs.decode(self.partial))
        return b""


class Port(Protocol):
    def fileno(self) -> int: ...

    def close(self) -> None: ...


class SerialLink(Link):
    """Reopens a port that has gone, and never waits for a peer that has stopped reading.

    pyserial opens, locks and configures the port. Bytes go through its descriptor, because its
    own `write` either waits or spins when the line is full.
    """

    def __init__(self, open_port: Callable[[], Port], address: str, baud: int) -> None:
        self.address = address
        self.bytes_per_s = baud / BITS_PER_BYTE
        self._open_port = open_port
        self._port: Port | None = open_port()
        self._splitter = Splitter()
        self._frames: deque[bytes] = deque()
        self._unsent = memoryview(b"")
        self._last_sent_bytes = 0

    def send(self, frame: bytes) -> None:
        """A new frame cuts short one that is still waiting for the line."""
        self._unsent = memoryview(delimit(frame))
        self._last_sent_bytes = len(self._unsent)
        self._exchange(0, read=False)

    def receive(self, timeout_us: int) -> bytes | None:
        if not self._frames:
            self._exchange(timeout_us / 1e6, read=True)
        return self._frames.popleft() if self._frames else None

    def transfer_us(self) -> int:
        size = self._last_sent_bytes + len(self._splitter.partial)
        return min(round(size * 1e6 / self.bytes_per_s), LONGEST_TRANSFER_US)

    def close(self) -> None:
        port, self._port = self._port, None
        if port is not None:
            with suppress(OSError):
                port.close()

    def _exchange(self, timeout_s: float, *, read: bool) -> None:
        try:
            if self._port is None:
                self._port = self._open_port()
            line = [self._port.fileno()]
            readable, writable, _ = select.select(
                line if read else [], line if self._unsent else [], [], timeout_s
            )
            if writable:
                self._unsent = self._unsent[os.write(line[0], self._unsent) :]
            if readable:
                data = os.read(line[0], READ_BYTES)
                if not data:
                    raise ConnectionError("the port has gone")
                self._frames += self._splitter.feed(data)
        except BlockingIOError:
            pass
        except (OSError, termios.error):
            self.close()
            self._unsent = memoryview(b"")
            time.sleep(timeout_s)


def open_serial(address: str, baud: int = DEFAULT_BAUD) -> SerialLink:
    path = address.partition(":")[2].strip()
    if not path:
        raise InputError(f"address {address!r} names no port; use serial:/dev/ttyACM0 or the like")
    if not 300 <= baud <= 100_000_000:
        raise InputError(f"baud is {baud}; allowed: 300 to 100000000")
    try:
        return SerialLink(lambda: serial.Serial(path, baud, exclusive=True), f"serial:{path}", baud)
    except (OSError, ValueError, termios.error) as error:
        if getattr(error, "errno", None) == errno.EWOULDBLOCK:
            raise InputError(f"port {path} is in use; one controller at a time") from None
        raise InputError(f"cannot open port {path}: {error}") from None


class _PseudoTerminal:
    """Holds both ends open, so that hosts can come and go."""

    def __init__(self) -> None:
        self._near, self._far = os.openpty()
        self.path = os.ttyname(self._far)
        tty.setraw(self._far)
        os.set_blocking(self._near, False)

    def fileno(self) -> int:
        return self._near

    def close(self) -> None:
        os.close(self._near)
        os.close(self._far)


def open_pty(baud: int = DEFAULT_BAUD) -> SerialLink:
    """A serial line with no cable, for rehearsal. Its `address` is the host's end."""
    unused = [_PseudoTerminal()]
    address = f"serial:{unused[0].path}"

    def open_once() -> Port:
        if not unused:
            raise ConnectionError("a closed pseudo-terminal cannot be reopened")
        return unused.pop()

    return SerialLink(open_once, address, baud)
