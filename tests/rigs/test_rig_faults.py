"""Faults that other stimulation and recording software has shipped, on both rigs."""

import random
import subprocess
import sys
import time

import numpy as np
import pytest
from link_support import BEAT_ELECTRODE, ECHO_ELECTRODE, ECHO_US
from rig_support import LENIENT, RIGS, SITES, deliver, emulated, offer, probe, read, windows

import bioloop
from bioloop.arrays.rigs import feed
from bioloop.calibration.prober import probing
from bioloop.errors import Fault, InputError
from bioloop.record.dose import DoseLedger
from bioloop.rig.signals import Status


@pytest.fixture(params=RIGS)
def rig(request, tmp_path):
    with emulated(request.param, tmp_path) as running:
        running.is_intan = request.param == "intan"
        yield running


def recorder(rig):
    return rig.emulator.board if rig.is_intan else rig.emulator.gui


def assert_steady(replies):
    """Each window that is not flagged holds every beat once, to within a sample or two."""
    whole = [reply for reply in replies if reply.status is Status.OK]
    assert whole
    for reply in whole:
        beats_us = reply.spikes.times_us[reply.spikes.electrodes == BEAT_ELECTRODE]
        gaps_us = np.diff([reply.start_us, *beats_us, reply.end_us])
        assert gaps_us.min() >= 0 and gaps_us.max() < 10_100 and gaps_us[1:-1].min() > 9_900


def test_each_parameter_changes_only_itself_and_pulses_are_counted(rig):
    usual = {"site": SITES[0], "amplitude_ua": 2.0, "phase_us": 200}
    with rig.open() as array:
        for change in ({}, {"site": SITES[1]}, {"amplitude_ua": 3.0}, {"phase_us": 300}):
            wanted = [probe(**usual | change, time_us=25_000 * n) for n in range(3)]
            reply, given = deliver(rig, array, wanted)
            assert [pulse[1:6] for pulse in reply.pulses] == [pulse[1:6] for pulse in wanted]
            # A StimJim's converter gives up to one step of 0.1 µA less.
            np.testing.assert_allclose([p[1:6] for p in given], [p[1:6] for p in wanted], atol=0.1)
            assert all(pulse.first_ua == -pulse.second_ua for pulse in given)


def leave_stimulating(rig):
    if rig.is_intan:
        channel = rig.emulator.channel_names[50]
        settings = {
            "stimenabled": "true",
            "source": "keypressf1",
            "triggeredgeorlevel": "level",
            "pulseortrain": "pulsetrain",
            "firstphaseamplitudemicroamps": 20,
            "tcpdataoutputenabled": "true",
        }
        text = "".join(f"set {channel}.{key} {value};" for key, value in settings.items())
        rig.emulator.obey(text + "execute uploadstimparameters;execute manualstimtriggeron f1;")
        rig.emulator.obey("set runmode run")
    else:
        rig.emulator.obey("S1,1,3,5000,99000000;50,0,100\nT1\nS2,1,1,7000,99000000;9,9,100\nU2\n")
        rig.emulator.obey("R0,1,0\nM1,1\nA1,900\nT1")


def test_whatever_another_program_left_running_is_silenced(rig):
    rig.do(lambda: leave_stimulating(rig))
    while len(rig.given()) < 3:
        time.sleep(0.01)
    with rig.open() as array:
        left_over = len(rig.given())
        reply, _ = deliver(rig, array, [probe()])
        assert reply.status is Status.OK
        assert {pulse.electrode for pulse in rig.given()[left_over:]} == {SITES[0]}
        assert max(abs(pulse.first_ua) for pulse in rig.given()[left_over:]) <= 2
    if rig.is_intan:
        assert not rig.emulator.board.running and not rig.emulator.board.sequencers
        left = rig.emulator.channels[rig.emulator.channel_names[50]]
        assert left["firstphaseamplitudemicroamps"].value == "0"
    else:
        assert rig.emulator.firmware.steady_ua(1) == 0 and all(rig.emulator.firmware.marking)


def test_a_tick_rate_that_the_rig_cannot_keep_is_refused_before_any_pulse(rig):
    settings = {"tick_hz": 500, "driver": LENIENT, "feedback.enabled": False}
    settings["stimulation.max_frequency_hz"] = 20
    with pytest.raises(InputError, match=r"tick_hz is 500.*allowed: up to (200|143)"):
        bioloop.run("pong", array=str(rig.path), settings=settings, frozen=True)
    assert not rig.given()


def test_a_flood_on_one_electrode_leaves_the_count_on_another_exact_or_flagged(rig):
    with rig.open() as array:
        rig.bench.cells.beats_us = {BEAT_ELECTRODE: 10_000, 40: 200}
        replies = windows(array, 4)
        assert (np.concatenate([r.spikes.electrodes for r in replies]) == 40).sum() > 1000
        rig.bench.cells.beats_us = {BEAT_ELECTRODE: 10_000}
        assert_steady(replies + windows(array, 2))


