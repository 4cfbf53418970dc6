"""PPO with no pretraining on simulated cultures, and the controls that must not learn."""

import argparse
from pathlib import Path

from pong_runs import FROM_SCRATCH, in_stages, outcomes, save, scratch_home

# The same dish with artifacts that outlast a blank which is held at its usual length.
LEAK = {"driver.artifact_tail_scale": 4, "stimulation.blank_ms": 4}
CONTROLS = {
    "unresponsive": ("unresponsive", {}),
    "empty": ("empty", {}),
    "time-shuffled": ("mature", {"ppo.decoder_ablation_mode": "shuffled"}),
    "planted leak": ("unresponsive", LEAK),
}


def train(kind, seed, settings, balls, enough, hours):
    """The share of the last `balls` hit in play, each half hour until it is `enough`."""
    marks, options = range(30, hours * 60 + 1, 30), {"settings": FROM_SCRATCH | settings}
    curve = {}
    with scratch_home():
        for minutes, summary in in_stages(marks, seed, array=f"sim:{kind}:{seed}", **options):
            last = outcomes(summary)[-balls:]
            curve[minutes] = round(sum(last) / len(last), 3)
            if curve[minutes] >= enough:
                break
    return curve


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="*", default=range(101, 106))
parser.add_argument("--controls", nargs="*", choices=CONTROLS, default=list(CONTROLS))
parser.add_argument("--hours", type=int, default=6)
parser.add_argument("--out", type=Path, default=Path("out/pong_from_scratch.json"))
arguments = parser.parse_args()

runs = {f"mature:{seed}": ("mature", seed, {}, 200, 0.6) for seed in arguments.seeds}
runs |= {name: (CONTROLS[name][0], 101, CONTROLS[name][1], 500, 0.4) for name in arguments.controls}
results = {}
for name, run in runs.items():
    results[name] = curve = train(*run, arguments.hours)
    print(
        f"{name}: {curve[max(curve)]:.0%} after {max(curve)} minutes of play "
        f"(at best {max(curve.values()):.0%})",
        flush=True,
    )
    save(arguments.out, results)
