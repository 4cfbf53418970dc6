"""A tissue whose every spike can be predicted, and agents to put it behind."""

import csv
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bioloop.arrays.in_process import InProcessDriver
from bioloop.device.agent import Agent
from bioloop.protocol.serial_line import open_pty
from bioloop.protocol.zeromq import DeviceLink, Endpoint
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import standard_grid
from bioloop.rig.signals import Spikes

BEAT_US, BEAT_ELECTRODE = 1_000, 9
ECHO_US, ECHO_ELECTRODE = 4_000, 20


class Metronome:
    """One electrode fires every millisecond, and another 4 ms after each pulse."""

    def __init__(self):
        self.now_us = 0
        self.pulses = []
        self._echoes_us = []

    def advance(self, until_us, pulses):
        self.pulses += pulses
        self._echoes_us += [pulse.time_us + ECHO_US for pulse in pulses]
        beats = range(self.now_us + -self.now_us % BEAT_US, until_us, BEAT_US)
        spikes = [(time_us, BEAT_ELECTRODE) for time_us in beats]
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


def device_link(transport, keys=None):
    return open_pty() if transport == "pty" else DeviceLink(Endpoint("127.0.0.1", 0), keys)


@contextmanager
def agent_thread(driver, transport="tcp", keys=None):
    """An agent on a real socket or pty. Yields the address that a host gives to `--array`."""
    link, done = device_link(transport, keys), threading.Event()
    thread = threading.Thread(target=Agent(Array(driver), link).run, args=(done.is_set,))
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
def agent_process(*arguments, program=("-m", "bioloop", "serve"), env=None):
    """`bioloop serve` in a process of its own, once it listens."""
    command = [sys.executable, *map(str, (*program, *arguments))]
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
