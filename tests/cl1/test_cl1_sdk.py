"""The driver and our culture against the vendor's real simulator, cl-sdk."""

import gc
import json
import signal
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from cl1_support import AGENT_PYTHON, agent_variables, with_cl_sdk

from bioloop.arrays import conformance
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.signals import Command, Purpose, Status, biphasic

UNRECORDED = {"record": False}


def stimulate(array, ticks, period_us=10_000, lead_us=5_000):
    """Pulses at the highest rate a channel takes, and at odd times, with numpy's numbers."""
    replies, origin_us = [], array.now_us()
    random = np.random.default_rng(0)
    for tick in range(ticks):
        start_us = origin_us + tick * period_us + lead_us
        pulses = [biphasic(start_us + at, 20, 0.5, 100, Purpose.FEEDBACK) for at in (0, 5_000)]
        if tick % 3 == 0:
            at_us, electrode = 40 * random.integers(240), random.integers(24, 50)
            amplitude_ua = random.uniform(1, 2.5)
            pulses.append(biphasic(start_us + at_us, electrode, amplitude_ua, 200, Purpose.PROBE))
        end_us = start_us + period_us
        array.send(Command(tick, start_us, end_us, end_us - lead_us, sorted(pulses)))
        replies.append(array.receive())
    return [*replies, array.stop()]


def vendors_pulses(path):
    """Times and channels, by the vendor's own reader."""
    import cl

    with cl.RecordingView(str(path)) as view:
        first = int(view.attributes["start_timestamp"])
        return sorted((40 * (first + int(s["timestamp"])), int(s["channel"])) for s in view.stims)


@pytest.mark.parametrize("fast", [True, False], ids=["accelerated", "real_time"])
@with_cl_sdk
def test_conforms_and_the_vendors_recording_agrees_pulse_for_pulse(fast):
    driver = open_driver(DriverRequest("cl1:sim:mature:3", fast))
    with Array(driver) as array:
        # Accelerated, this outruns the 5 s that the recorder can fall behind.
        replies = stimulate(array, 1200) if fast else stimulate(array, 10, 100_000, 60_000)
        for check in conformance.CHECKS.values():
            bench = conformance.Bench(Array(driver), timing_us=0)
            check(bench)
            bench.stop()
            replies += bench.replies
    ours = [pulse for reply in replies for pulse in reply.pulses]
    assert len(ours) > (2700 if fast else 12)
    assert vendors_pulses(driver.recording.path) == sorted(pulse[:2] for pulse in ours)


