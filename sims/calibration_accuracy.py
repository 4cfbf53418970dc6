"""Scores calibration and the drift check against the simulator's ground truth.

python sims/calibration_accuracy.py --cultures 40
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from rich.progress import track
from scipy.stats import binomtest

from bioloop.calibration.drift import check_drift
from bioloop.calibration.electrodes import FAULTY
from bioloop.calibration.procedure import calibrate
from bioloop.record.dose import DoseLedger
from bioloop.session.arrays import open_array

REST_US = 60_000_000


def score(seed: int, checks: int, options: dict[str, float], records: Path) -> dict:
    """For each measure, how many cases it held in and how many there were."""

    def record() -> Path:
        return Path(tempfile.mkdtemp(dir=records))

    scores = {}
    for kind in ("unresponsive", "empty"):
        with open_array(f"sim:{kind}:{seed}", fast=True) as array:
            found = calibrate(array, DoseLedger(None), record(), seed=seed)
        scores[f"{kind} dishes refused"] = (found.wiring is None, 1)

    with open_array(f"sim:mature:{seed}", fast=True, options=options) as array:
        truth, ledger = array.driver.tissue, DoseLedger(None)
        found = calibrate(array, ledger, record(), seed=seed)
        scores["mature dishes accepted"] = (found.usable, 1)
        dead, noisy = set(truth.dead_electrodes), set(truth.noisy_electrodes)
        flagged = {each for fault in FAULTY for each in found.electrodes_that_are(fault)}
        for fault, real in (("dead", dead), ("noisy", noisy)):
            named = real & set(found.electrodes_that_are(fault))
            scores[f"{fault} electrodes found"] = (len(named), len(real))
        # Every false flag counts, but only against electrodes that fire or evoke spikes.
        wrong = flagged - dead - noisy
        lively = set(found.electrodes_that_are("active"))
        lively |= {site.electrode for site in found.sites if site.responsive}
        scores["responsive electrodes flagged"] = (len(wrong), len(lively - dead - noisy | wrong))
        if not found.wiring:
            return scores
        scores["blanking covers the artifacts"] = (
            found.wiring.blank_us >= truth.artifact_tail_us,
            1,
        )
        alarms = caught = 0
        halved = np.random.default_rng(seed).choice(found.wiring.encoding, checks).tolist()
        for turn, site in enumerate(halved):
            array.rest(REST_US)
            alarms += not check_drift(array, ledger, record(), found, seed=2 * turn).passed
            truth.scale_site(site, 0.5)
            array.rest(REST_US)
            caught += site in check_drift(array, ledger, record(), found, seed=2 * turn + 1).changed
            truth.scale_site(site, 2)
        scores["halved sites named"] = (caught, checks)
        scores["false alarms"] = (alarms, checks)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cultures", type=int, default=40)
    parser.add_argument(
        "--first-seed", type=int, default=1000, help="seeds below 1000 were tuned on"
    )
    parser.add_argument("--checks", type=int, default=3, help="of each sort, for each culture")
    parser.add_argument("--evoked-gain", type=float, default=1.0)
    parser.add_argument("--out", type=Path, default=Path("out/calibration_accuracy.json"))
    given = parser.parse_args()

    held, cases = Counter(), Counter()
    for seed in track(range(given.first_seed, given.first_seed + given.cultures), "Cultures"):
        with tempfile.TemporaryDirectory() as records:
            scores = score(seed, given.checks, {"evoked_gain": given.evoked_gain}, Path(records))
        for name, (count, of) in scores.items():
            held[name] += int(count)
            cases[name] += of
    for name in +cases:
        low, high = binomtest(held[name], cases[name]).proportion_ci()
        share = f"{held[name] / cases[name]:.1%} (95% interval {low:.1%} to {high:.1%})"
        print(f"{name:32}{held[name]:5} of {cases[name]:<6}{share}")
    results = {name: {"count": held[name], "of": cases[name]} for name in cases}
    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.write_text(json.dumps({"settings": vars(given), **results}, indent=1, default=str))


if __name__ == "__main__":
    main()
