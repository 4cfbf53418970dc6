"""Trains the default agent on fresh seeds, then plays 100 fresh games against each tracker.

The saved agent is the one that plays. Results go to out/.
"""

import argparse
import json
import tempfile
from pathlib import Path

from bioloop.agent.match import PongMatch
from bioloop.agent.train import train

GAMES, FRESH_SEED = 100, 10**6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--recipe", choices=["best", "paper"], default="best")
    parser.add_argument("--out", type=Path, default=Path("out/agent_target.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    results = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"recipe": arguments.recipe}
            found = train(folder, steps=arguments.steps, seed=seed, settings=settings)
            if found["stop_reason"] != "completed":
                raise SystemExit(found["stop_reason"])
            found = {key: found[key] for key in ("seed", "steps", "updates", "cpu_s", "wall_s")}
            for opponent in ("partial", "consistent"):
                match = PongMatch(opponent, folder, GAMES, FRESH_SEED + seed, at_once=GAMES)
                found[opponent] = match.play()
        results.append(found)
        print(json.dumps(found), flush=True)
        arguments.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
