"""Each rig's emulator on a thread, on ports of its own choosing, in front of predictable cells."""

import queue
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from link_support import Metronome

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.emulators.bench import Bench
from bioloop.emulators.emulation import rig_file_text
from bioloop.emulators.rhx import Rhx
from bioloop.emulators.stimjim import StimJimRig
from bioloop.rig.array import Array
from bioloop.rig.clock import wake_promptly
from bioloop.rig.signals import Command, Purpose, Status, biphasic

RIGS = ["intan", "stimjim"]
TOKEN = "0123456789abcdef"
SITES = 9, 12
# The most that a rig file allows, since the tests' computer may be very busy.
LENIENT = {"timing_ms": 15, "latency_ms": 150}


def new_emulator(rig, **options):
    bench = Bench(Metronome(beat_us=10_000))
    if rig == "intan":
        return Rhx(bench, TOKEN, upload_s=0, **options)
    return StimJimRig(bench, TOKEN, SITES)


@contextmanager
def emulated(rig, folder, **options):
    """`do` runs a function on the emulator's own thread, between two of its steps."""
    emulator, errands, ending = new_emulator(rig, **options), queue.SimpleQueue(), threading.Event()
    path = folder / f"{rig}.toml"
    path.write_text(rig_file_text(emulator, TOKEN))

    def run():
        wake_promptly()
        while not ending.is_set():
            emulator.step()
            while not errands.empty():
                errand, done = errands.get()
                done.set_result(errand())

    def do(errand):
        errands.put((errand, done := Future()))
        return done.result(30)

    def driver(**options):
        return open_driver(DriverRequest(str(path), options=LENIENT | options))

    # The emulator has no threads to wind down.
    with closing(emulator), patch("bioloop.arrays.rigs.intan.WIND_DOWN_S", 0.01):
        (thread := threading.Thread(target=run, daemon=True)).start()
        try:
            yield SimpleNamespace(
                emulator=emulator,
                bench=emulator.bench,
                path=path,
                do=do,
                driver=driver,
                open=lambda **options: Array(driver(**options)),
                given=lambda: do(lambda: list(emulator.bench.delivered)),
            )
        finally:
            ending.set()
            thread.join()


def probe(site=SITES[0], amplitude_ua=2.0, phase_us=200, time_us=0):
    return biphasic(time_us, site, amplitude_ua, phase_us, Purpose.PROBE)


def read(array, until_us):
    array.send(Command(0, until_us, until_us, until_us))
    return array.receive()


def windows(array, count, window_us=100_000):
    origin_us = read(array, array.now_us()).end_us
    return [read(array, origin_us + window_us * n) for n in range(1, count + 1)]


def offer(array, pattern):
    """One command, whose times count from a moment ahead. Returns its reply and the stop's."""
    start_us = array.now_us() + 60_000
    pulses = [pulse._replace(time_us=start_us + pulse.time_us) for pulse in pattern]
    end_us = pulses[-1].time_us + 30_000
    array.send(Command(0, start_us, end_us, end_us, pulses))
    return array.receive(), array.stop()


def deliver(rig, array, pattern):
    """Offer it until the computer keeps up. Returns the reply, and what the cells were given."""
    array.arm(list({pulse.electrode: pulse for pulse in pattern}.values()))
    for _ in range(20):
        before = len(rig.given())
        reply, _ = offer(array, pattern)
        if reply.status is not Status.LATE:
            return reply, rig.given()[before:]
    raise AssertionError(f"always late: {reply.reason}")
