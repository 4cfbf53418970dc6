"""The experiments of Neuwirth and Riley, each arm for the same number of steps.

As in the paper, an arm has a 2-pixel ball, the paper's input, one layer of 200 and the consistently
tracking opponent, unless it says otherwise. Every agent then plays 100 fresh games against each
tracking opponent. The same command goes on where it stopped. Results go to out/.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bioloop.agent.curve import measures
from bioloop.agent.match import PongMatch
from bioloop.agent.recipe import make_recipe
from bioloop.agent.trainer import Trainer
from bioloop.storage import write_atomically

BASELINE = {"pong.ball_px": 2, "input": "paper", "opponents": "consistent"}
TRACKERS = ("consistent", "partial")
GAMES, FRESH_SEED = 100, 10**6


def experiments(recipe):
    """The paper's own rate is steady, and ours falls."""
    rate = make_recipe({"recipe": recipe}).learning_rate
    big_ball = {"pong.ball_px": 6, "opponents": "partial"}
    return {
        "Opponent": {
            "consistent": {},
            "partial": {"opponents": "partial"},
            "both": {"opponents": TRACKERS},
            "hit practice": {"opponents": "practice"},
        },
        "Learning rate": {
            "falling": {"halving_steps": make_recipe({}).halving_steps},
            "steady": {"halving_steps": 0},
            "steady, ten times higher": {"halving_steps": 0, "learning_rate": 10 * rate},
        },
        "Hidden layers": {
            "-".join(map(str, hidden)): {"hidden": hidden}
            for hidden in ([200], [50], [300], [200, 100], [200, 200, 100])
        },
        "Ball, against partial": {
            "2 px": {"opponents": "partial"},
            "6 px": big_ball,
            "6 px, the paper's recipe": big_ball | {"recipe": "paper"},
        },
    }


def run(recipe, seed, steps):
    trainer, began_s = Trainer(recipe, seed), time.process_time()
    while trainer.steps < steps:
        trainer.learn()
    millions, counts = trainer.curve.pooled(16)
    found = {"cpu_s": time.process_time() - began_s, "millions": millions.tolist()}
    found["hit_rate"] = measures(counts.sum(1))["hit_rate"].tolist()
    for opponent in TRACKERS:
        fresh = GAMES, FRESH_SEED + seed, recipe.pong
        found[opponent] = PongMatch(opponent, trainer.agent(), *fresh, at_once=GAMES).play()
    return found


def report(results, folder):
    lines = ["| Experiment | Arm | Points against consistent | Against partial | CPU s |"]
    lines.append("|---|---|---|---|---|")
    figure = Figure((10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True).flat
    for axes, (title, arms) in zip(panels, results.items(), strict=True):
        for index, (name, runs) in enumerate(arms.items()):
            points = [[one[other]["mean_points"][1] for one in runs] for other in TRACKERS]
            cells = [f"{np.mean(p):.1f} ({min(p):.1f} to {max(p):.1f})" for p in points]
            cpu_s = np.mean([one["cpu_s"] for one in runs])
            lines.append(f"| {title} | {name} | {' | '.join(cells)} | {cpu_s:.0f} |")
            for one in runs:
                label = name if one is runs[0] else None
                axes.plot(one["millions"], one["hit_rate"], f"C{index}", lw=1.2, label=label)
        axes.set(title=title, xlabel="Million steps", xlim=0, ylim=(0, 1))
        axes.set_ylabel("Share of balls returned in training")
        axes.legend(loc="upper left", fontsize="small", ncols=2)
        axes.grid(alpha=0.3)
    figure.savefig(folder / "experiments.png", dpi=90)
    (folder / "experiments.md").write_text("\n".join(lines) + "\n")
    print("\n".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000_000, help="of each arm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--recipe", choices=["best", "paper"], default="best")
    parser.add_argument("--out", type=Path, default=Path("out/agent_experiments"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    path, results = arguments.out / "runs.json", {}
    runs = json.loads(path.read_text()) if path.exists() else {}
    for seed in arguments.seeds:
        for title, arms in experiments(arguments.recipe).items():
            for name, changes in arms.items():
                recipe = make_recipe(BASELINE | {"recipe": arguments.recipe} | changes)
                key = f"{seed} {arguments.steps} {recipe.model_dump_json()}"
                if key not in runs:
                    print(f"Seed {seed}. {title}: {name}", flush=True)
                    runs[key] = run(recipe, seed, arguments.steps)
                    write_atomically(path, json.dumps(runs).encode())
                results.setdefault(title, {}).setdefault(name, []).append(runs[key])
    report(results, arguments.out)


if __name__ == "__main__":
    main()
