"""The device's side of the protocol, in front of any Array."""

import secrets
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from bioloop.device.backlog import Backlog
from bioloop.errors import Fault, InputError
from bioloop.protocol import messages
from bioloop.protocol.frames import BadFrame, Frame, Kind, OtherVersion, pack_frame, unpack_frame
from bioloop.protocol.link import Link
from bioloop.protocol.messages import Lease, Problem, Report
from bioloop.protocol.welcome import pack_welcome
from bioloop.rig.array import DAY_US, Array
from bioloop.rig.clock import Clock, Interrupted, RealClock
from bioloop.rig.signals import Command, Pulse, Reply, Status
from bioloop.rig.slots import Binner

# Queued pulses are dropped after this long without a command, or 1.5 ticks if that is longer.
WATCHDOG_US = 200_000
# Another host may take over from one that has been silent this long.
CLAIM_US = 2_000_000
# The array is read at least this often, so that its buffers never fill and the log is current.
IDLE_READ_US = 20_000
LONGEST_READ_US = 50_000
LONGEST_VIRTUAL_READ_US = 10_000_000
LONGEST_REST_US = 366 * DAY_US
# Shorter waits are not worth interrupting to look at the link.
LISTEN_EVERY_US = 1_000


class _Request(NamedTuple):
    frame: Frame
    received_us: int


@dataclass(slots=True)
class _Host:
    """The one controller."""

    nonce: int
    token: int
    peer: bytes
    heard_us: int
    backlog: Backlog
    number: int = 0
    binner: Binner | None = None
    notice: str = ""


@dataclass(slots=True)
class _Reading:
    """A command whose report is not yet due."""

    request: _Request
    lease: Lease
    status: Status = Status.OK
    reason: str = ""


