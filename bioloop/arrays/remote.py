"""The driver for `tcp://HOST:PORT` and `serial:PORT`: any device that speaks the protocol."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from bioloop.arrays.registry import DriverRequest
from bioloop.arrays.remote_clock import DeviceClock
from bioloop.arrays.remote_connection import Connection
from bioloop.errors import Fault, InputError
from bioloop.protocol import messages
from bioloop.protocol.frames import BadFrame, Kind
from bioloop.protocol.link import Link
from bioloop.protocol.messages import Lease, Report
from bioloop.protocol.zeromq import Endpoint, HostLink, keys_for
from bioloop.rig.clock import Clock, Interrupted, RealClock, never
from bioloop.rig.driver import DEFAULT_LEAD_US, Driver
from bioloop.rig.signals import NO_SPIKES, Command, Pulse, Reply, Status
from bioloop.rig.slots import SlotGrid

SYNC_EXCHANGES = 8
STOP_WAIT_US = 1_000_000
ARM_WAIT_US = 180_000_000
# A device may report a spike late, but one older than this is from another clock.
LATEST_SPIKE_US = 10_000_000
# In virtual time a wait costs the culture nothing, and the agent may have much to compute.
VIRTUAL_PATIENCE = 30
# What a serial line is sized for: a lively culture, and artifacts near each pulse.
SPIKES_PER_ELECTRODE_HZ = 10
SPIKES_PER_PULSE = 4
# The rest of each tick is left for bursts, and for catching up after a loss.
LINE_SHARE = 0.5


@dataclass(frozen=True)
class Patience:
    reply_wait_ms: float = 100.0
    """How long after its time a reply may come before the tick is marked lost."""
    timeout_s: float = 5.0
    """How long every reply may be lost before the session stops."""


class RemoteDriver(Driver):
    """Commands are never sent twice. What a lost reply held comes with the next one."""

    def __init__(
        self, link: Link, fast: bool, patience: Patience | None = None, clock: Clock | None = None
    ) -> None:
        patience = patience or Patience()
        self.counts = messages.NO_COUNTS
        """The device's own counts for the last reply's window, after `bin_on_device`."""
        self._address = link.address
        self._host_clock = clock or RealClock()
        self._clock = DeviceClock(self._host_clock, fast)
        self.connection = Connection(link, self._host_clock)
        self._wait_us = round(patience.reply_wait_ms * 1000)
        self._timeout_us = round(patience.timeout_s * 1e6)
        self._command = Command(0, 0, 0, 0)
        self._read_until_us = self._reported_until_us = 0
        self._due_us = 0
        self._failing_since_us: int | None = None
        self._fault: Fault | None = None
        self._stop_failed = False
        self._unsettled: deque[Pulse] = deque()
        try:
            self._connect(fast)
        except BaseException:
            self.connection.close()
            raise

    def now_us(self) -> int:
        return self._clock.now_us()

    def send(self, command: Command) -> None:
        if self._fault:
            raise self._fault
        _, start_us, end_us, until_us, pulses = self._command = command
        if len(pulses) > messages.MAX_PULSES:
            raise InputError(f"a command has {len(pulses)} pulses; allowed: {messages.MAX_PULSES}")
        connection = self.connection
        lease = Lease(connection.ack, start_us, end_us, self._read_until_us, until_us, pulses)
        self._unsettled += pulses
        connection.ask(Kind.COMMAND, messages.pack_command(lease))
        self._read_until_us = max(self._read_until_us, until_us)
        ahead_us = 0 if self.info.virtual_time else max(0, until_us - self._clock.now_us())
        self._due_us = connection.asked_us + ahead_us + self.info.capabilities.latency_us

    def receive(self, interrupted: Interrupted) -> Reply | None:
        if report := self._await(self._due_us + self._wait_us, interrupted):
            return self._reply(report)
        if interrupted():
            return None
        if self._failing_since_us is None:
            self._failing_since_us = self._due_us
        if self._host_clock.now_us() - self._failing_since_us >= self._timeout_us:
            raise self._failed(f"no reply came in time for {self._timeout_us / 1e6:g} s")
        self._clock.reach(self._command.read_until_us)
        return self._lost(f"no reply within {self._wait_us / 1000:g} ms")

    def stop(self) -> Reply:
        """Never raises. If the device does not confirm, its watchdog ends the pulses."""
        try:
            # After one failure a stop is still sent, but no longer waited for.
            wait_us = 0 if self._stop_failed else max(STOP_WAIT_US, self._wait_us)
            report = self._insist(Kind.STOP, messages.pack_stop, wait_us)
        except Fault as fault:
            self._stop_failed = True
            unconfirmed, self._unsettled = list(self._unsettled), deque()
            return self._lost(str(fault))._replace(unconfirmed=unconfirmed)
        self._unsettled.clear()
        self._read_until_us = report.end_us
        return self._reply(report)

    def rest(self, duration_us: int) -> None:
        if not self.info.virtual_time:
            return super().rest(duration_us)
        until_us = self.now_us() + duration_us
        self._insist(Kind.REST, lambda ack: messages.pack_rest(ack, until_us), self._timeout_us)
        self._read_until_us = until_us
        return None

    def arm(self, shapes: Sequence[Pulse]) -> None:
        """It is asked again meanwhile, and answers at once for what it already holds."""
        report = self._insist(Kind.ARM, lambda ack: messages.pack_arm(ack, shapes), ARM_WAIT_US)
        self._read_until_us = report.sent_us
        self._unsettled.clear()

    def bin_on_device(self, grid: SlotGrid, readout: Sequence[int]) -> None:
        """Have each report also carry counts for these electrodes."""
        self._insist(Kind.BIN, lambda ack: messages.pack_bin(ack, grid, readout), self._timeout_us)

    def close(self) -> None:
        self.connection.close()

    def usual_lead_us(self) -> int:
        """Twice the usual: the reply and the command each wait for another process to wake."""
        return super().usual_lead_us() + (0 if self.info.virtual_time else DEFAULT_LEAD_US)

    def link_delay_us(self, tick_us: int, pulses_per_s: float) -> int:
        line_us = 0 if self.info.virtual_time else math.ceil(self._line_us(tick_us, pulses_per_s))
        return line_us + super().link_delay_us(tick_us, pulses_per_s)

    def check_session(self, tick_us: int, pulses_per_s: float) -> None:
        load = self._line_us(tick_us, pulses_per_s) / (LINE_SHARE * tick_us)
        if load > 1:
            baud = self.connection.link.bytes_per_s * 10
            raise InputError(
                f"the line to array {self._address} is too slow at {baud:.0f} baud: "
                f"{1e6 / tick_us:g} ticks and {pulses_per_s:g} pulses a second need "
                f"{math.ceil(baud * load)}; raise driver.baud on both sides, or lower tick_hz"
            )
        super().check_session(tick_us, pulses_per_s)

    def _line_us(self, tick_us: int, pulses_per_s: float) -> float:
        pulses = pulses_per_s * tick_us / 1e6
        background = SPIKES_PER_ELECTRODE_HZ * len(self.info.geometry.usable) * tick_us / 1e6
        size = messages.exchange_bytes(pulses, background + SPIKES_PER_PULSE * pulses)
        return size * 1e6 / self.connection.link.bytes_per_s

    def _connect(self, fast: bool) -> None:
        try:
            self.info = self.connection.greet(self._timeout_us)
        except (Fault, BadFrame) as error:
            raise self._failed(str(error)) from None
        if self.info.virtual_time != fast:
            raise InputError(
                f"array {self._address} runs in {'real' if fast else 'virtual'} time; "
                "give --fast to both this command and `bioloop serve`, or to neither"
            )
        round_trip_us = min(self._synchronise() for _ in range(SYNC_EXCHANGES))
        if not fast:
            own = self.info.capabilities
            linked = replace(
                own,
                min_lead_us=own.min_lead_us + round_trip_us,
                update_cost_us=own.update_cost_us + round_trip_us,
            )
            self.info = replace(self.info, capabilities=linked)

    def _synchronise(self) -> int:
        """An empty command that reads nothing. Returns its round trip."""
        report = self._insist(
            Kind.COMMAND,
            lambda ack: messages.pack_command(Lease(ack, 0, 0, 0, 0)),
            self._timeout_us,
        )
        self._read_until_us = report.end_us
        return self._host_clock.now_us() - self.connection.asked_us

    def _insist(self, kind: Kind, pack: Callable[[int], bytes], timeout_us: int) -> Report:
        """Repeat a request that is harmless twice, under new numbers, until it is answered."""
        deadline_us = self._host_clock.now_us() + timeout_us
        wait_us = min(self._wait_us + self.info.capabilities.latency_us, timeout_us)
        while True:
            self.connection.ask(kind, pack(self.connection.ack))
            if report := self._await(self.connection.asked_us + wait_us):
                return report
            if self._host_clock.now_us() >= deadline_us:
                raise self._failed(f"it did not answer a {kind.name} request")

    def _await(self, deadline_us: int, interrupted: Interrupted = never) -> Report | None:
        connection, host_now_us = self.connection, self._host_clock.now_us
        try:
            while True:
                # Read before the poll, so that a host which stalls still takes what has come.
                polled_us = host_now_us()
                discarded = connection.discarded
                if report := connection.poll():
                    self._clock.observe(connection.asked_us, *report[:2], host_now_us())
                    self._check_spikes(report)
                    self._failing_since_us = None
                    return report
                overdue_us = polled_us - deadline_us - connection.link.transfer_us()
                more_queued = connection.discarded > discarded and overdue_us < self._wait_us
                if (overdue_us > 0 and not more_queued) or interrupted():
                    return None
        except Fault as fault:
            raise self._failed(str(fault)) from None

    def _check_spikes(self, report: Report) -> None:
        times_us, electrodes = report.spikes
        if len(times_us):
            times = times_us.tolist()
            earliest_us = max(0, self._reported_until_us - LATEST_SPIKE_US)
            if times[0] < earliest_us or times[-1] >= report.end_us or times != sorted(times):
                raise Fault("its spike times are out of order, as after a clock reset")
            if max(electrodes.tolist()) >= self.info.geometry.count:
                raise Fault("it reported a spike on an electrode that it does not have")

    def _reply(self, report: Report) -> Reply:
        _, _, start_us, end_us, status, spikes, pulses, unconfirmed, self.counts, reason = report
        self._reported_until_us, unsettled = end_us, self._unsettled
        while unsettled and unsettled[0][0] < end_us:
            unsettled.popleft()
        sequence = self._command.sequence
        return Reply(sequence, status, start_us, end_us, spikes, pulses, unconfirmed, reason)

    def _lost(self, reason: str) -> Reply:
        self.counts = messages.NO_COUNTS
        until_us = self._read_until_us
        return Reply(
            self._command.sequence, Status.LOST, until_us, until_us, NO_SPIKES, (), (), reason
        )

    def _failed(self, reason: str) -> Fault:
        """The first failure is the cause, and ends the connection's use for commands."""
        self._fault = self._fault or Fault(f"array {self._address}: {reason}")
        return self._fault


