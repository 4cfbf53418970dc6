"""Hit rate against culture-minutes: the twin beside PPO from scratch, on the same cultures."""

import argparse
import json
import math
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from pong_runs import FROM_SCRATCH, frozen_score, in_stages, save, scratch_home

from bioloop import PPOConfig

TARGET, BALLS = 0.8, 100
# Each method's options, and the minutes of play at which a copy of its dish is scored.
METHODS = {
    "Calibration and twin": ({}, [0.01, 5, 16]),
    "PPO from scratch, tuned": (
        {"settings": FROM_SCRATCH},
        [15, 30, 45, 60, 75, 90, 120, 150, 180, 240, 300, 420, 600],
    ),
    "PPO from scratch, doom-neuron's documented settings": (
        {"settings": FROM_SCRATCH, "ppo": PPOConfig(encoder_use_cnn=False)},
        [60, 120, 240, 360, 480, 600],
    ),
}
COLOURS = ("#0072B2", "#E69F00", "#666666")


def curve(method, seed):
    """PPO from scratch gets calibration's choice of electrodes, and is not charged for it."""
    options, marks = METHODS[method]
    pretrained, points, calibration_minutes = not options, [], None
    with scratch_home():
        for minutes, summary in in_stages(marks, seed, array=f"sim:mature:{seed}", **options):
            if calibration_minutes is None:
                calibration_minutes = pretrained * (summary.culture_minutes - minutes)
            score = frozen_score(summary.directory, BALLS, seed)
            points.append((round(minutes + calibration_minutes, 2), score))
            if score >= TARGET and not pretrained:
                break
    return points


def minutes_to_target(points):
    """Interpolated between scorings; infinite if it was never reached."""
    for index, (minutes, score) in enumerate(points):
        if score >= TARGET:
            if not index:
                return minutes
            before, lower = points[index - 1]
            return before + (minutes - before) * (TARGET - lower) / (score - lower)
    return math.inf


def draw(results, path):
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    for (method, curves), colour in zip(results.items(), COLOURS, strict=True):
        for index, points in enumerate(curves.values()):
            minutes, scores = zip(*points, strict=True)
            label = None if index else f"{method} ({len(curves)} cultures)"
            axes.plot(minutes, [100 * s for s in scores], ".-", c=colour, lw=1, label=label)
    for level, name in ((100 * TARGET, "target"), (17, "chance")):
        axes.axhline(level, c="black", lw=0.7, ls=":")
        axes.text(2.05, level + 1, name, fontsize=9)
    axes.set(xscale="log", xlim=(2, 700), ylim=(0, 102), xlabel="Minutes on the culture")
    axes.set(ylabel=f"Balls hit of {BALLS}, weights frozen (%)", title="Pong on simulated cultures")
    axes.set_xticks(ticks := [3, 10, 30, 100, 300, 600], map(str, ticks))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 104))
parser.add_argument("--out", type=Path, default=Path("out/pong_curves.json"), help="Resumed.")
arguments = parser.parse_args()

results = json.loads(arguments.out.read_text()) if arguments.out.exists() else {}
for method in METHODS:
    curves = results.setdefault(method, {})
    for seed in arguments.seeds:
        if str(seed) not in curves:
            curves[str(seed)] = curve(method, seed)
            print(f"{method}, seed {seed}: {curves[str(seed)]}", flush=True)
            save(arguments.out, results)
draw(results, arguments.out.with_suffix(".png"))
medians = {m: median(map(minutes_to_target, curves.values())) for m, curves in results.items()}
for method, minutes in medians.items():
    longest = METHODS[method][1][-1]
    bound, minutes = ("over ", longest) if minutes == math.inf else ("", minutes)
    ratio = minutes / medians["Calibration and twin"]
    print(f"{method}: median {bound}{minutes:.1f} minutes to {TARGET:.0%}, {bound}{ratio:.1f}x")
