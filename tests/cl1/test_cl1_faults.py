"""What only a device does: rejections, restarts, gaps and stray pulses. cl-sdk raises none."""

from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from bioloop.arrays import cl1_driver
from bioloop.arrays.cl1 import REAL_TIME, Cl1Options
from bioloop.arrays.cl1_driver import Cl1Driver
from bioloop.arrays.cl1_recording import VendorRecording, recorded_pulses
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.errors import Fault, InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import standard_grid
from bioloop.rig.signals import Command, Purpose, Status, biphasic

KEPT_FRAMES = 125_000


class ChannelQueueFull(RuntimeError):
    pass


class Device:
    """The calls that the driver makes. Time passes only while the driver sleeps."""

    def __init__(self):
        self.frame, self.running = 1_000_000, True
        self.stims, self.spikes = [], []
        self.queue_depth, self.delay_frames, self.obeys_interrupts = 99, 0, True
        self.frames_per_plan = 0
        self.recording = SimpleNamespace(file={"path": "x.h5"}, has_stopped=lambda: False)

    def sleep(self, seconds):
        self.frame += self.running * round(seconds * 25_000)

    def timestamp(self):
        return self.frame

    def create_stim_plan(self):
        channels = []
        self.frame += self.frames_per_plan

        def run(at_timestamp):
            if len(self.stims) >= self.queue_depth:
                raise ChannelQueueFull("too many operations")
            frame = max(at_timestamp, self.frame) + 2 + self.delay_frames
            self.stims += [SimpleNamespace(timestamp=frame, channel=c) for c in channels]

        return SimpleNamespace(stim=lambda channel, *_, **__: channels.append(channel), run=run)

    def interrupt(self, _):
        if self.obeys_interrupts:
            self.stims = [stim for stim in self.stims if stim.timestamp < self.frame]

    def read(self, count, first, analysis):
        assert self.frame - KEPT_FRAMES <= first and first + count <= self.frame
        spikes, stims = (
            [event for event in events if first <= event.timestamp < first + count]
            for events in (self.spikes, self.stims)
        )
        return SimpleNamespace(spikes=spikes, stims=stims)

    def record(self, **_):
        return self.recording


@pytest.fixture
def device(monkeypatch):
    device = Device()
    monkeypatch.setattr(cl1_driver.time, "sleep", device.sleep)
    return device


@pytest.fixture
def array(device):
    info = ArrayInfo("cl1", standard_grid(), simulated=True, capabilities=REAL_TIME)
    cl = SimpleNamespace(StimDesign=lambda *_: None, ChannelSet=lambda *_: None)
    return Array(Cl1Driver(info, cl, device, VendorRecording(device, None, False, False)))


def send(array, offsets_ms=(), read_ms=50):
    """Pulses on one electrode, each with its own amplitude."""
    start_us = array.now_us() + 5_000
    pulses = [
        biphasic(start_us + ms * 1000, 20, (10 + index) / 10, 200, Purpose.SENSORY)
        for index, ms in enumerate(offsets_ms)
    ]
    array.send(Command(1, start_us, start_us + 500_000, start_us + read_ms * 1000, pulses))
    return pulses


def test_a_delayed_pulse_is_recorded_at_its_real_time_and_its_tick_is_not_used(array, device):
    device.delay_frames = 100
    pulses = send(array, [0, 20])
    reply = array.receive()
    assert reply.status is Status.LATE and "4000 µs off" in reply.reason
    assert reply.pulses == [pulse._replace(time_us=pulse.time_us + 4000) for pulse in pulses]


def test_a_pulse_that_is_never_reported_is_unconfirmed_and_not_taken_for_the_next(array, device):
    first, second, third = send(array, [0, 20, 40], read_ms=30)
    del device.stims[::2]
    reply = array.receive()
    assert (reply.status, reply.pulses, reply.unconfirmed) == (Status.LATE, [second], [first])
    send(array, read_ms=1500)
    reply = array.receive()
    assert (reply.status, reply.pulses, reply.unconfirmed) == (Status.LATE, [], [third])


