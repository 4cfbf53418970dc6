"""A tissue whose every spike can be predicted, and agents to put it behind."""

import csv
import heapq
import importlib
import itertools
import random
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.remote import Patience, RemoteDriver
from bioloop.device.agent import Agent
from bioloop.errors import Fault
from bioloop.protocol.link import Link
from bioloop.protocol.zeromq import DeviceLink, Endpoint
from bioloop.rig.array import Array
from bioloop.rig.clock import VirtualClock, never
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import standard_grid
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Purpose, Spikes, biphasic

BEAT_US, BEAT_ELECTRODE = 1_000, 9
ECHO_US, ECHO_ELECTRODE = 4_000, 20


class Metronome:
    """One electrode fires every millisecond, and another 4 ms after each pulse."""

    def __init__(self, beat_us=BEAT_US):
        self.now_us = 0
        self.beats_us = {BEAT_ELECTRODE: beat_us}
        self.pulses = []
        self._echoes_us = []

    def advance(self, until_us, pulses):
        self.pulses += pulses
        self._echoes_us += [pulse.time_us + ECHO_US for pulse in pulses]
        spikes = [
            (time_us, electrode)
            for electrode, beat_us in self.beats_us.items()
            for time_us in range(self.now_us + -self.now_us % beat_us, until_us, beat_us)
        ]
        spikes += [(time_us, ECHO_ELECTRODE) for time_us in self._echoes_us if time_us < until_us]
        self._echoes_us = [time_us for time_us in self._echoes_us if time_us >= until_us]
        self.now_us = until_us
        table = np.array(sorted(spikes), np.int64).reshape(-1, 2)
        return Spikes(table[:, 0].copy(), table[:, 1].astype(np.int32))

    def rest(self, duration_us):
        self.now_us += duration_us


def metronome_driver(fast=True, tissue=None, simulated=True, **info):
    described = ArrayInfo("metronome", standard_grid(), simulated, fast, **info)
    return InProcessDriver(described, tissue or Metronome())


def open_metronome(request):
    return metronome_driver(request.fast)


def serial_line():
    """Imported late: an agent that serves the metronome must not seem to need pyserial."""
    return importlib.import_module("bioloop.protocol.serial_line")


def device_link(transport, keys=None):
    if transport == "tcp":
        return DeviceLink(Endpoint("127.0.0.1", 0), keys)
    return serial_line().open_pty()


@contextmanager
def agent_thread(driver, transport="tcp", keys=None):
    """An agent on a real socket or pty. Yields the address that a host gives to `--array`."""
    array = driver if isinstance(driver, Array) else Array(driver)
    link, done = device_link(transport, keys), threading.Event()
    thread = threading.Thread(target=Agent(array, link).run, args=(done.is_set,))
    thread.start()
    try:
        yield link.address
    finally:
        done.set()
        thread.join()
        link.close()


@dataclass
class Served:
    process: subprocess.Popen
    address: str
    log_path: Path

    def pulse_log(self):
        with self.log_path.open() as file:
            return [{key: float(text) for key, text in row.items()} for row in csv.DictReader(file)]