@with_cl_sdk
def test_the_culture_behind_cl_sdk_is_the_one_in_process_to_the_frame():
    records = []
    for spec, options in (("cl1:sim:mature:3", UNRECORDED), ("sim:mature:3", {})):
        with Array(open_driver(DriverRequest(spec, True, options))) as array:
            assert array.info.simulated
            replies = stimulate(array, 500)
            assert {reply.status for reply in replies} == {Status.OK}
            spikes = [
                (time_us // 40, electrode)
                for reply in replies
                for time_us, electrode in zip(*reply.spikes, strict=True)
            ]
            records.append((sorted(spikes), sorted(p for r in replies for p in r.pulses)))
    assert len(records[0][0]) > 1000
    assert records[0] == records[1]


@with_cl_sdk
def test_plain_cl1_on_the_simulator_says_so_and_ignores_stray_variables(monkeypatch, capfd):
    monkeypatch.setenv("CL_SDK_ACCELERATED_TIME", "1")
    with Array(open_driver(DriverRequest("cl1", options=UNRECORDED))) as array:
        assert array.info.simulated and "simulator" in array.info.name
        assert gc.isenabled()
        before_us = array.now_us()
        array.stop()
        assert array.now_us() > before_us
    printed = capfd.readouterr()
    assert "SIMULATED" in printed.err
    assert not printed.out


@with_cl_sdk
def test_a_real_device_is_never_taken_for_a_simulation_or_stimulated_blind(monkeypatch):
    import cl

    monkeypatch.setattr(cl, "is_simulator", lambda: False)
    live = DriverRequest("cl1", options=UNRECORDED)
    for request in (replace(live, spec="cl1:sim:mature"), replace(live, fast=True)):
        with pytest.raises(InputError, match="this is a real CL1"):
            open_driver(request)
    with Array(open_driver(live)) as array:
        assert not array.info.simulated
        with pytest.raises(InputError, match="in use"):
            open_driver(live)
        reply, _ = stimulate(array, 1, lead_us=800_000)
        assert reply.status is Status.REFUSED and "area" in reply.reason
    # 0.2 nC suits 30 µm discs of platinum, but not 10 µm ones.
    for area_um2, refused in ((707, False), (78.5, True)):
        options = UNRECORDED | {"area_um2": area_um2, "material": "Pt"}
        with Array(open_driver(replace(live, options=options))) as array:
            refusal = array.gate.check_pulse(biphasic(0, 20, 1.0, 200, Purpose.PROBE))
            assert bool(refusal) == refused


@with_cl_sdk
def test_a_pulse_that_is_handed_over_late_does_not_move_its_artifacts():
    from cl.sim import DataSourceStim

    from bioloop.arrays.cl1_source import CultureSource

    def crossings_by_ms(late_frames):
        source, latencies = CultureSource("sim:empty:3"), []
        for frame in range(0, 100 * 2500, 2500):
            if late_frames:
                source.read(frame, late_frames)
            source.on_stim(DataSourceStim(frame, 27, frame, (200, 200), (-2.5, 2.5)))
            spikes = source.read(frame + late_frames, 2500 - late_frames).spikes
            latencies += [(s.timestamp - frame) // 25 for s in spikes if s.channel != 27]
        return np.bincount(latencies, minlength=8)

    on_time, late = crossings_by_ms(0), crossings_by_ms(late_frames=100)
    assert on_time[:4].sum() > 100
    assert late[4:8].sum() < on_time[4:8].sum() + on_time[:4].sum() / 10


PLAIN_CL1_PROGRAM = """
import json, subprocess, sys, time
import cl

with cl.open() as neurons:
    def count(design):
        total = 0
        for _ in range(30):
            start = neurons.timestamp()
            if design:
                neurons.stim(cl.ChannelSet(18, 27, 36, 45), design)
            spikes = neurons.read(5000, start, analysis=True).spikes
            total += sum(100 <= spike.timestamp - start < 500 for spike in spikes)
        return total

    designs = None, cl.StimDesign(200, -2.5, 200, 2.5), cl.StimDesign(200, -2.5)
    triphasic = cl.StimDesign(100, 1, 100, -2, 100, 1)
    counts = [count(design) for design in (*designs, triphasic)]
    print(json.dumps(counts), flush=True)
    time.sleep(300)
"""


def test_any_cl1_program_can_rehearse_on_the_culture_and_be_killed():
    import psutil

    variables = agent_variables() | {
        "CL_SDK_DATA_SOURCE": "bioloop.arrays.cl1_source:CultureSource",
        "CL_SDK_DATA_SOURCE_CONFIG": '{"culture": "sim:blocked:3"}',
        "CL_SDK_ACCELERATED_TIME": "1",
    }
    command = [AGENT_PYTHON, "-c", PLAIN_CL1_PROGRAM]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as program:
        try:
            quiet, two_phases, one_phase, _ = json.loads(program.stdout.readline())
            children = psutil.Process(program.pid).children()
        finally:
            program.send_signal(signal.SIGKILL)
    assert min(two_phases, one_phase) > 2 * quiet + 10

    def running():
        return [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]

    deadline_s = time.monotonic() + 30
    while running() and time.monotonic() < deadline_s:
        time.sleep(0.1)
    assert children and not running()
