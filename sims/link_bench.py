"""The link beside a bare ZeroMQ echo, and 1 kHz through the agent beside a bare timing loop.

Each peer is a process of its own on loopback. Rivals take turns, so they meet the same noise.
"""

import argparse
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import zmq

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.protocol import messages
from bioloop.protocol.frames import Kind, pack_frame, unpack_frame
from bioloop.protocol.zeromq import DeviceLink, Endpoint, HostLink
from bioloop.rig.array import Array
from bioloop.rig.clock import RealClock
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Command, Purpose, Spikes, Status, biphasic
from bioloop.rig.slots import SlotGrid

TURNS = 10
PERIOD_US, LEAD_US = 1_000, 5_000
ELECTRODES = [9, 13, 18, 22, 41, 45, 50, 54]
# Pulses each way, and spikes, in one exchange.
LOADS = {"1 kHz tick": (1, 2), "40 Hz tick": (8, 20)}


def example(load):
    pulse_count, spike_count = LOADS[load]
    pulses = [biphasic(5_000, site, 1.5, 160, Purpose.SENSORY) for site in ELECTRODES[:pulse_count]]
    spikes = Spikes(np.arange(spike_count), np.arange(spike_count, dtype=np.int32))
    report = messages.Report(0, 1, 0, 1_000, Status.OK, spikes, pulses)
    return messages.Lease(0, 5_000, 6_000, 0, 1_000, pulses), report


def echo_peer(announce, load):
    socket = zmq.Context().socket(zmq.REP)
    announce.send(f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}")
    while True:
        socket.send(socket.recv())


def codec_peer(announce, load):
    link, (_, report) = DeviceLink(Endpoint("127.0.0.1", 0)), example(load)
    announce.send(link.address)
    while True:
        if data := link.receive(20_000):
            frame = unpack_frame(data)
            messages.unpack_command(frame.body)
            link.send(pack_frame(Kind.REPORT, 1, frame.number, messages.pack_report(report)))


@contextmanager
def peer(target, load):
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=target, args=(far, load), daemon=True)
    process.start()
    far.close()
    try:
        yield near.recv()
    finally:
        process.kill()
        process.join()


def round_trips(load, count):
    lease, _ = example(load)
    payload = pack_frame(Kind.COMMAND, 1, 1, messages.pack_command(lease))
    with ExitStack() as stack:
        socket = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.REQ))
        socket.connect(stack.enter_context(peer(echo_peer, load)))
        address = stack.enter_context(peer(codec_peer, load))
        link = stack.enter_context(closing(HostLink(Endpoint.parse(address))))

        def echo():
            socket.send(payload)
            socket.recv()

        def codec():
            link.send(pack_frame(Kind.COMMAND, 1, 1, messages.pack_command(lease)))
            while (data := link.receive(2_000)) is None:
                pass
            messages.unpack_report(unpack_frame(data).body)

        times_us = {echo: [], codec: []}
        for turn in range(TURNS + 1):
            for exchange, times in times_us.items():
                for _ in range(count // TURNS):
                    began_ns = time.perf_counter_ns()
                    exchange()
                    if turn:  # The first turn warms up.
                        times.append((time.perf_counter_ns() - began_ns) / 1000)
    result = {f"{exchange.__name__}_us": spread(times) for exchange, times in times_us.items()}
    return result | {"ratio": round(result["codec_us"]["median"] / result["echo_us"]["median"], 2)}


def spread(times_us):
    figures = np.percentile(times_us, [50, 99, 100]).round(1).tolist()
    return dict(zip(("median", "p99", "max"), figures, strict=True))


def bare_ticks(ticks):
    """How long after its deadline each tick woke."""
    clock, behind_us = RealClock(), []
    for until_us in range(PERIOD_US, (ticks + 1) * PERIOD_US, PERIOD_US):
        clock.wait_until(until_us)
        behind_us.append(clock.now_us() - until_us)
    return behind_us, sum(behind > PERIOD_US for behind in behind_us)


def linked_ticks(array, ticks):
    """The same for each reply, with eight electrodes pulsing at 20 Hz through both gates."""
    array.stop()
    origin_us = array.now_us() // 40 * 40 + LEAD_US
    planner = PulsePlanner(SlotGrid(origin_us + LEAD_US, 25_000, 0, 1), ELECTRODES, 160)
    behind_us, late = [], 0
    for tick, time_us in enumerate(range(origin_us, origin_us + ticks * PERIOD_US, PERIOD_US)):
        start_us, until_us, pulses = time_us + LEAD_US, time_us + PERIOD_US, ()
        if array.now_us() < until_us:
            pulses = planner.plan(start_us, start_us + PERIOD_US, [20.0] * 8, [1.0] * 8)
        array.send(Command(tick, start_us, start_us + PERIOD_US, until_us, pulses))
        status = array.receive().status
        behind_us.append(array.now_us() - until_us)
        late += status is not Status.OK or behind_us[-1] > PERIOD_US
    return behind_us, late


@contextmanager
def served_culture():
    with tempfile.TemporaryDirectory() as logs:
        command = [sys.executable, "-m", "bioloop.device", "--array", "sim:mature", "--out", logs]
        command += ["--listen", "tcp://127.0.0.1:0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent:
            try:
                address = next(line for line in agent.stderr if "Listening" in line).split()[-1]
                with Array(open_driver(DriverRequest(address))) as array:
                    yield array
            finally:
                agent.terminate()
                agent.communicate()


def tick_rate(ticks):
    behind_us, late = {"bare": [], "linked": []}, {"bare": 0, "linked": 0}
    with served_culture() as array:
        linked_ticks(array, 200)
        for _ in range(TURNS):
            turn = {
                "bare": bare_ticks(ticks // TURNS),
                "linked": linked_ticks(array, ticks // TURNS),
            }
            for name, (times, count) in turn.items():
                behind_us[name] += times
                late[name] += count
    return {
        name: {"ticks": len(times), "late_ticks": late[name], "behind_us": spread(times)}
        for name, times in behind_us.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=20_000, help="and as many round trips")
    parser.add_argument("--out", type=Path, default=Path("out/link_bench.json"))
    given = parser.parse_args()
    result = {"host": platform.platform(), "cores": os.cpu_count(), "load": os.getloadavg()[0]}
    for load in LOADS:
        result[load] = round_trips(load, given.ticks)
        print(f"{load}: {result[load]}", file=sys.stderr)
    result["1 kHz"] = tick_rate(given.ticks)
    for name, figures in result["1 kHz"].items():
        print(f"1 kHz, {name}: {figures}", file=sys.stderr)
    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.write_text(json.dumps(result, indent=2))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
