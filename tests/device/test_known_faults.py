"""Faults that other rigs and libraries have shipped, each shown not to be here."""

import threading
import tracemalloc
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from link_support import (
    BEAT_ELECTRODE,
    ECHO_ELECTRODE,
    ECHO_US,
    Metronome,
    World,
    agent_thread,
    exchange,
    metronome_driver,
    train,
)

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.arrays.remote import Patience
from bioloop.errors import Fault, InputError
from bioloop.protocol import messages
from bioloop.protocol.frames import Kind, pack_frame, unpack_frame
from bioloop.protocol.serial_line import open_pty, open_serial
from bioloop.rig.array import Array
from bioloop.rig.driver import Capabilities
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Command, Purpose, Spikes, Status, biphasic
from bioloop.rig.slots import SlotGrid


@contextmanager
def remote(driver, transport="tcp"):
    with (
        agent_thread(driver, transport) as address,
        Array(open_driver(DriverRequest(address, fast=True))) as array,
    ):
        yield array


def test_every_legal_width_arrives_exactly():
    driver = metronome_driver()
    sent = [
        biphasic(1_000 + 500 * width_us, 10, 1.23, width_us, Purpose.PROBE)
        for width_us in range(20, 1_001, 20)
    ]
    with remote(driver, "pty") as array:
        array.send(Command(0, 1_000, 600_000, 600_000, sent))
        assert array.receive().pulses == sent == driver.tissue.pulses


def test_three_hertz_for_sixteen_seconds_is_48_pulses():
    driver, planner = metronome_driver(), PulsePlanner(SlotGrid(5_000, 25_000, 0, 1), [10], 300)
    with remote(driver) as array:
        for start_us in range(5_000, 16_005_000, 100_000):
            pulses = planner.plan(start_us, start_us + 100_000, [3.0], [1.0])
            array.send(Command(0, start_us, start_us + 100_000, start_us + 95_000, pulses))
            array.receive()
        exchange(array, 1_000_000)
    assert len(driver.tissue.pulses) == 48


def test_a_train_left_running_by_another_program_is_silenced():
    driver = metronome_driver()
    driver.send(Command(0, 0, 10**7, 0, train(1_000, 1_000)))
    with remote(driver) as array:
        assert not exchange(array, 1_000_000).pulses
    assert not driver.tissue.pulses


def test_a_tick_rate_beyond_the_device_is_refused_beforehand():
    with remote(metronome_driver(capabilities=Capabilities(update_cost_us=12_500))) as array:
        array.driver.check_session(12_500, 100)
        with pytest.raises(InputError, match="allowed: up to 80"):
            array.driver.check_session(10_000, 100)


class Flooded(Metronome):
    """Electrode 30 also fires every microsecond."""

    def advance(self, until_us, pulses):
        flood_us = np.arange(self.now_us, until_us)
        times_us, electrodes = super().advance(until_us, pulses)
        at = flood_us.searchsorted(times_us)
        flood = np.full(len(flood_us), 30, np.int32)
        return Spikes(np.insert(flood_us, at, times_us), np.insert(flood, at, electrodes))


@pytest.mark.parametrize("transport", ["tcp", "pty"])
def test_a_flooded_channel_leaves_counts_exact_or_the_window_flagged(transport):
    with remote(metronome_driver(tissue=Flooded()), transport) as array:
        array.driver.bin_on_device(SlotGrid(0, 1, 0, 1), [BEAT_ELECTRODE, 30])
        for window_us, status in ((60_000, Status.OK), (70_000, Status.LOST), (40_000, Status.OK)):
            assert exchange(array, window_us).status is status
            wanted = [window_us // 1_000, window_us] if status is Status.OK else []
            assert array.driver.counts.tolist() == wanted


@settings(max_examples=30)
@given(st.lists(st.integers(0, 70_000), min_size=1, max_size=8))
def test_bins_do_not_depend_on_how_the_array_was_read(stalls_us):
    """While the host stalls, the agent reads ahead in chunks of its own."""
    world = World()
    world.host.bin_on_device(SlotGrid(0, 1, 0, 1), [BEAT_ELECTRODE])
    time_us = world.host.stop().end_us
    for stall_us in stalls_us:
        world.pass_time(stall_us)
        time_us += 10_000
        world.host.send(Command(0, 0, 0, time_us))
        times_us = world.host.receive(lambda: False).spikes.times_us
        assert world.host.counts.tolist() == [10] == [len(times_us)]
        assert time_us - 10_000 <= times_us[0] and times_us[-1] < time_us


def tamper(world, change):
    def mangle(data):
        frame = unpack_frame(data)
        report = change(messages.unpack_report(frame.body))
        return [(100, pack_frame(*frame[:3], messages.pack_report(report)))]

    world.down.mangle = mangle


def with_times(report, times_us):
    return report._replace(spikes=Spikes(times_us, report.spikes.electrodes))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda r: r._replace(received_us=0, sent_us=5), "went back"),
        (lambda r: r._replace(sent_us=r.sent_us % 4_096), "went back"),
        (lambda r: with_times(r, np.full_like(r.spikes.times_us, -1)), "out of order"),
        (lambda r: with_times(r, np.roll(r.spikes.times_us, 3)), "out of order"),
        (lambda r: with_times(r, r.spikes.times_us % 20_000), "out of order"),
    ],
    ids=["reset", "wrap", "minus one", "reset among the spikes", "spikes from an earlier epoch"],
)
def test_a_clock_fault_that_the_device_misses_stops_the_host(change, reason):
    world = World()
    exchange(world.host, 10_500_000)
    tamper(world, change)
    with pytest.raises(Fault, match=reason):
        exchange(world.host, 10_000)
    with pytest.raises(Fault, match=reason):
        exchange(world.host, 10_000)


