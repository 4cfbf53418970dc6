"""What every driver must do, as checks that a driver's author can import. They stimulate.

@pytest.mark.parametrize("name", conformance.CHECKS)
def test_conforms(name):
    conformance.run_check(name, lambda: open_driver(DriverRequest("mine")))
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from bioloop.errors import Fault, InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import Driver
from bioloop.rig.signals import Command, Pulse, Purpose, Reply, Status, biphasic

WINDOW_US = 50_000
# Far more notice than a device needs, so that a busy computer does not fail a good driver.
SPARE_LEAD_US = 150_000
ATTEMPTS = 5


class Nonconformance(AssertionError):
    """The driver broke a rule, which the message states."""


def expect(holds: object, rule: str) -> None:
    if not holds:
        raise Nonconformance(rule)


class Bench:
    """An array under test, with every reply it has given."""

    def __init__(self, array: Array, timing_us: int) -> None:
        self.array = array
        self.device = device = array.info.capabilities
        self.timing_us = max(timing_us, device.time_step_us, device.timing_us)
        self.electrodes = device.sites or array.info.geometry.usable
        self.weak_ua = max(0.5, device.weakest_ua)
        self.replies: list[Reply] = []
        self._sequence = 0

    def send(self, start_us: int, end_us: int, until_us: int, pulses: Sequence[Pulse] = ()) -> None:
        self._sequence += 1
        self.array.send(Command(self._sequence, start_us, end_us, until_us, pulses))

    def receive(self) -> Reply:
        reply = self.array.receive()
        if reply is None:
            raise Nonconformance("receive returned None although it was not interrupted")
        expect(reply.sequence == self._sequence, "a reply must name its command")
        self.replies.append(reply)
        return reply

    def read(self, until_us: int) -> Reply:
        self.send(until_us, until_us, until_us)
        return self.receive()

    def stop(self) -> None:
        self.replies.append(self.array.stop())

    def stimulate(self, pattern: Sequence[Pulse]) -> list[Pulse]:
        """Queue pulses whose times count from a moment ahead. Returns them as they should go."""
        capabilities = self.array.info.capabilities
        self.array.arm(list({pulse.electrode: pulse for pulse in pattern}.values()))
        for _ in range(ATTEMPTS):
            now_us = self.array.now_us()
            start_us = now_us + capabilities.min_lead_us + SPARE_LEAD_US
            pulses = [pulse._replace(time_us=start_us + pulse.time_us) for pulse in pattern]
            self.send(start_us, pulses[-1].time_us + WINDOW_US, now_us, pulses)
            reply = self.receive()
            if reply.status is not Status.LATE:
                expect(reply.status is not Status.REFUSED, f"a safe command: {reply.reason}")
                return capabilities.all_rounded(pulses)
        raise Nonconformance(f"{ATTEMPTS} commands with ample notice were all reported late")

    def delivered(self) -> list[Pulse]:
        return [pulse for reply in self.replies for pulse in reply.pulses]

    def expect_delivery(self, pattern: Sequence[Pulse]) -> None:
        wanted = self.stimulate(pattern)
        self.read(wanted[-1].time_us + 2 * WINDOW_US)
        self.stop()
        got = sorted(self.delivered())
        expect(len(got) == len(wanted), f"{len(wanted)} pulses were sent, {len(got)} confirmed")
        for sent, confirmed in zip(wanted, got, strict=True):
            expect(
                np.allclose(sent[1:], confirmed[1:], rtol=0, atol=1e-3)
                and abs(sent.time_us - confirmed.time_us) <= self.timing_us,
                f"sent {sent}, but the driver confirmed {confirmed}",
            )


def starts_silent(bench: Bench) -> None:
    reply = bench.read(bench.array.now_us() + 2 * WINDOW_US)
    expect(not reply.pulses and not reply.unconfirmed, "a new driver must deliver no pulse")


def windows_tile_and_hold_their_spikes(bench: Bench) -> None:
    origin_us = bench.read(bench.array.now_us()).end_us
    copies = []
    for index in range(1, 7):
        until_us = origin_us + index * WINDOW_US
        before_us = bench.array.now_us()
        reply = bench.read(until_us)
        times_us, electrodes = reply.spikes
        copies.append((reply, times_us.copy(), electrodes.copy()))
        expect(bench.array.now_us() >= before_us, "the clock must never run backwards")
        expect(times_us.dtype == np.int64 and electrodes.dtype == np.int32, "spikes' dtypes")
        expect(len(times_us) == len(electrodes), "each spike needs a time and an electrode")
        expect((np.diff(times_us) >= 0).all(), "spikes must be in time order")
        expect((times_us < until_us).all(), "a reply must hold no spike of a later window")
        expect(np.isin(electrodes, range(bench.array.info.geometry.count)).all(), "spike electrode")
        if reply.status is Status.OK:
            covered = reply.start_us <= until_us - WINDOW_US and reply.end_us >= until_us
            expect(covered, "a reply with status OK must cover its command's window")
    expect(any(reply.status is Status.OK for reply, *_ in copies), "no window was read whole")
    for reply, times_us, electrodes in copies:
        unchanged = np.array_equal(np.stack(reply.spikes), np.stack((times_us, electrodes)))
        expect(unchanged, "a reply's arrays must not be reused for a later reply")
    for earlier, later in pairwise(reply.spikes.times_us for reply, *_ in copies):
        expect(not np.intersect1d(earlier, later).size, "a spike must be reported once")


def answers_for_windows_already_past(bench: Bench) -> None:
    """After an overrun the loop reads the ticks that it missed, one by one."""
    origin_us = bench.read(bench.array.now_us()).end_us
    while not bench.array.info.virtual_time and bench.array.now_us() < origin_us + 3 * WINDOW_US:
        pass
    for until_us in range(origin_us + WINDOW_US, origin_us + 3 * WINDOW_US, WINDOW_US):
        times_us = bench.read(until_us).spikes.times_us
        expect((times_us < until_us).all(), "a reply must hold no spike of a later window")


def confirms_each_pulse_once_as_rounded(bench: Bench) -> None:
    first, last = bench.electrodes[0], bench.electrodes[-1]
    spacing_us = 10_007 + 2 * bench.device.timing_us
    stronger_ua = bench.weak_ua + max(0.5, bench.device.current_step_ua) + 0.004
    kinds = [
        (first, stronger_ua, 203, Purpose.SENSORY),
        (last, bench.weak_ua, 300, Purpose.FEEDBACK),
    ]
    bench.expect_delivery(
        [
            biphasic(index * spacing_us, electrode, amplitude_ua, phase_us, purpose)
            for index, (electrode, amplitude_ua, phase_us, purpose) in enumerate(kinds * 4)
        ]
    )


def keeps_unequal_phases_apart(bench: Bench) -> None:
    """A device that declares a weakest balanced pulse may refuse one whole instead."""
    weak_ua = max(0.5, bench.device.current_step_ua)
    pulse = Pulse(0, bench.electrodes[0], -2 * weak_ua, 200, weak_ua, 400, Purpose.PROBE)
    try:
        bench.expect_delivery([pulse])
    except Nonconformance:
        if not (bench.device.min_current_ua and bench.replies[-1].status is Status.REFUSED):
            raise
        bench.read(bench.array.now_us() + SPARE_LEAD_US + 2 * WINDOW_US)
        expect(not bench.delivered(), "a refused pulse was delivered")


def stop_drops_queued_pulses(bench: Bench) -> None:
    electrode = bench.electrodes[0]
    times_us = (0, 400_000, 420_000)
    shape = electrode, max(1.0, bench.weak_ua), 200, Purpose.FEEDBACK
    wanted = bench.stimulate([biphasic(time_us, *shape) for time_us in times_us])
    bench.read(wanted[0].time_us + WINDOW_US)
    bench.stop()
    stopped_us = bench.array.now_us()
    bench.stop()
    bench.read(max(stopped_us, wanted[-1].time_us) + WINDOW_US)
    bench.stop()
    delivered = bench.delivered()
    expect(delivered, "a pulse delivered before a stop must be confirmed")
    expect(len(set(delivered)) == len(delivered), "a second stop must not confirm a pulse again")
    expect(all(pulse.time_us <= stopped_us for pulse in delivered), "a pulse came after the stop")


def an_interrupted_wait_resumes(bench: Bench) -> None:
    until_us = bench.array.now_us() + SPARE_LEAD_US + WINDOW_US
    bench.send(until_us, until_us, until_us)
    asked_us = bench.array.now_us()
    reply = bench.array.receive(lambda: True)
    if reply is None:
        reply = bench.receive()
        expect(reply.status is Status.LOST or reply.end_us >= until_us, "a resumed wait fell short")
    else:
        was_due = bench.array.info.virtual_time or asked_us > until_us - WINDOW_US
        expect(was_due, "receive must return None as soon as it is interrupted")


def refuses_ticks_shorter_than_an_update(bench: Bench) -> None:
    bench.array.driver.check_session(1_000_000, 1.0)
    if (cost_us := bench.array.info.capabilities.update_cost_us) > 1:
        try:
            bench.array.driver.check_session(cost_us // 2, 1.0)
        except InputError:
            return
        raise Nonconformance("a tick shorter than update_cost_us must raise InputError")


def rests_only_in_virtual_time(bench: Bench) -> None:
    before_us, hour_us = bench.array.now_us(), 3_600_000_000
    try:
        bench.array.rest(hour_us)
    except InputError:
        return
    expect(bench.array.info.virtual_time, "an array in real time must refuse to rest")
    expect(bench.array.now_us() >= before_us + hour_us, "a rest must move the clock on")
    starts_silent(bench)


CHECKS: dict[str, Callable[[Bench], None]] = {
    check.__name__: check
    for check in (
        starts_silent,
        windows_tile_and_hold_their_spikes,
        answers_for_windows_already_past,
        confirms_each_pulse_once_as_rounded,
        keeps_unequal_phases_apart,
        stop_drops_queued_pulses,
        an_interrupted_wait_resumes,
        refuses_ticks_shorter_than_an_update,
        rests_only_in_virtual_time,
    )
}


def require_no_culture(simulated: bool, dummy_load: bool) -> None:
    if not (simulated or dummy_load):
        raise InputError(
            "the conformance checks stimulate, and this array is live; replace the culture "
            "with a dummy load and say so (dummy_load=True, or --dummy-load)"
        )


def run_check(
    name: str, open_driver: Callable[[], Driver], *, timing_us: int = 0, dummy_load: bool = False
) -> None:
    """Open a driver, run one check and close it. Raises `Nonconformance` if the check fails.

    A pulse may go out `timing_us`, one time step, or what the driver declares, from its time.
    Where the host times the pulses, a check in which the driver owned up to lateness is run again.
    """
    for attempts_left in reversed(range(ATTEMPTS)):
        with Array(open_driver()) as array:
            require_no_culture(array.info.simulated, dummy_load)
            bench = Bench(array, timing_us)
            try:
                return CHECKS[name](bench)
            except Fault as fault:
                raise Nonconformance(f"the driver failed: {fault}") from fault
            except Nonconformance:
                late = any(reply.status is Status.LATE for reply in bench.replies)
                if not (late and bench.device.timing_us and attempts_left):
                    raise
    return None
