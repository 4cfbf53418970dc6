"""The stand-in for doom-neuron's bridge, driven over loopback as its trainer drives it."""

import contextlib
import json
import math
import select
import socket
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.device import doom_wire
from bioloop.device.doom_bridge import BridgeSettings, serve_doom_bridge
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import Geometry, standard_grid
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Purpose, Spikes, Status

ENCODING = [8, 9, 10, 17, 18, 25, 27, 28]
STIMULATION, EVENT, FEEDBACK = 0, 2, 3


def stamp(offset_s=0):
    return time.time_ns() // 1000 + offset_s * 1_000_000


def stimulation(hz=(40,) * 8, ua=(2.0,) * 8, offset_s=0):
    return struct.pack("<Q8f8f", stamp(offset_s), *hz, *ua)


def feedback(electrodes, hz=40, ua=2.0, pulses=30, kind=2):
    listed = bytes(electrodes).ljust(64, b"\xff")
    fields = stamp(), kind, len(electrodes), listed, hz, ua, pulses, 0, b"reward_positive"
    return struct.pack("<QBB64sIfIB32sx", *fields)


def event(kind):
    text = json.dumps({"timestamp": stamp(), "event_type": kind, "data": {}}).encode()
    return struct.pack("<QI", stamp(), len(text)) + text


class Metronome:
    """One spike a slot on electrodes 8, 33 and 41, and an artifact everywhere per pulse."""

    now_us = 0

    def advance(self, until_us, pulses):
        beats = range(self.now_us + (10_000 - self.now_us) % 25_000, until_us, 25_000)
        spikes = [(time_us, electrode) for time_us in beats for electrode in (8, 33, 41)]
        spikes += [(pulse.time_us + 3_000, e) for pulse in pulses for e in range(64)]
        self.now_us = until_us
        table = np.array(sorted(spikes), np.int64).reshape(-1, 2)
        return Spikes(table[:, 0], table[:, 1].astype(np.int32))


class Ailing(Metronome):
    """All electrodes fire five times a second, and `later` times a slot from the first pulse on."""

    def __init__(self, later):
        self.later, self.pulsed = later, False

    def advance(self, until_us, pulses):
        self.pulsed |= bool(pulses)
        period_us, count = (25_000, self.later) if self.pulsed else (200_000, 1)
        beats = range(self.now_us + (10_000 - self.now_us) % period_us, until_us, period_us)
        self.now_us, times_us = until_us, np.array(beats, np.int64).repeat(64 * count)
        return Spikes(times_us, np.arange(len(times_us), dtype=np.int32) % 64)


def metronome(fast=True, geometry=None):
    info = ArrayInfo("metronome", geometry or standard_grid(), True, virtual_time=fast)
    return InProcessDriver(info, Metronome())


def bind_among_free_ports():
    """A socket for the counts, whose port has free ones around it."""
    while True:
        listener = socket.socket(type=socket.SOCK_DGRAM)
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1] - 1
        try:
            doom_wire.Ports(f"udp://127.0.0.1:{port}").close()
        except InputError:
            listener.close()
        else:
            return listener, port


class Trainer:
    def __init__(self):
        self.socket, self.port = bind_among_free_ports()
        self.socket.settimeout(30)
        self.pulses, self.said = [], []

    def send(self, offset, datagram):
        self.socket.sendto(datagram, ("127.0.0.1", self.port + offset))

    def step(self, *settings):
        self.send(STIMULATION, stimulation(*settings))
        return struct.unpack("<Q8f", self.socket.recv(100))[1:]

    def times_us(self, electrode):
        return [pulse.time_us for pulse in self.pulses if pulse.electrode == electrode]


def wait_for(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.002)


@contextlib.contextmanager
def bridge(driver, limits=None, **settings):
    """Yields a trainer, which has the bridge's summary once the block ends."""
    trainer, stop = Trainer(), threading.Event()
    advance = driver.tissue.advance

    def watched(until_us, pulses):
        trainer.pulses += pulses
        return advance(until_us, pulses)

    driver.tissue.advance = watched
    with trainer.socket, Array(driver, limits) as array, ThreadPoolExecutor() as pool:
        trainer.served = pool.submit(
            serve_doom_bridge,
            array,
            f"udp://127.0.0.1:{trainer.port}",
            stop.is_set,
            BridgeSettings(**settings),
            say=trainer.said.append,
        )
        try:
            wait_for(lambda: "Listening" in "".join(trainer.said) or trainer.served.done())
            yield trainer
        finally:
            stop.set()
            trainer.summary = trainer.served.result()


