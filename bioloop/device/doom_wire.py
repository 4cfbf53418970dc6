"""doom-neuron's datagrams, and the loopback ports that carry them."""

import json
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from ipaddress import IPv4Address
from typing import NamedTuple
from urllib.parse import urlsplit

from bioloop.errors import InputError

ENCODING = (8, 9, 10, 17, 18, 25, 27, 28)
# A reply's first count is for the encoding electrodes. These groups are the other seven.
MOTOR_GROUPS = (
    (41, 42, 49),
    (50, 51, 58),
    (13, 14, 21),
    (45, 46, 53),
    (29, 30, 31, 37),
    (59, 60, 61, 62),
    (32, 33, 34),
)
READOUT = tuple(electrode for group in MOTOR_GROUPS for electrode in group)
PHASE_US = 120

# Each begins with the sender's wall clock in µs.
_STAMP = struct.Struct("<Q")
_STIMULATION = struct.Struct("<Q16f")
_COUNTS = struct.Struct("<Q8f")
_EVENT_HEAD = struct.Struct("<QI")
_FEEDBACK = struct.Struct("<QBB64sIfI34x")
_INTERRUPT, _EVENT_BURST, _REWARD_BURST = range(3)
_NO_ELECTRODE = 0xFF
MAX_DATAGRAM_BYTES = 4096
# Both ends share one wall clock, so a datagram further from it than this is stale or mis-stamped.
MAX_AGE_US = 2_000_000
# Per port and poll, so that a flood cannot hold up the array.
MAX_DATAGRAMS = 32


class Stimulation(NamedTuple):
    frequencies_hz: Sequence[float]
    amplitudes_ua: Sequence[float]


class Feedback(NamedTuple):
    """Replaces any burst on its electrodes. An interrupt is a burst of no pulses."""

    electrodes: Sequence[int]
    frequency_hz: int = 0
    amplitude_ua: float = 0.0
    pulses: int = 0


class Event(NamedTuple):
    kind: str


Message = Stimulation | Feedback | Event


def parse_stimulation(datagram: bytes) -> Stimulation:
    _require_size(datagram, _STIMULATION.size, "a stimulation command")
    _, *values = _STIMULATION.unpack(datagram)
    return Stimulation(values[:8], values[8:])


def parse_feedback(datagram: bytes) -> Feedback:
    _require_size(datagram, _FEEDBACK.size, "a feedback command")
    _, kind, count, listed, frequency_hz, amplitude_ua, pulses = _FEEDBACK.unpack(datagram)
    if kind not in (_INTERRUPT, _EVENT_BURST, _REWARD_BURST) or count > len(listed):
        raise InputError(f"a feedback command has type {kind} and {count} electrodes")
    electrodes = sorted(set(listed[:count]) - {_NO_ELECTRODE})
    if kind == _INTERRUPT:
        return Feedback(electrodes)
    return Feedback(electrodes, frequency_hz, amplitude_ua, pulses)


def parse_event(datagram: bytes) -> Event:
    try:
        _, length = _EVENT_HEAD.unpack_from(datagram)
        kind = json.loads(datagram[_EVENT_HEAD.size :])["event_type"]
    except (struct.error, ValueError, KeyError, TypeError, RecursionError):
        raise InputError("an event is not a JSON object with an event_type") from None
    _require_size(datagram, _EVENT_HEAD.size + length, "an event")
    return Event(str(kind))


def _require_size(datagram: bytes, size: int, what: str) -> None:
    if len(datagram) != size:
        raise InputError(f"{what} has {len(datagram)} bytes, not {size}")


def _loopback(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address.strip())
        host = IPv4Address("127.0.0.1" if parts.hostname == "localhost" else parts.hostname)
        if parts.scheme == "udp" and host.is_loopback and 0 < (parts.port or 0) <= 65532:
            return str(host), parts.port or 0
    except ValueError:
        pass
    raise InputError(
        f"cannot listen on {address!r}: doom-neuron's protocol has no authentication, so the "
        "address must be loopback, such as udp://127.0.0.1:12345, with a port up to 65532"
    )


class Ports:
    """Stimulation at the address's port; then counts (the trainer's), events and feedback."""

    def __init__(self, address: str) -> None:
        host, port = _loopback(address)
        self._trainer = host, port + 1
        self._parsers: dict[socket.socket, Callable[[bytes], Message]] = {}
        self._newest: dict[socket.socket, tuple[int, bytes]] = {}
        with ExitStack() as opened:
            for offset, parser in ((0, parse_stimulation), (3, parse_feedback), (2, parse_event)):
                listener = opened.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
                try:
                    listener.bind((host, port + offset))
                except OSError as error:
                    raise InputError(
                        f"cannot listen on UDP port {port + offset}: {error.strerror}"
                    ) from None
                listener.setblocking(False)
                self._parsers[listener] = parser
            self.close = opened.pop_all().close

    def poll(self, wait_s: float = 0.0) -> Iterator[Message | InputError]:
        """What has arrived, with an error in place of each datagram that cannot be used."""
        if not select.select(list(self._parsers), [], [], wait_s)[0]:
            return
        # Commands are read first, so feedback sent ahead of one is always seen with it.
        for listener in self._parsers:
            for _ in range(MAX_DATAGRAMS):
                try:
                    yield self._accept(listener, listener.recv(MAX_DATAGRAM_BYTES))
                except BlockingIOError:
                    break
                except InputError as error:
                    yield error

    def send_counts(self, counts: Sequence[float]) -> None:
        """Takes one for each of READOUT. The stimulated group is never read, so its count is 0."""
        by_electrode = dict(zip(READOUT, counts, strict=True))
        motor_counts = [sum(by_electrode[number] for number in group) for group in MOTOR_GROUPS]
        datagram = _COUNTS.pack(time.time_ns() // 1000, 0.0, *motor_counts)
        next(iter(self._parsers)).sendto(datagram, self._trainer)

    def _accept(self, listener: socket.socket, datagram: bytes) -> Message:
        message = self._parsers[listener](datagram)
        (stamp_us,) = _STAMP.unpack_from(datagram)
        age_us = time.time_ns() // 1000 - stamp_us
        if abs(age_us) > MAX_AGE_US:
            raise InputError(f"a datagram's timestamp is {age_us / 1e6:.3g} s from this clock")
        newest_us, newest = self._newest.get(listener, (0, b""))
        if stamp_us < newest_us or datagram == newest:
            raise InputError("a datagram is repeated or out of order")
        self._newest[listener] = stamp_us, datagram
        return message
