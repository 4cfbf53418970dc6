"""What the twin learns from: the pulses and counts in a record, cut into steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.record.session import Session, microseconds, wiring_from
from bioloop.rig.driver import Capabilities
from bioloop.rig.wiring import Wiring

# Of a long session only the end is used: it is the most like the culture now.
MAX_STEPS = 6000
_MIN_STEPS = 20


class Probes(NamedTuple):
    """An unbroken run of steps."""

    pulses: NDArray[np.float64]
    """Step by site."""
    amplitudes_ua: NDArray[np.float64]
    counts: NDArray[np.float64]
    """Step by readout electrode."""
    usable: NDArray[np.bool_]
    """False where feedback disturbed the counts or a reply was lost, or a pulse is in doubt."""
    current_step_ua: float = 0


def probes_in(record: Session, wiring: Wiring, step_us: int) -> Probes | None:
    """From a calibration's or drift check's play-like probes, or a session's last day."""
    marks_us = microseconds(record.events_of("twin_probes_started", "twin_probes_ended"))
    if len(marks_us) < 2 and record.tick_count:
        marks_us = np.rint(np.multiply(record.recorded_spans_s[-1], 1e6)).astype(np.int64)
    if len(marks_us) < 2 or marks_us[1] - marks_us[0] < _MIN_STEPS * step_us:
        return None
    steps = min(MAX_STEPS, (marks_us[1] - marks_us[0]) // step_us)
    start_us = marks_us[0] + ((marks_us[1] - marks_us[0]) // step_us - steps) * step_us
    # The record's artifacts lie on its own slots, whatever this session's will be.
    then = wiring_from(record.manifest["wiring"])
    if then.slot_us != wiring.slot_us:
        wiring = replace(wiring, slot_us=then.slot_us, count_until_us=then.count_until_us)
    electrodes, lead_us = record.geometry.count, record.manifest["lead_us"]

    def binned(
        times_us: NDArray[np.int64], electrode: NDArray[np.int32], weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        step = (times_us - start_us) // step_us
        inside = (step >= 0) & (step < steps)
        cells = step[inside] * electrodes + electrode[inside]
        sums = np.bincount(cells, weights[inside], steps * electrodes)
        return sums.astype(np.float64).reshape(steps, electrodes)

    # Opened apart, since `record` is held for the whole session, with all that it has read.
    ending = Session(record.directory, from_s=(start_us - wiring.slot_us) / 1e6)
    is_feedback = pc.equal(ending.pulses["purpose"], "feedback")
    pulses = ending.pulses.filter(pc.invert(is_feedback))
    pulse_times_us, sites = microseconds(pulses), pulses["electrode"].to_numpy()
    if not (pulse_times_us >= start_us + lead_us).any():
        return None
    given = binned(pulse_times_us - lead_us, sites, np.ones(len(sites)))[:, wiring.encoding]
    current_ua = binned(pulse_times_us - lead_us, sites, pulses["amplitude_ua"].to_numpy())
    spike_times_us, spike_electrodes = ending.spike_arrays()
    counted = wiring.grid(lead_us).counted(spike_times_us).astype(np.float64)
    counts = binned(spike_times_us, spike_electrodes, counted)[:, wiring.readout]

    feedback_us = microseconds(ending.pulses.filter(is_feedback))
    lost_us = microseconds(record.events_of("lost"))
    ends_us = [feedback_us + wiring.slot_us, lost_us + record.manifest["period_us"] - 1]
    device = Capabilities(**record.manifest["array"]["capabilities"])
    off_slot = (pulse_times_us - lead_us) % wiring.slot_us > (device.timing_us or wiring.slot_us)
    doubtful_us = pulse_times_us[off_slot | ~pulses["confirmed"].to_numpy()]
    ends_us.append(doubtful_us + wiring.slot_us)
    spoiled = (np.concatenate([feedback_us, lost_us, doubtful_us, *ends_us]) - start_us) // step_us
    usable = ~np.isin(np.arange(steps), spoiled)
    usable &= ~record.paused_at(start_us + step_us * np.arange(steps))
    amplitudes_ua = current_ua[:, wiring.encoding] / np.maximum(given, 1)
    return Probes(given, amplitudes_ua, counts, usable, device.current_step_ua)