def _positive(options: Mapping[str, object], key: str, default: float) -> float:
    try:
        value = float(str(options.get(key, default)))
    except ValueError:
        value = math.nan
    if not 0 < value < 1e9:
        raise InputError(f"driver.{key} is {options[key]!r}; allowed: a number above 0, below 1e9")
    return value


def open_link(request: DriverRequest) -> Link:
    options, serial = request.options, request.spec.strip().lower().startswith("serial")
    known = ["baud" if serial else "keys", *(option.name for option in fields(Patience))]
    if unknown := sorted(options.keys() - known):
        raise InputError(
            f"array {request.spec} has no setting driver.{unknown[0]}; it has {', '.join(known)}"
        )
    if serial:
        from bioloop.protocol.serial_line import DEFAULT_BAUD, open_serial

        return open_serial(request.spec, round(_positive(options, "baud", DEFAULT_BAUD)))
    endpoint = Endpoint.parse(request.spec)
    path = Path(str(options["keys"])) if "keys" in options else None
    return HostLink(endpoint, keys_for(endpoint, "host", path))


def open_driver(request: DriverRequest) -> RemoteDriver:
    wait_ms = Patience.reply_wait_ms * (VIRTUAL_PATIENCE if request.fast else 1)
    patience = Patience(
        _positive(request.options, "reply_wait_ms", wait_ms),
        _positive(request.options, "timeout_s", Patience.timeout_s),
    )
    return RemoteDriver(open_link(request), request.fast, patience)
