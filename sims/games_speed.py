"""DOOM at 35 ticks a second while the learner trains, and a PPO update beside plain eager torch.

Run it on a quiet machine with two cores. Results go to out/.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import bioloop
from bioloop.learning.checkpoint import Checkpoint
from bioloop.learning.joint import Step, make_optimizer, update
from bioloop.learning.trainer import Trainer
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges
from bioloop.storage import using_home

DOOM = Shape(59, 60, 80, sites=8, readouts=48, actions=54)
# Updates are asked for faster than they can be made, so that the learner is always at work.
REAL_TIME = {
    "tick_hz": 35,
    "doom.scenario": "defend_the_center",
    "pretrain.method": "off",
    "episode_rest_s": 0,
    "feedback.trigger": "none",
    "ppo.steps_per_update": 64,
    "ppo.batch_size": 64,
    "ppo.num_epochs": 25,
    "ppo.device": "cpu",
}


def real_time(seconds):
    with tempfile.TemporaryDirectory() as folder, using_home(Path(folder)):
        summary = bioloop.run("doom", minutes=seconds / 60, seed=0, settings=REAL_TIME)
        updates = bioloop.load_session(summary.directory).events_of("update")["detail"].to_pylist()
    assert summary.completed and not summary.learner_failure, summary
    busy_s = sum(json.loads(detail)["seconds"] for detail in updates)
    return {
        "ticks": summary.ticks,
        "late_ticks": summary.late_ticks,
        "ticks_per_s": round((summary.ticks - summary.late_ticks) / summary.play_minutes / 60, 2),
        "episodes": summary.episodes,
        "updates": summary.updates,
        "learner_busy": round(busy_s / summary.wall_s, 2),
        "response": summary.timing["response"],
    }


def update_speed(turns, device):
    """The same steps, weights and minibatches of 256, on one thread. The two take turns."""
    config = bioloop.PPOConfig(steps_per_update=1024, num_epochs=1, device=device)
    plain, ours, rng = Networks(config, DOOM), Networks(config, DOOM), np.random.default_rng(0)
    ranges = Ranges(np.repeat([4.0, 1.0], DOOM.sites), np.repeat([36.0, 1.5], DOOM.sites))
    player, steps = Player(plain, ranges, 100_000, 0, False), []
    for _ in range(config.steps_per_update + 1):
        player.encode(rng.random(DOOM.observed, np.float32))
        action = player.decode(rng.poisson(1, DOOM.readouts))
        steps.append(Step(player.experience(), action, rng.normal(), False))
    trainer, optimizer = Trainer(Checkpoint(ours), 1), make_optimizer(plain)

    def timed(work):
        with seeded(0):
            began_s = time.perf_counter()
            work()
            return time.perf_counter() - began_s

    works = lambda: update(plain, optimizer, steps), lambda: trainer.update(steps)
    eager_s, ours_s = np.median([[timed(work) for work in works] for _ in range(turns)], 0)
    flat = [torch.nn.utils.parameters_to_vector(one.parameters()).detach() for one in (plain, ours)]
    return {
        "device": trainer.device.type,
        "eager_s": round(eager_s, 3),
        "ours_s": round(ours_s, 3),
        "speedup": round(eager_s / ours_s, 2),
        "mean_weight_difference": float((flat[0] - flat[1]).abs().mean()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of DOOM; 0 leaves it out")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, default=Path("out/games_speed.json"))
    arguments = parser.parse_args()
    results = {"update": update_speed(arguments.turns, arguments.device)}
    if arguments.seconds:
        results["real_time"] = real_time(arguments.seconds)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(results, indent=1))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