def test_missing_data_is_a_lost_window_and_never_silence(rig):
    def lose():
        if rig.is_intan:
            for _ in range(4):
                rig.emulator.board.block([], set())
        else:
            rig.emulator.gui.message_number += 3

    with rig.open() as array:
        read(array, array.now_us())
        rig.do(lose)
        assert read(array, array.now_us() + 50_000).status is Status.LOST
        assert_steady(windows(array, 3))


@pytest.mark.parametrize("offset", [-9_000, 10**9])
def test_a_clock_that_jumps_stops_the_session(rig, offset):
    with rig.open() as array:
        recorder(rig).counter_offset = offset
        with pytest.raises(Fault, match="clock"):
            windows(array, 50)
        assert array.stop().status is Status.LOST


def test_an_evoked_delay_is_recovered_from_the_record(rig, tmp_path):
    """The recording's clock has a start and a rate of its own."""
    recorder(rig).counter_offset = 123_456_789
    (folder := tmp_path / "record").mkdir()
    with rig.open() as array:
        array.arm([probe()])
        with probing(array, DoseLedger(None), folder, {}, 25_000, 1) as engaged:
            while engaged.pacer.pulse_count < 5:
                engaged.pacer.exchange([probe(time_us=engaged.pacer.window_us[0])])
            while engaged.pacer.time_us < array.gate.last_pulse_us + 50_000:
                engaged.pacer.exchange()
    record = bioloop.load_session(folder)
    times_us, electrodes = record.spike_arrays()
    pulses_us = record.pulses["time_s"].to_numpy() * 1e6
    assert record.manifest["simulated"] and all(record.pulses["confirmed"].to_pylist())
    np.testing.assert_allclose(times_us[electrodes == ECHO_ELECTRODE] - pulses_us, ECHO_US, atol=70)


def test_a_stream_that_dies_is_named_and_stops_the_pulses(rig, monkeypatch):
    with rig.open() as array:
        array.arm([probe()])
        monkeypatch.setattr(feed, "PATIENCE_S", 1.0)
        if rig.is_intan:
            rig.do(lambda: rig.emulator.obey("set runmode stop"))
        else:
            rig.emulator.gui.selected_channels = []
        with pytest.raises(Fault, match=r"no data for 1 s: .*(RHX has stopped|channel selected)"):
            offer(array, [probe(time_us=400_000)])
    assert not rig.given()


def test_pulses_that_leave_no_mark_are_only_sent_and_then_a_fault(rig):
    with rig.open() as array:
        array.arm([probe()])
        if rig.is_intan:
            rig.do(rig.emulator.board.sequencers.clear)
        else:
            rig.emulator.sync_lines[0] = None
        replies = []
        with pytest.raises(Fault, match="pulses on electrode 9 did not show in the recording"):
            for _ in range(20):
                replies += offer(array, [probe(time_us=25_000 * n) for n in range(8)])
        replies.append(array.stop())
    assert Status.OK not in [reply.status for reply in replies[:-1:2]]
    assert not any(reply.pulses for reply in replies)
    only_sent = sum(len(reply.unconfirmed) for reply in replies)
    assert only_sent >= 10 and len(rig.given()) == (0 if rig.is_intan else only_sent)


def test_a_pulse_that_bioloop_did_not_send_is_a_fault(rig):
    with rig.open() as array:
        array.arm([probe()])
        rig.do(
            lambda: rig.emulator.obey(
                "execute manualstimtriggerpulse f1" if rig.is_intan else "U0\n"
            )
        )
        with pytest.raises(Fault, match=r"did not send|was asked for 0"):
            windows(array, 50)


def test_blocks_of_any_size_give_the_same_counts(tmp_path):
    with emulated("stimjim", tmp_path) as rig, rig.open() as array:
        sizes, replies = random.Random(0), []
        for _ in range(4):
            rig.emulator.gui.buffer_us = sizes.randint(3_000, 70_000)
            replies += windows(array, 1)
    assert_steady(replies)


HOST = """
import sys
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.rig.array import Array
from bioloop.rig.signals import Command, Purpose, biphasic
array = Array(open_driver(DriverRequest(sys.argv[1], options={"timing_ms": 15, "latency_ms": 150})))
array.arm([biphasic(0, 9, 2.0, 200, Purpose.PROBE)])
while True:
    start = array.now_us() + 50_000
    times = range(start, start + 1_100_000, 25_000)
    pulses = [biphasic(time, 9, 2.0, 200, Purpose.PROBE) for time in times]
    array.send(Command(0, start, times.stop, times.stop, pulses))
    array.receive()
"""


def test_the_last_pulse_comes_within_250_ms_of_the_host_being_killed(rig):
    with subprocess.Popen([sys.executable, "-c", HOST, rig.path]) as host:
        while host.poll() is None and len(rig.given()) < 3:
            time.sleep(0.01)
        host.kill()
        killed_us = rig.bench.now_us()
    time.sleep(0.6)
    assert host.returncode == -9
    assert rig.given()[-1].time_us - killed_us <= 250_000