@contextmanager
def agent_process(*arguments, program=("-m", "bioloop", "serve"), env=None, python=sys.executable):
    """`bioloop serve` in a process of its own, once it listens."""
    command = [*map(str, (python, *program, *arguments))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as process:
        try:
            said = ""
            while "Listening on " not in said:
                line = process.stderr.readline()
                assert line, said
                said += line
            log_path = Path(said.split("Pulse log: ")[1].splitlines()[0])
            yield Served(process, said.split("Listening on ")[1].strip(), log_path)
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(20)
            finally:
                process.kill()


def train(start_us, count, spacing_us=10_000, electrode=10, amplitude_ua=1.0):
    times_us = range(start_us, start_us + count * spacing_us, spacing_us)
    return [biphasic(t, electrode, amplitude_ua, 200, Purpose.FEEDBACK) for t in times_us]


def exchange(array, duration_us, pulses=()):
    """One command whose lease and read both cover the next `duration_us`."""
    now_us = array.now_us()
    array.send(Command(0, now_us, now_us + duration_us, now_us + duration_us, pulses))
    return array.receive(never)


class Crystal:
    """A device's clock: its own origin, and 50 ppm fast."""

    virtual = False

    def __init__(self, wall):
        self.wall = wall
        self.origin_us = wall.now_us()

    def now_us(self):
        elapsed_us = self.wall.now_us() - self.origin_us
        return elapsed_us + elapsed_us // 20_000

    def wait_until(self, time_us, interrupted=never):
        while (left_us := time_us - self.now_us()) > 0:
            if left_us > 10_000 and interrupted():
                return False
            self.wall.wait_until(self.wall.now_us() + min(left_us, 10_000))
        return True


class Cable:
    """One direction of a link. `mangle` turns a frame into (delay in µs, bytes) pairs."""

    def __init__(self, wall):
        self.wall, self.in_flight, self._order = wall, [], itertools.count()
        self.mangle = lambda frame: [(100, frame)]

    def put(self, frame):
        for delay_us, data in self.mangle(frame):
            heapq.heappush(self.in_flight, (self.wall.now_us() + delay_us, next(self._order), data))

    def next_us(self):
        return self.in_flight[0][0] if self.in_flight else float("inf")

    def take(self):
        return heapq.heappop(self.in_flight)[2] if self.next_us() <= self.wall.now_us() else None


class Gremlin:
    """Drops, delays, repeats, reorders, cuts and corrupts, on whole frames or a byte stream."""

    FAULTS = ("drop", "delay", "repeat", "replay", "cut", "corrupt", "noise")

    def __init__(self, seed, serial, chance=0.02):
        self._random, self._chance = random.Random(seed), chance
        self._splitter = serial_line().Splitter() if serial else None
        self.done = dict.fromkeys(self.FAULTS, 0)
        self.unplugged = False

    def __call__(self, frame):
        if self.unplugged:
            return []
        draw = self._random
        if draw.random() > self._chance:
            return self._framed(draw.randrange(50, 400), self._encoded(frame))
        fault, data = draw.choice(self.FAULTS), self._encoded(frame)
        self.done[fault] += 1
        at = draw.randrange(len(data))
        flipped = data[:at] + bytes([data[at] ^ draw.randrange(1, 256)]) + data[at + 1 :]
        arrivals = {
            "drop": [],
            "delay": [(draw.randrange(1_000, 60_000), data)],
            "repeat": [(100, data), (draw.randrange(100, 3_000), data)],
            "replay": [(100, data), (draw.randrange(20_000, 3_000_000), data)],
            "cut": [(100, data[:at])],
            "corrupt": [(100, flipped)],
            "noise": [(50, draw.randbytes(draw.randrange(200))), (100, data)],
        }
        return [pair for delay_us, data in arrivals[fault] for pair in self._framed(delay_us, data)]

    def _encoded(self, frame):
        return serial_line().delimit(frame) if self._splitter else frame

    def _framed(self, delay_us, data):
        return [
            (delay_us, frame) for frame in (self._splitter.feed(data) if self._splitter else [data])
        ]


class _End(Link):
    address = "simulated"

    def __init__(self, send, receive):
        self.send, self.receive = send, receive

    send = receive = close = lambda *_: None


class World:
    """A host and a real-time agent on one simulated clock, so that faults repeat exactly."""

    def __init__(self, limits=None, tissue=None, patience=None):
        self.wall, self.limits = VirtualClock(7_000_000), limits or Limits()
        self.up, self.down = Cable(self.wall), Cable(self.wall)
        self.start_agent(tissue)
        link = _End(self.up.put, self._host_receives)
        self.host = RemoteDriver(link, False, patience or Patience(20), self.wall)

    def start_agent(self, tissue=None):
        self.tissue, self.crystal = tissue or Metronome(), Crystal(self.wall)
        driver = metronome_driver(False, self.tissue)
        driver._clock = self.crystal
        link = _End(self.down.put, self._agent_receives)
        self.agent = Agent(Array(driver, self.limits), link, self.wall)

    def pass_time(self, duration_us):
        """With the host frozen."""
        self._run(self.wall.now_us() + duration_us, lambda: False)

    def _run(self, until_us, arrived):
        while self.wall.now_us() < until_us and not arrived():
            if self.agent is None:
                self.wall.wait_until(
                    max(self.wall.now_us() + 1, min(until_us, self.down.next_us()))
                )
                continue
            try:
                self.agent.step()
            except Fault as fault:
                self.agent.abandon_host(str(fault))
                self.agent = None

    def _host_receives(self, timeout_us):
        now_us = self.wall.now_us
        self._run(now_us() + timeout_us, lambda: self.down.next_us() <= now_us())
        return self.down.take()

    def _agent_receives(self, timeout_us):
        now_us, answer_us = self.wall.now_us(), self.down.next_us()
        until_us = min(now_us + timeout_us, self.up.next_us())
        self.wall.wait_until(min(until_us, answer_us) if answer_us > now_us else until_us)
        return self.up.take()