def test_frequencies_are_real_and_every_pulse_is_on_the_grid():
    rates_hz = (0, 4, 7.5, 10, 20, 33, 40, 40)
    with bridge(metronome()) as trainer:
        for _ in range(80):
            trainer.step(rates_hz, (1.5,) * 7 + (0,))
    seconds = 80 * 3 * 0.025
    for electrode, rate_hz in zip(ENCODING, (*rates_hz[:7], 0), strict=True):
        assert len(trainer.times_us(electrode)) == pytest.approx(rate_hz * seconds, abs=1)
    assert {pulse.time_us % 25_000 for pulse in trainer.pulses} == {0}
    assert {pulse[2:6] for pulse in trainer.pulses} == {(-1.5, 120, 1.5, 120)}
    assert (trainer.summary.sensory_pulses, trainer.summary.bad_slots) == (len(trainer.pulses), 0)


def test_counts_are_by_group_and_carry_no_trace_of_the_stimulus():
    with bridge(metronome()) as trainer:
        trainer.send(FEEDBACK, feedback([19, 20]))
        replies = {trainer.step((hz,) * 8) for hz in (0, 4, 40, 13, 40)}
    assert replies == {(0, 3, 0, 0, 0, 0, 0, 3)}


def test_an_electrode_can_be_left_out_of_the_counts():
    with bridge(metronome(), unread=[3, 41]) as trainer:
        assert trainer.step() == (0, 0, 0, 0, 0, 0, 0, 3)


def test_a_culture_answers_stimulation_and_a_dish_without_cells_does_not():
    gains = {}
    for kind in ("mature", "empty"):
        with bridge(open_driver(DriverRequest(f"sim:{kind}:3", fast=True))) as trainer:
            totals = [sum(trainer.step((hz,) * 8, (2.5,) * 8)) for hz in (0, 0, 0, 40) * 100]
        gains[kind] = np.mean(totals[3::4]) - np.mean(totals[2::4])
    assert gains["mature"] > 0.5 > abs(gains["empty"])


def test_a_command_waits_for_feedback_up_to_a_limit_and_never_shares_a_slot_with_it():
    with bridge(metronome(), feedback_slots=8, quiet_ms=400) as trainer:
        trainer.send(FEEDBACK, feedback([19, 20], hz=20, pulses=3))
        trainer.step()
        trainer.send(FEEDBACK, feedback([23, 24], pulses=1000))
        trainer.send(FEEDBACK, feedback([24], 0, 0, 0, kind=0))
        assert trainer.step() == (0, 3, 0, 0, 0, 0, 0, 3)
    given = Counter(p.electrode for p in trainer.pulses if p.purpose is Purpose.FEEDBACK)
    assert given == {19: 3, 20: 3, 23: 8}
    assert set(np.diff(trainer.times_us(19))) == {50_000}
    assert len(trainer.times_us(8)) == 6
    assert not set(trainer.times_us(8)) & {*trainer.times_us(19), *trainer.times_us(23)}
    assert trainer.summary.feedback_pulses_cut == 2000 - 8


@pytest.mark.parametrize(
    ("port", "make"), [(STIMULATION, stimulation), (FEEDBACK, lambda: feedback([8], pulses=1000))]
)
def test_all_pulses_end_when_the_trainer_goes_quiet(port, make):
    driver = metronome(fast=False)
    with bridge(driver) as trainer:
        while not trainer.pulses:
            trainer.send(port, make())
            time.sleep(0.1)
        # The bridge has heard the last datagram by the time it refuses one sent after it.
        trainer.send(port, b"")
        wait_for(lambda: "0 bytes" in trainer.said[-1])
        heard_us = driver.now_us()
        wait_for(lambda: driver.tissue.now_us > heard_us + 600_000)
    assert max(pulse.time_us for pulse in trainer.pulses) <= heard_us + 220_000


@pytest.mark.parametrize(
    ("port", "make", "cause"),
    [
        (STIMULATION, lambda: stimulation(ua=(2,) * 7 + (3.5,)), "amplitude"),
        (STIMULATION, lambda: stimulation(ua=(2,) * 7 + (math.nan,)), "amplitude"),
        (STIMULATION, lambda: stimulation(ua=(-2,) * 8), "polarity"),
        (STIMULATION, lambda: stimulation(hz=(40,) * 7 + (41,)), "41 Hz"),
        (STIMULATION, lambda: stimulation(hz=(math.nan,) * 8), "nan Hz"),
        (STIMULATION, lambda: stimulation() + b"x", "73 bytes"),
        (STIMULATION, lambda: stimulation(offset_s=-60), "timestamp"),
        (STIMULATION, lambda: stimulation(offset_s=60), "timestamp"),
        (FEEDBACK, lambda: feedback([19, 4]), "reserved"),
        (FEEDBACK, lambda: feedback([19, 41]), "are read"),
        (FEEDBACK, lambda: feedback([19], ua=math.inf), "amplitude"),
        (FEEDBACK, lambda: feedback([19], kind=7), "type 7"),
        (EVENT, lambda: struct.pack("<QI", stamp(), 4000) + b"[" * 4000, "JSON"),
    ],
)
def test_a_bad_datagram_is_refused_whole_and_the_bridge_goes_on(port, make, cause):
    with bridge(metronome()) as trainer:
        trainer.send(port, make())
        wait_for(lambda: len(trainer.said) == 2)
        trainer.step((0,) * 8)
    assert cause in trainer.said[1]
    assert not trainer.pulses
    assert (trainer.summary.refused_datagrams, trainer.summary.steps) == (1, 1)