class Agent:
    def __init__(self, array: Array, link: Link, wall: Clock | None = None) -> None:
        self.tally: Counter[str] = Counter()
        self._array, self._link = array, link
        self._wall = wall or RealClock()
        self._virtual = array.info.virtual_time
        self._latency_us = array.info.capabilities.latency_us
        self._longest_read_us = LONGEST_VIRTUAL_READ_US if self._virtual else LONGEST_READ_US
        self._host: _Host | None = None
        self._waiting: _Request | None = None
        self._reading: _Reading | None = None
        self._watchdog_us: int | None = None
        self._armed: list[Pulse] = []
        self._listen_us = self._clock_us = self._read_us = self._sequence = 0
        self._silence()

    def run(self, interrupted: Interrupted) -> None:
        """Serve one host after another. A fault of the array is passed to the host, and raised."""
        try:
            while not interrupted():
                self.step()
        except (Fault, InputError, OSError) as fault:
            self.abandon_host(f"the agent stopped: {fault}")
            raise
        self._silence()
        self.abandon_host("the agent was shut down")

    def step(self) -> None:
        """Take in one frame or read the array once, which takes at most about 50 ms."""
        if not self._waiting:
            idle_us = IDLE_READ_US if self._watchdog_us is None else LISTEN_EVERY_US
            self._listen(0 if self._reading else idle_us)
        if self._watchdog_due():
            self._cut()
        if self._waiting:
            request, self._waiting, self._reading = self._waiting, None, None
            try:
                self._execute(request)
            except BadFrame as error:
                self.tally["bad_frames"] += 1
                self._refuse(request.frame, Problem.BAD_REQUEST, f"bad request: {error}")
        elif self._reading:
            self._read_towards(self._reading)
        elif not self._virtual:
            self._read_ahead()

    def _read_ahead(self) -> None:
        """Only what the array already has, or the next command would have to wait."""
        ready_us = self._now_us() - self._latency_us
        if ready_us - self._read_us >= IDLE_READ_US:
            reply = self._read(Command(0, ready_us, ready_us, ready_us))
            # No command is there to take the news of a pulse that went out off its time.
            if reply and reply.status is Status.LATE and self._host:
                self._host.backlog.mark_gap(ready_us, reply.reason)

    def _listen(self, timeout_us: int) -> None:
        data = self._link.receive(timeout_us)
        if data is None:
            return
        try:
            frame = unpack_frame(data)
        except BadFrame as error:
            self.tally["bad_frames"] += 1
            if isinstance(error, OtherVersion):
                self._refuse(Frame(0, 0, 0), Problem.VERSION, str(error))
            return
        host = self._host
        if frame.kind >= Kind.WELCOME:
            self.tally["bad_frames"] += 1  # Answering an answer could go on for ever.
        elif frame.kind == Kind.HELLO:
            self._greet(frame)
        elif host is None or frame.token != host.token:
            if frame.kind not in (Kind.HEARTBEAT, Kind.BYE):
                reason = "the agent restarted, or another host took over after a silence"
                self._refuse(frame, Problem.UNKNOWN_TOKEN, reason)
        elif frame.kind == Kind.HEARTBEAT:
            host.heard_us = self._wall.now_us()
        elif frame.number <= host.number:
            self.tally["stale_frames"] += 1
        else:
            host.number, host.peer = frame.number, self._link.peer
            host.heard_us = self._wall.now_us()
            self._waiting = _Request(frame, self._now_us())

    def _greet(self, hello: Frame) -> None:
        host = self._host
        if host is None or hello.number != host.nonce:
            if host and self._wall.now_us() - host.heard_us < CLAIM_US:
                return self._refuse(hello, Problem.BUSY, "another host is in control")
            # Like any request, it is carried out between two reads of the array.
            self._waiting = _Request(hello, 0)
            return None
        welcome = pack_welcome(self._array.info)
        return self._link.send(pack_frame(Kind.WELCOME, host.token, hello.number, welcome))

    def _execute(self, request: _Request) -> None:
        frame, host = request.frame, self._host
        if frame.kind == Kind.HELLO or frame.kind == Kind.BYE or host is None:
            return self._change_host(frame)
        if frame.kind == Kind.COMMAND:
            return self._begin(host, _Reading(request, messages.unpack_command(frame.body)))
        if frame.kind == Kind.STOP:
            host.backlog.acknowledge(messages.unpack_stop(frame.body))
            self._silence()
            return self._report(host, request, self._read_us, self._read_us)
        if frame.kind == Kind.REST:
            ack, until_us = messages.unpack_rest(frame.body)
            self._rest(until_us - self._now_us())
        elif frame.kind == Kind.ARM:
            ack, shapes = messages.unpack_arm(frame.body)
            self._arm(host, shapes)
        elif frame.kind == Kind.BIN:
            count = self._array.info.geometry.count
            ack, grid, readout = messages.unpack_bin(frame.body, count)
            host.binner = Binner(grid, readout, count) if readout else None
        else:
            raise BadFrame(f"unknown kind {frame.kind}")
        host.backlog.acknowledge(ack)
        now_us, end_us = self._now_us(), host.backlog.acknowledged_us
        return self._send(
            host, frame, Report(request.received_us, now_us, end_us, end_us, Status.OK)
        )

    def _change_host(self, frame: Frame) -> None:
        self._host = None
        self._silence()
        if frame.kind == Kind.HELLO:
            self.tally["connections"] += 1
            token = 1 + secrets.randbelow(2**32 - 1)
            backlog = Backlog(self._read_us)
            self._host = _Host(frame.number, token, self._link.peer, self._wall.now_us(), backlog)
            self._greet(frame)

    def _begin(self, host: _Host, reading: _Reading) -> None:
        lease, backlog = reading.lease, host.backlog
        backlog.acknowledge(lease.ack)
        self.tally["commands"] += 1
        if not self._virtual and (lease.pulses or self._watchdog_us is not None):
            tick_us = lease.read_until_us - reading.request.received_us
            self._watchdog_us = host.heard_us + max(WATCHDOG_US, tick_us * 3 // 2)
        if len(lease.pulses) > backlog.room_for_pulses():
            reading.status, reading.reason = Status.REFUSED, "too many pulses unacknowledged"
            reading.lease = lease._replace(pulses=())
        self._reading = reading
        self._read_towards(reading, first=True)

    def _read_towards(self, reading: _Reading, first: bool = False) -> None:
        lease, host = reading.lease, self._host
        assert host, "a reading ends with its host"
        pulses = lease.pulses if first else ()
        if pulses or lease.read_until_us > self._read_us:
            until_us = min(lease.read_until_us, self._read_us + self._longest_read_us)
            until_us, admitted_us = max(until_us, self._read_us), self._array.gate.last_pulse_us
            reply = self._read(Command(0, lease.start_us, lease.end_us, until_us, pulses))
            if reply and reply.status in (Status.LATE, Status.REFUSED):
                reading.status, reading.reason = reply.status, reply.reason
            if self._array.gate.last_pulse_us != admitted_us and pulses:
                host.backlog.expect(pulses)
        if self._read_us >= lease.read_until_us and not self._waiting:
            self._reading = None
            if reading.status is not Status.OK:
                self.tally[reading.status.name.lower()] += 1
            window_us = lease.count_from_us, lease.read_until_us
            self._report(host, reading.request, *window_us, reading.status, reading.reason)

    def _read(self, command: Command) -> Reply | None:
        """Cut short only to stop: a driver finishes each read before it takes another."""
        self._sequence += 1
        self._listen_us = self._wall.now_us() + LISTEN_EVERY_US
        self._array.send(Command(self._sequence, *command[1:]))
        reply = self._array.receive(self._must_stop)
        if reply is None:
            self._cut()
        else:
            self._keep(reply, command.read_until_us)
        return reply

    def _must_stop(self) -> bool:
        if not self._waiting and (wall_us := self._wall.now_us()) >= self._listen_us:
            self._listen_us = wall_us + LISTEN_EVERY_US
            self._listen(0)
        if self._waiting:
            return self._waiting.frame.kind in (Kind.STOP, Kind.BYE, Kind.HELLO)
        return self._watchdog_due()

    def _watchdog_due(self) -> bool:
        return self._watchdog_us is not None and self._wall.now_us() > self._watchdog_us

    def _cut(self) -> None:
        quiet = self._watchdog_due()
        self._silence()
        if quiet and (self._array.gate.last_pulse_us or 0) >= self._read_us and self._host:
            self.tally["watchdog_cuts"] += 1
            self._host.notice = f"the host went quiet, so pulses after {self._read_us} µs were cut"

    def _silence(self) -> None:
        self._watchdog_us = None
        reply = self._array.stop()
        self._keep(reply, reply.end_us)

    def _rest(self, duration_us: int) -> None:
        if not self._virtual or duration_us > LONGEST_REST_US:
            raise BadFrame("a rest needs virtual time, and lasts at most a year")
        self._silence()
        if duration_us > 0:
            self._array.rest(duration_us)
            self._read_us = self._now_us()
            if self._host:
                self._host.backlog.mark_gap(self._read_us, "the culture was resting")

    def _arm(self, host: _Host, shapes: list[Pulse]) -> None:
        if shapes == self._armed:
            return
        self._silence()
        try:
            self._array.arm(shapes)
        except InputError as refusal:
            raise BadFrame(str(refusal)) from None
        self._armed, self._read_us = shapes, self._now_us()
        host.heard_us = self._wall.now_us()
        host.backlog.mark_gap(self._read_us, "the device was storing pulses")

    def _keep(self, reply: Reply, until_us: int) -> None:
        self._read_us = max(self._read_us, until_us)
        self.tally["pulses"] += len(reply.pulses)
        if self._host:
            self._host.backlog.add(reply, until_us)

    def _now_us(self) -> int:
        now_us = self._array.now_us()
        if now_us < self._clock_us:
            raise Fault(f"the array's clock went back from {self._clock_us} to {now_us} µs")
        self._clock_us = now_us
        return now_us

    def _report(
        self,
        host: _Host,
        request: _Request,
        from_us: int,
        until_us: int,
        status: Status = Status.OK,
        reason: str = "",
    ) -> None:
        backlog = host.backlog
        end_us = max(until_us, backlog.acknowledged_us)
        events = backlog.offer(request.frame.number, end_us, request.frame.kind == Kind.STOP)
        counts = messages.NO_COUNTS
        if from_us < min(until_us, backlog.complete_from_us):
            status, reason = Status.LOST, reason or backlog.gap_reason
        elif host.binner:
            counts = host.binner.count(events[0], from_us, until_us)
        if host.notice and not reason:
            reason, host.notice = host.notice, ""
        start_us = min(max(backlog.acknowledged_us, backlog.complete_from_us), end_us)
        times_us = request.received_us, self._now_us(), start_us, end_us
        self._send(host, request.frame, Report(*times_us, status, *events, counts, reason))

    def _send(self, host: _Host, request: Frame, report: Report) -> None:
        body = messages.pack_report(report)
        self._link.peer = host.peer
        self._link.send(pack_frame(Kind.REPORT, host.token, request.number, body))

    def _refuse(self, frame: Frame, problem: Problem, reason: str) -> None:
        body = messages.pack_error(problem, reason)
        self._link.send(pack_frame(Kind.ERROR, frame.token, frame.number, body))

    def abandon_host(self, reason: str) -> None:
        if self._host:
            self._link.peer = self._host.peer
            self._refuse(Frame(0, self._host.token, 0), Problem.DEVICE_FAULT, reason)
