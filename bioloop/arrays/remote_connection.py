"""The host's side of the protocol: the handshake, and one numbered request at a time."""

import secrets
import threading

from bioloop.errors import Fault, InputError
from bioloop.protocol.frames import BadFrame, Frame, Kind, OtherVersion, pack_frame, unpack_frame
from bioloop.protocol.link import Link
from bioloop.protocol.messages import Problem, Report, unpack_error, unpack_report
from bioloop.protocol.welcome import unpack_welcome
from bioloop.rig.clock import NAP_US, Clock
from bioloop.rig.driver import ArrayInfo

HEARTBEAT_US = 500_000
HELLO_WAIT_US = 200_000
# A device frees itself 2 s after its host has died.
BUSY_WAIT_US = 2_500_000


class Connection:
    """Keeps the device claimed, from a thread, while its user is busy with other things."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self.link = link
        self.ack = 0
        """The last request whose report was taken in."""
        self.asked_us = 0
        self.discarded = 0
        """Frames that were damaged, repeated or too late."""
        self._clock = clock
        self._token = 0
        self._number = 0
        self._spoke_us = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def greet(self, timeout_us: int) -> ArrayInfo:
        nonce, began_us = secrets.randbits(63), self._clock.now_us()
        busy = False
        while (now_us := self._clock.now_us()) < began_us + (BUSY_WAIT_US if busy else timeout_us):
            self._send(Kind.HELLO, nonce)
            while self._clock.now_us() < now_us + HELLO_WAIT_US + self.link.transfer_us():
                frame = self._next_frame(nonce)
                if frame and frame.kind == Kind.WELCOME:
                    return self._accept(frame.token, frame.body)
                if frame and frame.kind == Kind.ERROR:
                    problem, reason = unpack_error(frame.body)
                    if problem != Problem.BUSY:
                        raise Fault(reason)
                    busy = True
        if busy:
            raise InputError(
                f"array {self.link.address} is in use by another host; one controller at a time"
            )
        raise Fault(
            f"no answer in {timeout_us / 1e6:g} s; check that the device or `bioloop serve` is "
            "running there, and that both sides have the same keys or baud rate"
        )

    def ask(self, kind: Kind, body: bytes) -> None:
        """From now on only this request's report is taken in."""
        if self._closing.is_set():
            raise Fault("the connection is closed")
        self._number += 1
        with self._lock:
            self._send(kind, self._number, body)
        self.asked_us = self._spoke_us

    def poll(self) -> Report | None:
        """The last request's report, if it comes within a short nap."""
        with self._lock:
            frame = self._next_frame(self._number)
            if frame is None:
                self._beat()
                return None
        try:
            if frame.token == self._token and frame.kind == Kind.REPORT:
                report = unpack_report(frame.body)
                self.ack = self._number
                return report
            if frame.token == self._token and frame.kind == Kind.ERROR:
                raise Fault(unpack_error(frame.body)[1])
        except BadFrame as error:
            raise Fault(f"it broke the protocol: {error}") from None
        self.discarded += 1
        return None

    def close(self) -> None:
        with self._lock:
            if not self._closing.is_set():
                self._closing.set()
                if self._token:
                    self._send(Kind.BYE, self._number + 1)
                self.link.close()

    def _accept(self, token: int, welcome: bytes) -> ArrayInfo:
        self._token = token
        if not self._clock.virtual:
            threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()
        return unpack_welcome(welcome)

    def _send(self, kind: Kind, number: int, body: bytes = b"") -> None:
        frame = pack_frame(kind, self._token, number, body)
        self._spoke_us = self._clock.now_us()
        self.link.send(frame)

    def _next_frame(self, number: int) -> Frame | None:
        """A frame that answers request `number`, or an error that answers none in particular."""
        data = self.link.receive(NAP_US)
        if data is None:
            return None
        try:
            frame = unpack_frame(data)
            if frame.number == number or (frame.kind == Kind.ERROR and frame.number == 0):
                return frame
        except OtherVersion as error:
            raise Fault(f"its {error}; run the same bioloop release on both sides") from None
        except BadFrame:
            pass
        self.discarded += 1
        return None

    def _beat(self) -> None:
        if self._clock.now_us() - self._spoke_us >= HEARTBEAT_US + self.link.transfer_us():
            self._send(Kind.HEARTBEAT, 0)

    def _keep_beating(self) -> None:
        while not self._closing.wait(HEARTBEAT_US / 2e6):
            with self._lock:
                if not self._closing.is_set():
                    self._beat()
