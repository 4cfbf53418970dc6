"""For a lab's own CI: play each session file on a simulated culture, and exit with 1 if any fails.

    python3 rehearse.py sessions/*.toml

It fails a file with a bad or unsafe setting, one that stops early, and Pong that is played poorly.
"""

import json
import os
import subprocess
import sys
import tempfile

STAND_IN = ["--array=sim:mature:1", "--culture=ci", "--fast", "--seed=1"]
# Chance is about 0.17. Lower this for a protocol that trains no software, such as DishBrain.
LOWEST_HIT_RATE = 0.5


def fault_in(session_file: str) -> str | None:
    # A home of its own gives each file a fresh culture, and keeps the lab's out of reach.
    with tempfile.TemporaryDirectory() as home:
        run = subprocess.run(
            ["bioloop", "run", session_file, *STAND_IN, "--json"],
            env=os.environ | {"BIOLOOP_HOME": home},
            stdout=subprocess.PIPE,
        )
    if run.returncode:
        return f"bioloop exited with {run.returncode}, for the reason above"
    summary = json.loads(run.stdout)
    if summary["refused_ticks"]:
        return f"the safety gate refused {summary['refused_ticks']} commands"
    if summary["hit_rate"] is not None and summary["hit_rate"] < LOWEST_HIT_RATE:
        return f"only {summary['hit_rate']:.0%} of the balls were hit"
    return None


if __name__ == "__main__":
    faults = {path: fault_in(path) for path in sys.argv[1:]}
    for path, fault in faults.items():
        print(f"{path}: FAILED, {fault}" if fault else f"{path}: passed")
    sys.exit(any(faults.values()) if faults else __doc__)
