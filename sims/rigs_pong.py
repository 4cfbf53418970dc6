"""Calibrates and plays Pong through each rig's emulator, in real time: about 10 minutes a rig.

python sims/rigs_pong.py [--rigs intan stimjim] [--seeds 0] [--minutes 5] [--kind mature]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import bioloop
from bioloop.storage import using_home

# A paddle that moves at random. docs/figures.md has the measurement.
CHANCE = 0.17


def play(rig: str, kind: str, seed: int, minutes: float, folder: Path) -> dict:
    rig_file = folder / "rig.toml"
    options = ["--rig-file", str(rig_file), "--kind", kind, "--seed", str(seed), "--json"]
    command = [sys.executable, "-m", "bioloop", "emulate", rig, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        try:
            while emulator.poll() is None and not rig_file.exists():
                time.sleep(0.2)
            forced = {"calibration": {"force": kind != "mature"}}
            calibration = bioloop.calibrate(str(rig_file), "dish", settings=forced)
            calibration.require_wiring()
            run = {"array": str(rig_file), "culture": "dish", "minutes": minutes, "seed": seed}
            summary = bioloop.run("pong", **run, settings={"drift_check": kind == "mature"})
        finally:
            emulator.terminate()
        given = json.loads(emulator.stdout.read())
    session = bioloop.load_session(summary.directory)
    records = [bioloop.load_session(path) for path in folder.glob("sessions/*")]
    confirmed = np.concatenate([each.pulses["confirmed"].to_numpy() for each in records])
    test = binomtest(summary.hits, max(1, summary.hits + summary.misses), CHANCE, "greater")
    return {
        "rig": rig,
        "culture": given["culture"],
        "stop_reason": summary.stop_reason,
        "calibration_minutes": round(calibration.minutes, 2),
        "encoding_sites": len(calibration.wiring.encoding),
        "blank_ms": calibration.wiring.blank_us / 1000,
        "lead_ms": session.manifest["lead_us"] / 1000,
        "hits": summary.hits,
        "misses": summary.misses,
        "p_at_chance": float(f"{test.pvalue:.2g}"),
        "ticks": Counter(session.ticks["status"].to_pylist()),
        "pulses_confirmed": int(confirmed.sum()),
        "pulses_only_sent": int((~confirmed).sum()),
        "pulses_the_emulator_gave": given["pulses"],
        "worst_net_charge_pc": given["worst_net_charge_pc"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rigs", nargs="+", default=["intan", "stimjim"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--kind", default="mature", help="unresponsive is the negative control")
    parser.add_argument("--out", type=Path, default=Path("out/rigs"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for rig in arguments.rigs:
        for seed in arguments.seeds:
            folder = Path(tempfile.mkdtemp(prefix=f"{rig}-{seed}-", dir=arguments.out)).absolute()
            with using_home(folder):
                found = play(rig, arguments.kind, seed, arguments.minutes, folder)
            print(json.dumps(found), flush=True)
            (folder / "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