def test_pulses_that_can_no_longer_be_on_time_are_not_sent(array, device):
    device.frames_per_plan = 200
    send(array, [0, 20])
    reply = array.receive()
    assert reply.status is Status.LATE and not reply.pulses and not device.stims


def test_a_rejected_plan_silences_the_device(array, device):
    device.queue_depth = 2
    with pytest.raises(Fault, match="ChannelQueueFull"):
        send(array, [0, 20, 40])
    assert not device.stims
    assert not array.stop().pulses


def test_a_pulse_from_elsewhere_is_a_fault_that_silences_ours_and_loses_none(array, device):
    first, _ = send(array, [0, 400])
    device.stims.append(SimpleNamespace(timestamp=device.frame + 500, channel=33))
    with pytest.raises(Fault, match="electrode 33 that bioloop did not send"):
        array.receive()
    assert len(device.stims) == 2
    assert array.stop().pulses == [first]


def test_a_pulse_that_survives_a_stop_is_recorded_and_is_a_fault(array, device):
    device.obeys_interrupts = False
    pulses = send(array, [100])
    assert not array.stop().pulses
    send(array, read_ms=200)
    with pytest.raises(Fault, match="after it was told to stop"):
        array.receive()
    assert array.stop().pulses == pulses


def test_a_restart_is_a_fault_and_leaves_queued_pulses_unconfirmed(array, device):
    pulses = send(array, [0, 20])
    device.frame = 0
    with pytest.raises(Fault, match="restarted"):
        array.receive()
    reply = array.stop()
    assert (reply.status, reply.unconfirmed) == (Status.LOST, pulses)


def test_a_clock_that_stands_still_is_a_fault_and_not_a_quiet_culture(array, device, monkeypatch):
    monkeypatch.setattr(cl1_driver, "FROZEN_CLOCK_S", 0.01)
    device.running = False
    send(array)
    with pytest.raises(Fault, match="no data"):
        array.receive()


def test_data_that_the_device_has_dropped_is_lost_unless_nobody_asked_for_it(array, device):
    pulses = send(array, [0])
    device.sleep(6)
    assert array.receive().status is Status.LOST
    device.sleep(60)
    send(array)
    reply = array.receive()
    assert (reply.status, reply.unconfirmed) == (Status.OK, pulses)
    assert reply.end_us - reply.start_us < 5_000_000


def test_a_long_window_is_read_before_the_device_drops_it(array, device):
    frames = device.frame + np.arange(1, 20) * 25_000
    device.spikes = [SimpleNamespace(timestamp=f, channel=c) for f in frames for c in (4, 9)]
    send(array, read_ms=20_000)
    reply = array.receive()
    assert reply.status is Status.OK
    assert reply.spikes.times_us.tolist() == (frames * 40).tolist()
    assert set(reply.spikes.electrodes) == {9}


def test_the_end_of_the_vendors_recording_is_a_fault(array, device):
    device.recording.has_stopped = lambda: True
    send(array)
    with pytest.raises(Fault, match=r"x\.h5 ended"):
        array.receive()


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        ("cl1:mature", {}, "cl1:sim:KIND"),
        ("cl1", {"area": 707}, "area_um2"),
        ("cl1", {"area_um2": "big"}, "a number"),
        ("cl1", {"area_um2": True}, "a number"),
        ("cl1", {"record": False, "raw_samples": True}, "need driver.record"),
    ],
)
def test_bad_input_is_named_before_the_device_is_touched(spec, options, cause):
    with pytest.raises(InputError, match=cause):
        open_driver(DriverRequest(spec, options=options))


@pytest.mark.parametrize("options", [{"area_um2": 707}, {"area_um2": 707, "material": "gold"}])
def test_electrodes_that_are_half_described_are_refused(options):
    with pytest.raises(InputError, match="material"):
        Cl1Options.parse(options).geometry(simulated=False)


def test_a_file_that_is_not_a_recording_is_named(tmp_path):
    h5py.File(tmp_path / "empty.h5", "w").close()
    for name in ("empty.h5", "missing.h5"):
        with pytest.raises(InputError, match=name):
            recorded_pulses(tmp_path / name)
