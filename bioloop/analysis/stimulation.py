"""Measures a recording that lists pulses, without the spikes that may be their artifacts."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.blocks import blocks, places_in
from bioloop.analysis.measures import Activity, coactivity, measure
from bioloop.analysis.recording import Recording

# An artifact's time stamp can fall a sample or two before that of its pulse.
_BLANK_BEFORE_S = 2e-4


def under_stimulation(
    recording: Recording, blank_s: float
) -> tuple[NDArray[np.bool_], Activity, str]:
    """Which spikes are counted, their measures, and a note that says so."""
    pulses_s, duration_s = recording.pulse_times_s, recording.duration_s
    # Pulses that are given together share a blank.
    onsets_s = np.r_[-np.inf, pulses_s[:1], pulses_s[1:][pulses_s[1:] > pulses_s[:-1]]]
    counted = np.empty(len(recording.times_s), np.bool_)
    for block in blocks(len(counted)):
        times_s = recording.times_s[block]
        counted[block] = times_s - onsets_s[_latest(onsets_s, times_s)] >= blank_s
    times_s, electrodes = recording.times_s[counted], recording.electrodes[counted]
    activity = measure(times_s, electrodes, duration_s)

    # Blanking silences all electrodes at once, which would pass for synchrony even in noise.
    # So synchrony is taken with the blanked time cut out.
    blanks_s = np.minimum(np.diff(onsets_s[1:], append=duration_s), blank_s)
    blanked_s = np.r_[0, np.cumsum(blanks_s)]
    if (open_s := duration_s - blanked_s[-1]) > 0:
        for block in blocks(len(times_s)):
            times_s[block] -= blanked_s[_latest(onsets_s, times_s[block])]
        joined = coactivity(times_s.clip(0, open_s, out=times_s), electrodes, open_s)
        activity = replace(activity, synchrony=joined.correlation(), synchrony_p=joined.p_value())
    note = (
        f"activity under stimulation ({len(pulses_s):,} pulses), not spontaneous: "
        f"{len(counted) - len(times_s):,} spikes within {1e3 * blank_s:g} ms of a pulse are left "
        f"out as possible artifacts, which hides {blanked_s[-1] / duration_s:.0%} "
        "of the time from the rates"
    )
    return counted, activity, note


def _latest(onsets_s: NDArray[np.float64], times_s: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each of the sorted times, the last onset whose blank has begun."""
    return places_in(onsets_s, times_s + _BLANK_BEFORE_S, "left") - 1
