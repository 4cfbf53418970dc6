"""What the scripts in this folder share."""

import subprocess
import sys

from bioloop.running import StopRequest


def calibrate(array: str, culture: str, options: list[str]) -> int:
    """Run `bioloop calibrate`, and return its exit code."""
    dish = [f"--array={array}", f"--culture={culture}"]
    # On Ctrl-C, subprocess would otherwise kill the command while it is closing its record.
    with StopRequest() as stop:
        code = subprocess.call([sys.executable, "-m", "bioloop", "calibrate", *dish, *options])
    return 128 + stop.received if stop.received else code
