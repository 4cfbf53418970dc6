"""A child process beside the loop, and a link to it on which the loop never waits."""

import os
import select
import socket
import subprocess
import sys
from typing import Any

import msgpack

# Unsent bytes allowed before the other side counts as stalled.
MAX_BACKLOG_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 18


def give_way(wholly: bool = False) -> None:
    """For a child that is in no hurry: on waking, it never takes the loop's core from it.

    With `wholly`, it also gives a core back the moment the loop wakes, which niceness does not.
    """
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE if wholly else os.SCHED_BATCH, os.sched_param(0))


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def do_without_pandas() -> None:
    """For a child that uses Arrow, which would load pandas only to see that a list is no Series."""
    sys.meta_path.insert(0, _NoPandas())


class ChannelClosed(Exception):
    """The other side has exited or stalled."""


class Channel:
    """msgpack messages over a socket pair."""

    def __init__(self, link: socket.socket) -> None:
        self._socket = link
        link.setblocking(False)
        self._unsent = bytearray()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, strict_map_key=False)
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(link, select.POLLIN)
        self._writable.register(link, select.POLLOUT)

    @classmethod
    def to_parent(cls) -> "Channel":
        """The child's end of a `Worker`."""
        return cls(socket.socket(fileno=int(sys.argv[1])))

    @property
    def backed_up(self) -> bool:
        return bool(self._unsent)

    def post(self, message: object, wait: bool = False) -> None:
        # A file's name that is not UTF-8 may stand in any message.
        self._unsent += msgpack.packb(message, unicode_errors="replace")
        self.push(wait)

    def push(self, wait: bool = False) -> None:
        """Hand over what the socket takes now, or with `wait`, everything."""
        while self._unsent:
            try:
                del self._unsent[: self._socket.send(self._unsent)]
            except BlockingIOError:
                if len(self._unsent) > MAX_BACKLOG_BYTES and not wait:
                    raise ChannelClosed("it stopped reading") from None
                if not wait:
                    return
                if not self._writable.poll(60_000):
                    raise ChannelClosed("it stopped reading") from None
            except OSError:
                raise ChannelClosed("it exited") from None

    def take(self, timeout_s: float | None = 0) -> Any:
        """The next message, or None if none is whole yet. With no timeout, wait for one."""
        while (message := next(self._unpacker, None)) is None:
            if not self._readable.poll(None if timeout_s is None else timeout_s * 1000):
                return None
            try:
                received = self._socket.recv(_CHUNK_BYTES)
            except ConnectionError:
                received = b""
            if not received:
                raise ChannelClosed("it exited")
            self._unpacker.feed(received)
        return message

    def close(self) -> None:
        self._socket.close()


class Worker(Channel):
    """Runs `python -m module`. The child must exit when its channel closes, so none outlives us.

    Not multiprocessing: that pickles, and runs a user's script again in the child.
    """

    def __init__(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C goes to the loop alone, which stops stimulation before it ends the rest.
                process_group=0,
            )
        super().__init__(ours)

    def end(self, patience_s: float = 0) -> None:
        """Close the channel, give the child this long to exit, then kill it."""
        self.close()
        try:
            self.process.wait(patience_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
