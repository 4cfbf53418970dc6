"""What an operator should look at now. The rules that stop a session are the loop's own."""

from typing import Any

import numpy as np

from bioloop.dashboard.activity import RASTER_S
from bioloop.rig.health import runaway_hz

DOSE_WARNING_SHARE, LATE_WARNING_SHARE = 0.9, 0.03


def alarms(view: dict[str, Any], recent: dict[str, int], manifest: dict[str, Any]) -> list[str]:
    """`recent` counts the raster's ticks by status."""
    lately, found = f"in the last {RASTER_S} s", []
    if recent["lost"]:
        found.append(f"The array gave no reply on {recent['lost']} ticks {lately}")
    if recent["refused"]:
        found.append(f"The safety gate refused {recent['refused']} commands {lately}")
    if (late := recent["skipped"] + recent["late"]) > LATE_WARNING_SHARE * sum(recent.values()) + 1:
        found.append(f"{late} ticks were late {lately}")
    if view["time_s"] > RASTER_S and not (view["spikes_per_s"] or recent["lost"]):
        found.append(f"No spikes {lately}")
    if manifest.get("kind") == "session":
        readout = manifest["wiring"]["readout"]
        rate_hz = np.take(view["rates_hz"]["spikes"], readout).mean()
        limit_hz = runaway_hz(np.take(manifest["baseline"]["rates_hz"], readout).mean())
        # A network burst passes the limit for a moment; this takes two seconds' worth of spikes.
        if min(rate_hz, view["spikes_per_s"] / len(readout) * RASTER_S / 2) > limit_hz:
            found.append(f"The culture is firing at {rate_hz:.0f} Hz per electrode")
    for dose in view["dose"]:
        if dose["unit"] != "µA" and (share := dose["used"] / dose["limit"]) > DOSE_WARNING_SHARE:
            found.append(f"{dose['name']}: the dose is at {share:.0%} of its limit")
    if view["learner_failed"]:
        found.append("The learner failed; play goes on with the last weights")
    return found
