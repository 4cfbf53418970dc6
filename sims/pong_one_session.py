"""Calibration, pretraining and play in 20 culture-minutes, then 200 balls with frozen weights."""

import argparse
from pathlib import Path
from statistics import median

from pong_runs import frozen_score, outcomes, play, save, scratch_home

from bioloop.calibration.procedure import planned_minutes
from bioloop.calibration.settings import CalibrationSettings
from bioloop.culture.model import Culture
from bioloop.session.cultures import SIMULATED_CULTURE

BUDGET_MINUTES, BALLS, DRIFT_MINUTES = 20, 200, 45


def session(array, seed, settings=None):
    minutes = BUDGET_MINUTES - planned_minutes(CalibrationSettings())
    summary = play(minutes // 0.1 * 0.1, array=array, seed=seed, settings=settings)
    if summary.culture_minutes > BUDGET_MINUTES:
        raise SystemExit(f"{array} took {summary.culture_minutes} culture-minutes")
    return summary


def scores(seed):
    summary = session(f"sim:mature:{seed}", seed)
    found = {"as fitted": frozen_score(summary.directory, BALLS, seed)}
    dish = Culture.load(summary.directory / SIMULATED_CULTURE)
    dish.rest(DRIFT_MINUTES * 60_000_000)
    dish.save(summary.directory / SIMULATED_CULTURE)
    found[f"after {DRIFT_MINUTES} minutes of drift"] = frozen_score(summary.directory, BALLS, seed)
    weak = session(f"sim:mature:{seed}", seed, {"driver.evoked_gain": 0.5})
    return found | {"half the evoked gain": frozen_score(weak.directory, BALLS, seed)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 111))
parser.add_argument("--out", type=Path, default=Path("out/pong_one_session.json"))
arguments = parser.parse_args()

results = {}
for seed in arguments.seeds:
    with scratch_home():
        for condition, score in scores(seed).items():
            results.setdefault(condition, []).append(score)
            print(f"seed {seed}, {condition}: {score:.1%}", flush=True)
for kind in ("unresponsive", "empty"):
    for seed in arguments.seeds[:3]:
        with scratch_home():
            balls = outcomes(play(20, array=f"sim:{kind}:{seed}", seed=seed, frozen=True))
        results.setdefault(kind, []).append(sum(balls) / len(balls))
for condition, found in results.items():
    print(
        f"{condition}: median {median(found):.1%}, {min(found):.1%} to {max(found):.1%}; "
        f"{sum(score >= 0.85 for score in found)} of {len(found)} reach 85%"
    )
save(arguments.out, results)