def test_a_repeated_command_stimulates_once():
    with bridge(metronome()) as trainer:
        older, datagram = stimulation(offset_s=-1), stimulation()
        trainer.send(STIMULATION, datagram)
        trainer.socket.recv(100)
        trainer.send(STIMULATION, datagram)
        trainer.send(STIMULATION, older)
        wait_for(lambda: len(trainer.said) == 3)
    assert len(trainer.pulses) == 3 * 8


@pytest.mark.parametrize(
    ("good", "steps", "scaled"), [({2, 4, 6}, 1, 0), ({2}, 1, 1), (set(), 0, 0)]
)
def test_lost_slots_are_never_sent_as_silence(good, steps, scaled):
    driver = metronome()
    receive, sequences = driver.receive, []

    def lossy(interrupted):
        reply = receive(interrupted)
        sequences.append(reply.sequence)
        nothing = Spikes(*(column[:0] for column in reply.spikes))
        lost = reply._replace(status=Status.LOST, spikes=nothing)
        return reply if reply.sequence in good else lost

    driver.receive = lossy
    with bridge(driver) as trainer:
        if steps:
            assert trainer.step() == (0, 3, 0, 0, 0, 0, 0, 3)
        else:
            trainer.send(STIMULATION, stimulation())
            wait_for(lambda: len(sequences) > 8)
    summary = trainer.summary
    assert (summary.steps, summary.scaled_steps) == (steps, scaled)
    assert summary.unanswered_steps == 1 - steps


def test_the_gate_ends_the_service_at_a_dose_limit():
    with bridge(metronome(), Limits(dose_per_session_nc=1.0)) as trainer:
        trainer.step()
        trainer.send(STIMULATION, stimulation())
        assert "session dose" in trainer.served.result(30).stop_reason
    assert len(trainer.times_us(8)) == 4


def test_the_trainers_events_are_counted_and_its_last_ends_the_service():
    with bridge(metronome()) as trainer:
        for kind in ("episode_end", "other", "episode_end", "training_complete"):
            trainer.send(EVENT, event(kind))
        summary = trainer.served.result(30)
    assert (summary.episodes, summary.stop_reason) == (2, "training_complete")


@pytest.mark.parametrize(
    "address",
    ["udp://0.0.0.0:12345", "udp://127.0.0.1", "udp://127.0.0.1:65533", "tcp://127.0.0.1:1", ""],
)
def test_only_loopback_is_served(address, monkeypatch):
    monkeypatch.delattr(doom_wire.socket, "socket")  # Even a broken guard can open nothing.
    with pytest.raises(InputError, match="loopback"):
        serve_doom_bridge(Array(metronome()), address, lambda: True)


@pytest.mark.parametrize(
    ("geometry", "settings", "cause"),
    [
        (standard_grid(None, None), {}, "area"),
        (Geometry("row", ((0, 0),) * 16, (), 707, "TiN"), {}, "lacks"),
        (None, {"blank_ms": 10}, "under half"),
        (None, {"unread": 13}, "a list"),
        (None, {"quiet_ms": 5000}, "quiet_ms"),
        (None, {"slot_ms": math.nan}, "slot_ms"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(geometry, settings, cause):
    listener, port = bind_among_free_ports()
    with listener, pytest.raises(InputError, match=cause):
        array = Array(metronome(geometry=geometry))
        address = f"udp://127.0.0.1:{port}"
        serve_doom_bridge(array, address, lambda: True, BridgeSettings(**settings))


@given(st.binary(max_size=200) | st.binary(min_size=120, max_size=120))
def test_any_bytes_are_parsed_or_refused(datagram):
    for parse in (doom_wire.parse_stimulation, doom_wire.parse_feedback, doom_wire.parse_event):
        with contextlib.suppress(InputError):
            assert isinstance(parse(datagram), doom_wire.Message)


@pytest.mark.parametrize(
    ("later", "reason", "steps"),
    [(3, "runaway", range(60, 90)), (0, "silence", range(390, 430)), (1, "interrupted", [450])],
)
def test_a_live_culture_that_runs_away_or_falls_silent_is_left_alone(later, reason, steps):
    info = ArrayInfo("live", standard_grid(), simulated=False, virtual_time=True)
    with bridge(InProcessDriver(info, Ailing(later))) as trainer:
        for _ in range(450):
            trainer.send(STIMULATION, stimulation())
            wait_for(lambda: trainer.served.done() or select.select([trainer.socket], [], [], 0)[0])
            if trainer.served.done():
                break
            trainer.socket.recv(100)
    assert trainer.summary.stop_reason == reason and trainer.summary.steps in steps
    assert trainer.pulses[0].time_us > 8_000_000
