"""Steps a second on one core, observations included, beside ale-py's Pong. Takes about 20 s.

Needs the atari extra. Run it on a quiet machine. Results go to out/.
"""

import argparse
import json
import os
import platform
import time
from itertools import cycle
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import ale_py
import gymnasium as gym
import numpy as np

from bioloop.agent.recipe import make_recipe
from bioloop.agent.trainer import Trainer
from bioloop.games.pong.env import PongBatch, PongEnv

BATCH, TURNS = 256, 5


def one_game(env, actions=(0, 1), prepare=lambda observation: observation):
    moves = np.random.default_rng(0).choice(actions, 200).tolist()
    env.reset(seed=0)

    def work():
        for move in moves:
            observation, _, over, cut, _ = env.step(move)
            prepare(observation)
            if over or cut:
                env.reset()
        return len(moves)

    return work


def batch(games):
    moves = cycle(np.random.default_rng(0).integers(0, 2, (1000, games.num_envs)))
    games.reset(seed=0)
    return lambda: len(games.step(next(moves))[0])


def atari():
    """Grey frames, cropped, halved, binarised and differenced: 80 x 80, as in the paper."""
    gym.register_envs(ale_py)
    env, last = gym.make("ALE/Pong-v5", obs_type="grayscale").unwrapped, np.zeros((80, 80), np.int8)

    def prepare(frame):
        nonlocal last
        before, last = last, (frame[34:194:2, ::2] > 110).view(np.int8)
        return last - before

    return one_game(env, (2, 3), prepare)


def training():
    trainer = Trainer(make_recipe({}), 0)

    def work():
        before = trainer.steps
        trainer.learn()
        return trainer.steps - before

    return work


def rate(work, seconds):
    """Steps a second of wall time, and of CPU time."""
    steps, began_s, began_cpu_s = 0, time.perf_counter(), time.process_time()
    while (wall_s := time.perf_counter() - began_s) < seconds:
        steps += work()
    return steps / wall_s, steps / (time.process_time() - began_cpu_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.5, help="of each case")
    parser.add_argument("--out", type=Path, default=Path("out/pong_speed.json"))
    arguments = parser.parse_args()
    results = {"platform": platform.platform(), "load": os.getloadavg()[0]}
    cases = {
        "ale-py, 80 x 80 difference": atari(),
        "one game, 96 x 80 difference": one_game(PongEnv(pixels="whole")),
        "one game, six numbers": one_game(PongEnv()),
        f"{BATCH} games, sparse difference": batch(PongBatch(BATCH, pixels="whole")),
        f"{BATCH} games, six numbers": batch(PongBatch(BATCH)),
        "training the default agent": training(),
    }
    for work in cases.values():
        work()
    # The cases take turns, so that a busy moment does not fall on one alone.
    rates = [
        [rate(work, arguments.seconds / TURNS) for work in cases.values()] for _ in range(TURNS)
    ]
    print(f"{'Steps a second':32}{'Wall time':>12}{'CPU time':>12}")
    for name, (by_wall, by_cpu) in zip(cases, np.median(rates, 0), strict=True):
        results[name] = {"steps_per_s": round(by_wall), "steps_per_cpu_s": round(by_cpu)}
        print(f"{name:32}{by_wall:12,.0f}{by_cpu:12,.0f}")
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
