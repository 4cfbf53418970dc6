"""What a device must do on the wire, checked with frames that no well-behaved host sends."""

import secrets
import time
from collections.abc import Callable, Sequence
from zlib import crc32

import numpy as np

from bioloop.arrays.conformance import SPARE_LEAD_US, Nonconformance, expect, require_no_culture
from bioloop.protocol import messages
from bioloop.protocol.frames import VERSION, BadFrame, Frame, Kind, pack_frame, unpack_frame
from bioloop.protocol.link import Link
from bioloop.protocol.messages import Lease, Problem, Report
from bioloop.protocol.welcome import unpack_welcome
from bioloop.rig.limits import MAX_LEASE_US
from bioloop.rig.signals import Pulse, Purpose, Status, biphasic
from bioloop.rig.slots import Binner, SlotGrid

ANSWER_S = 5.0
ARM_S = 180.0
HELLO_S = 0.05
SPACING_US = 20_000
QUIET_LIMIT_US = 250_000


class RawHost:
    """A host that sends exactly what it is told to."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.token = self.number = self.ack = 0
        self.nonce = secrets.randbits(63)
        self.overheard: list[Frame] = []
        deadline_s, answer = time.monotonic() + ANSWER_S, None
        while answer is None or answer.kind != Kind.WELCOME:
            expect(time.monotonic() < deadline_s, "HELLO must be answered with WELCOME")
            link.send(pack_frame(Kind.HELLO, 0, self.nonce))
            answer = self.listen(self.nonce, HELLO_S + link.transfer_us() / 1e6)
        self.token, self.info = answer.token, unpack_welcome(answer.body)
        device = self.info.capabilities
        electrode, weak_ua = (
            (device.sites or self.info.geometry.usable)[0],
            max(0.5, device.weakest_ua),
        )
        self._shape = device.rounded(biphasic(0, electrode, weak_ua, 200, Purpose.PROBE))

    def listen(self, number: int, wait_s: float) -> Frame | None:
        deadline_s = time.monotonic() + wait_s
        while time.monotonic() < deadline_s + min(ANSWER_S, self.link.transfer_us() / 1e6):
            if (data := self.link.receive(2_000)) is not None:
                frame = unpack_frame(data)
                if frame.number == number:
                    return frame
                self.overheard.append(frame)
        return None

    def answer(self, data: bytes, number: int, wait_s: float = ANSWER_S) -> Frame:
        self.link.send(data)
        frame = self.listen(number, wait_s)
        if frame is None:
            raise Nonconformance(f"no answer within {wait_s:g} s to {data[:16].hex()}")
        return frame

    def expect_error(self, data: bytes, number: int, problem: Problem) -> None:
        frame = self.answer(data, number)
        refused = frame.kind == Kind.ERROR and messages.unpack_error(frame.body)[0] == problem
        expect(refused, f"the answer must be ERROR {problem.name}")

    def frame(self, kind: Kind, body: bytes = b"") -> bytes:
        self.number += 1
        return pack_frame(kind, self.token, self.number, body)

    def ask(self, data: bytes, *, acknowledge: bool = True, wait_s: float = ANSWER_S) -> Report:
        frame = self.answer(data, self.number, wait_s)
        expect(frame.kind == Kind.REPORT and frame.token == self.token, "expected a REPORT")
        if acknowledge:
            self.ack = self.number
        return messages.unpack_report(frame.body)

    def arm(self) -> None:
        if self.info.capabilities.armed_sites:
            self.ask(self.frame(Kind.ARM, messages.pack_arm(self.ack, [self._shape])), wait_s=ARM_S)

    def stop(self) -> Report:
        return self.ask(self.frame(Kind.STOP, messages.pack_stop(self.ack)))

    def command(self, from_us: int, until_us: int, pulses: Sequence[Pulse] = ()) -> bytes:
        window_us = (pulses[0].time_us, pulses[-1].time_us + 1) if pulses else (0, 0)
        lease = Lease(self.ack, *window_us, from_us, until_us, pulses)
        return self.frame(Kind.COMMAND, messages.pack_command(lease))

    def train(self, count: int) -> tuple[int, list[Pulse]]:
        """The time now, and safe pulses that begin well after it."""
        now_us, capabilities = self.stop().end_us, self.info.capabilities
        first_us = now_us + capabilities.min_lead_us + SPARE_LEAD_US
        times_us = range(first_us, first_us + count * SPACING_US, SPACING_US)
        pulses = [self._shape._replace(time_us=time_us) for time_us in times_us]
        return now_us, capabilities.all_rounded(pulses)

    def deliver(self, now_us: int, pulses: Sequence[Pulse], *, acknowledge: bool = True) -> Report:
        command = self.command(now_us, pulses[-1].time_us + SPACING_US, pulses)
        return self.ask(command, acknowledge=acknowledge)

    def leave(self) -> None:
        self.link.send(self.frame(Kind.BYE))


def keeps_one_controller(host: RawHost) -> None:
    again = host.answer(pack_frame(Kind.HELLO, 0, host.nonce), host.nonce)
    expect(again.token == host.token != 0, "a repeated HELLO must get the same nonzero token")
    host.expect_error(pack_frame(Kind.HELLO, 0, host.nonce + 1), host.nonce + 1, Problem.BUSY)


def refuses_other_versions_and_tokens(host: RawHost) -> None:
    newer = bytearray(pack_frame(Kind.HELLO, 0, 1)[:-4])
    newer[2] = VERSION + 1
    host.expect_error(bytes(newer) + crc32(newer).to_bytes(4, "little"), 0, Problem.VERSION)
    stranger = pack_frame(Kind.STOP, host.token ^ 1, 7, messages.pack_stop(0))
    host.expect_error(stranger, 7, Problem.UNKNOWN_TOKEN)
    host.expect_error(host.frame(Kind.COMMAND, b"short"), host.number, Problem.BAD_REQUEST)


def ignores_damaged_frames(host: RawHost) -> None:
    now_us, pulses = host.train(1)
    whole = host.command(now_us, now_us, pulses)
    host.link.send(whole[:-1])
    for index in (0, 17, len(whole) - 12, len(whole) - 1):
        host.link.send(whole[:index] + bytes([whole[index] ^ 0x10]) + whole[index + 1 :])
    report = host.ask(host.command(now_us, pulses[0].time_us + SPACING_US))
    answered = any(frame.number == host.number - 1 for frame in host.overheard)
    expect(not report.pulses and not answered, "a damaged frame must have no effect or answer")


def never_stimulates_twice(host: RawHost) -> None:
    now_us, pulses = host.train(2)
    overtaken = host.command(now_us, now_us, pulses[1:])
    command = host.command(now_us, now_us, pulses[:1])
    host.ask(command)
    host.link.send(command)
    host.link.send(overtaken)
    report = host.ask(host.command(now_us, pulses[1].time_us + SPACING_US))
    expect(len(report.pulses) == 1, "a repeated or overtaken command must deliver nothing")


def drops_a_late_command_whole(host: RawHost) -> None:
    now_us, pulses = host.train(1)
    past = pulses[0]._replace(time_us=now_us - SPACING_US)
    report = host.deliver(now_us, [past, *pulses])
    expect(report.status is Status.LATE and not report.pulses, "expected LATE and no pulses")


def refuses_an_unsafe_command_whole(host: RawHost) -> None:
    """Each is a hair over a limit, in case the device delivers it."""
    too_strong_ua = host.info.limits.amplitude_ua + host.info.capabilities.current_step_ua
    changes: dict[str, Callable[[Pulse], Pulse]] = {
        "too much current": lambda p: p._replace(first_ua=-too_strong_ua, second_ua=too_strong_ua),
        "unbalanced phases": lambda p: p._replace(second_ua=0.0),
        "the positive phase first": lambda p: p._replace(first_ua=0.5, second_ua=-0.5),
        "no such electrode": lambda p: p._replace(electrode=host.info.geometry.count),
        "too high a rate": lambda p: p._replace(time_us=p.time_us - SPACING_US + 1_000),
        "too long a lease": lambda p: p._replace(time_us=p.time_us + 2 * MAX_LEASE_US),
    }
    for fault, change in changes.items():
        now_us, (safe, unsafe) = host.train(2)
        report = host.ask(host.command(now_us, now_us, [safe, change(unsafe)]))
        expect(report.status is Status.REFUSED, f"a command with {fault} must be REFUSED")
    report = host.ask(host.command(now_us, safe.time_us + SPACING_US))
    expect(not report.pulses, "a refused command must deliver none of its pulses")


def repeats_events_until_acknowledged(host: RawHost) -> None:
    now_us, pulses = host.train(2)
    first = host.deliver(now_us, pulses, acknowledge=False)
    second = host.ask(host.command(first.end_us, first.end_us))
    third = host.ask(host.command(first.end_us, first.end_us))
    same = np.array_equal(first.spikes.times_us, second.spikes.times_us)
    expect(len(first.pulses) == 2, "both pulses must be confirmed")
    expect(same and first.pulses == second.pulses, "unacknowledged events must be sent again")
    expect(not (third.pulses or len(third.spikes.times_us)), "acknowledged events must not return")


def counts_agree_with_spikes(host: RawHost) -> None:
    geometry = host.info.geometry
    grid, readout = SlotGrid(1_000, 25_000, 3_000, 22_000), geometry.usable[::-1]
    host.ask(host.frame(Kind.BIN, messages.pack_bin(host.ack, grid, readout)))
    now_us, pulses = host.train(3)
    report = host.deliver(now_us + 60_000, pulses)
    wanted = Binner(grid, readout, geometry.count).count(
        report.spikes, now_us + 60_000, report.end_us
    )
    expect(np.array_equal(report.counts, wanted), "counts must be those of the reported spikes")


def stops_when_the_host_goes_quiet(host: RawHost) -> None:
    now_us, pulses = host.train(30)
    heard_us = host.ask(host.command(now_us, now_us, pulses)).received_us
    if not host.info.virtual_time:
        time.sleep((pulses[-1].time_us - now_us) / 1e6)
    late = [pulse for pulse in host.stop().pulses if pulse.time_us > heard_us + QUIET_LIMIT_US]
    expect(not late, f"{len(late)} pulses came over 250 ms after the host's last command")


def a_new_host_finds_silence(host: RawHost) -> None:
    now_us, pulses = host.train(30)
    host.ask(host.command(now_us, now_us, pulses))
    host.leave()
    successor = RawHost(host.link)
    report = successor.ask(successor.command(0, pulses[-1].time_us + SPACING_US))
    successor.leave()
    expect(successor.token != host.token, "each connection needs a new token")
    expect(not report.pulses, "an earlier host's pulses must be dropped")


CHECKS: dict[str, Callable[[RawHost], None]] = {
    check.__name__: check
    for check in (
        keeps_one_controller,
        refuses_other_versions_and_tokens,
        ignores_damaged_frames,
        never_stimulates_twice,
        drops_a_late_command_whole,
        refuses_an_unsafe_command_whole,
        repeats_events_until_acknowledged,
        counts_agree_with_spikes,
        stops_when_the_host_goes_quiet,
        a_new_host_finds_silence,
    )
}


def run_check(name: str, link: Link, *, dummy_load: bool = False) -> None:
    """Connect, run one check and leave. Raises `Nonconformance` if the check fails."""
    try:
        host = RawHost(link)
        try:
            require_no_culture(host.info.simulated, dummy_load)
            host.arm()
            CHECKS[name](host)
        finally:
            host.leave()
    except BadFrame as error:
        raise Nonconformance(f"the device sent a bad frame: {error}") from None