def test_an_evoked_delay_is_recovered_when_the_host_joins_late():
    tissue = Metronome()
    tissue.rest(2**32 + 12_345)
    with remote(metronome_driver(tissue=tissue)) as array:
        now_us = array.now_us()
        array.send(
            Command(0, now_us + 100, now_us + 99_000, now_us + 99_000, train(now_us + 100, 5))
        )
        reply = array.receive()
    echoes_us = reply.spikes.times_us[reply.spikes.electrodes == ECHO_ELECTRODE]
    assert (echoes_us - [pulse.time_us for pulse in reply.pulses]).tolist() == [ECHO_US] * 5


def test_a_dead_stream_is_a_named_error_and_never_zero_spikes():
    world = World(patience=Patience(100, 1.0))
    world.down.mangle = lambda frame: []
    began_us, statuses = world.wall.now_us(), []
    with pytest.raises(Fault, match="no reply came in time for 1 s"):
        for _ in range(100):
            statuses.append(exchange(world.host, 10_000).status)
    assert set(statuses) == {Status.LOST}
    assert world.wall.now_us() - began_us < 1_200_000


def test_a_changed_message_format_is_a_named_error():
    world = World()
    world.down.mangle = lambda data: [(100, pack_frame(*unpack_frame(data)[:3], b"new layout"))]
    with pytest.raises(Fault, match="broke the protocol"):
        exchange(world.host, 10_000)


def test_a_peer_that_stops_reading_blocks_nobody():
    """A blocking write would hang this test."""
    with closing(open_pty()) as device, closing(open_serial(device.address)) as host:
        for _ in range(100):
            host.send(b"x" * 100_000)
            device.send(b"y" * 100_000)
        host.send(b"stop")
        frames = []
        while b"stop" not in frames:
            host.receive(0)
            frames.append(device.receive(10_000))
        assert b"x" * 100_000 not in frames


def test_a_train_ends_by_itself_when_the_stop_cannot_get_through():
    world = World()
    now_us = world.host.now_us() // 40 * 40
    sent = train(now_us + 5_000, 100)
    world.host.send(Command(0, now_us + 5_000, now_us + 1_100_000, now_us + 10_000, sent))
    first = world.host.receive(lambda: False)
    world.up.mangle = lambda frame: []
    stopped = world.host.stop()
    assert stopped.status is Status.LOST and [*first.pulses, *stopped.unconfirmed] == sent
    assert now_us + 150_000 < world.tissue.pulses[-1].time_us <= now_us + 250_000


def test_a_stalled_host_leaves_a_bounded_backlog_and_a_flagged_gap():
    world = World(tissue=Flooded())
    tracemalloc.start()
    world.pass_time(3_000_000)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3_000_000, "3 million spikes are 36 MB"
    stale = exchange(world.host, 10_000)
    assert stale.status is Status.LOST and "more spikes" in stale.reason
    assert exchange(world.host, 10_000).status is Status.OK


def test_a_host_that_never_acknowledges_is_refused_before_a_pulse_goes_unreported():
    world, answers = World(), []
    world.down.mangle = lambda data: answers.append(unpack_frame(data)) or []
    for _ in range(3):
        start_us = world.crystal.now_us() // 40 * 40 + 5_000
        pulses = sorted(p for site in range(10, 50) for p in train(start_us, 200, 5_000, site, 0.1))
        lease = messages.Lease(0, start_us, start_us + 10**6, start_us, start_us + 10**6, pulses)
        world.host.connection.ask(Kind.COMMAND, messages.pack_command(lease))
        world.pass_time(1_100_000)
    last = messages.unpack_report(answers[-1].body)
    assert last.status is Status.REFUSED and last.pulses == world.tissue.pulses
    assert len(last.pulses) == 16_000


def test_virtual_and_real_time_are_never_mixed():
    driver = metronome_driver()
    with agent_thread(driver) as address:
        with pytest.raises(InputError, match="runs in virtual time"):
            open_driver(DriverRequest(address))
        driver.info = replace(driver.info, virtual_time=False)
        with pytest.raises(InputError, match="runs in real time"):
            open_driver(DriverRequest(address, fast=True))


def test_a_pulse_off_its_time_spoils_a_window_that_the_agent_read_unasked():
    driver, read_ahead = metronome_driver(fast=False), threading.Event()
    receive = driver.receive

    def mistimed_once(interrupted):
        reply = receive(interrupted)
        if reply and reply.start_us <= start_us + 50_000 < reply.end_us:
            read_ahead.set()
            return reply._replace(status=Status.LATE, reason="a pulse was off its time")
        return reply

    patient = {"reply_wait_ms": 5000}
    with (
        agent_thread(driver) as address,
        Array(open_driver(DriverRequest(address, options=patient))) as array,
    ):
        start_us = driver.now_us() + 300_000
        driver.receive = mistimed_once
        array.send(Command(0, start_us, start_us, start_us))
        assert array.receive().status is Status.OK and read_ahead.wait(30)
        array.send(Command(1, *[start_us + 100_000] * 3))
        reply = array.receive()
    assert (reply.status, reply.reason) == (Status.LOST, "a pulse was off its time")
