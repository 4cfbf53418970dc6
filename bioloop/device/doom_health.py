"""The baseline that the doom-neuron bridge judges a culture's health against."""

import numpy as np

from bioloop.errors import Fault
from bioloop.rig.array import Array
from bioloop.rig.clock import Interrupted
from bioloop.rig.health import Baseline
from bioloop.rig.signals import NO_SPIKES, Command, Spikes, Status

BASELINE_US, WINDOW_US = 8_000_000, 100_000


def listen(array: Array, interrupted: Interrupted) -> Baseline | None:
    """None if interrupted. Lost windows are cut out, so they never pass for silence."""
    array.stop()
    origin_us, heard_us, heard = array.now_us(), 0, [NO_SPIKES]
    for start_us in range(origin_us, origin_us + BASELINE_US, WINDOW_US):
        end_us = start_us + WINDOW_US
        array.send(Command(0, end_us, end_us, end_us))
        if (reply := array.receive(interrupted)) is None:
            return None
        if reply.status is Status.OK:
            times_us, electrodes = reply.spikes
            inside = times_us >= start_us
            heard.append(Spikes(times_us[inside] - start_us + heard_us, electrodes[inside]))
            heard_us += WINDOW_US
    if 2 * heard_us < BASELINE_US:
        raise Fault(f"array {array.info.name} lost over half of the baseline")
    spikes = Spikes(*map(np.concatenate, zip(*heard, strict=True)))
    return Baseline.of(spikes, 0, heard_us, array.info.geometry.count)
