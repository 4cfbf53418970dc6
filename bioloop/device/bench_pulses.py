"""What `bioloop check --dummy-load` sends: one plain pulse, over and over, for an oscilloscope."""

import math
from typing import Any

from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.clock import Interrupted
from bioloop.rig.limits import amplitude_ceiling
from bioloop.rig.signals import Command, Pulse, Purpose, Reply, Status, biphasic

AMPLITUDE_UA, PHASE_US, PERIOD_US = 2.0, 200, 100_000
LEAD_US = 50_000


def bench_pulse(array: Array, electrode: int) -> Pulse:
    """Weaker than usual if a limit asks for that."""
    device, geometry = array.info.capabilities, array.info.geometry
    if electrode not in (device.sites or geometry.usable):
        allowed = device.sites or f"0 to {geometry.count - 1}, except {list(geometry.reserved)}"
        raise InputError(f"--dummy-load is {electrode}; allowed: {allowed}")
    phase = "phase_us", PHASE_US
    top_ua, limit = amplitude_ceiling(array.limits, geometry, phase, 60e6 / PERIOD_US)
    steps = math.floor(round(min(AMPLITUDE_UA, top_ua) / device.current_step_ua, 6))
    if (amplitude_ua := max(steps * device.current_step_ua, device.weakest_ua)) > top_ua + 1e-9:
        raise InputError(f"this array's weakest pulse, {amplitude_ua:g} µA, would pass {limit}")
    return device.rounded(biphasic(0, electrode, amplitude_ua, PHASE_US, Purpose.PROBE))


def send_bench_pulses(
    array: Array, pulse: Pulse, seconds: float, interrupted: Interrupted
) -> dict[str, Any]:
    array.arm([pulse])
    array.stop()
    lead_us = array.info.capabilities.latency_us + LEAD_US
    origin_us, replies = array.now_us(), list[Reply]()
    for time_us in range(origin_us, origin_us + round(seconds * 1e6), PERIOD_US):
        start_us, until_us = time_us + lead_us, time_us + PERIOD_US
        planned = [pulse._replace(time_us=start_us)]
        array.send(Command(len(replies), start_us, start_us + PERIOD_US, until_us, planned))
        if interrupted() or (reply := array.receive(interrupted)) is None:
            break
        if reply.status is Status.REFUSED:
            raise InputError(f"the test pulse was refused: {reply.reason}")
        replies.append(reply)
    else:
        end_us = until_us + lead_us
        array.send(Command(len(replies), end_us, end_us, end_us))
        replies += filter(None, [array.receive(interrupted)])
    replies.append(array.stop())
    return {
        "array": array.info.name,
        "simulated": array.info.simulated,
        "electrode": pulse.electrode,
        "amplitude_ua": pulse.second_ua,
        "phase_us": pulse.first_us,
        "confirmed": sum(len(reply.pulses) for reply in replies),
        "only_sent": sum(len(reply.unconfirmed) for reply in replies),
        "late": sum(reply.status is Status.LATE for reply in replies),
        "notices": sorted({r.reason for r in replies if r.reason and r.status is Status.OK}),
    }
