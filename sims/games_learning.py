"""Scores each game through simulated cultures, beside its controls. Results go to out/."""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy import stats

import bioloop
from bioloop.games.match import Match
from bioloop.session.game_choice import checked_game
from bioloop.session.request import resolve
from bioloop.storage import using_home

FEATURES = {"ppo.encoder_use_cnn": False}
FROM_SCRATCH = {
    "pretrain.method": "off",
    "ppo.learning_rate": 5e-3,
    "ppo.encoder_learning_rate_scale": 0.5,
    "ppo.clip_epsilon": 0.3,
    "ppo.encoder_entropy_coef": 0.05,
    "ppo.gamma": 0.5,
    "ppo.steps_per_update": 512,
    "ppo.batch_size": 128,
}
# The preset, its settings, and minutes of live learning and of frozen evaluation.
CASES = {
    "basic": ("doom", FEATURES, 0, 3),
    "defend_the_center": ("doom", FEATURES | {"doom.scenario": "defend_the_center"}, 0, 5),
    "basic-no-twin": ("doom", FEATURES | FROM_SCRATCH, 60, 3),
    "cartpole": ("gym", {}, 0, 15),
    "pong-pixels": ("pong-pixels", {}, 0, 15),
}
BASELINE_EPISODES = 20


def interval(scores):
    """The mean and its 95% interval."""
    half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    mean = np.mean(scores)
    figures = {"mean": mean, "low": mean - half, "high": mean + half}
    return {name: round(float(value), 3) for name, value in figures.items()} | {"n": len(scores)}


def scored(summary):
    """By the ball in Pong, and otherwise by the episode."""
    if summary.hit_rate is not None:
        return interval([1] * summary.hits + [0] * summary.misses)
    ends = bioloop.load_session(summary.directory).events_of("episode_end")["detail"].to_pylist()
    return interval([json.loads(detail)["score"] for detail in ends])


def without_a_culture(preset, settings):
    game, rng = checked_game(resolve(preset, settings)), np.random.default_rng(0)
    with closing(game.make_env(100_000)) as env:

        def played(choose):
            match = Match(env, seed=0)
            while len(match.scores) < BASELINE_EPISODES:
                match.step(choose())
            return interval(match.scores)

        constants = [played(lambda action=action: action) for action in range(game.actions)]
        return {
            "random": played(lambda: int(rng.integers(game.actions))),
            "best_constant": max(constants, key=lambda figures: figures["mean"]),
        }


def through_a_culture(case, seed):
    preset, settings, learning_minutes, minutes = CASES[case]
    began_s, common = time.monotonic(), {"array": f"sim:mature:{seed}", "seed": seed, "fast": True}
    frozen = common | {"minutes": minutes, "frozen": True}
    if learning_minutes:
        trained = bioloop.run(preset, minutes=learning_minutes, settings=settings, **common)
        played = bioloop.run(preset, resume=trained.directory, **frozen)
        culture_minutes = trained.culture_minutes
    else:
        played = bioloop.run(preset, settings=settings, **frozen)
        culture_minutes = played.culture_minutes - played.play_minutes
    wall_s = time.monotonic() - began_s
    ablated = {"ppo.decoder_ablation_mode": "shuffled"}
    shuffled = bioloop.run(preset, resume=played.directory, settings=ablated, **frozen)
    assert played.completed and shuffled.completed, played.stop_detail + shuffled.stop_detail
    return {
        "seed": seed,
        "culture_minutes_before": round(culture_minutes, 2),
        "wall_s": round(wall_s),
        "played": scored(played),
        "shuffled": scored(shuffled),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("out/games_learning.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    rows = []

    def report(case, row):
        rows.append({"case": case} | row)
        print(json.dumps(rows[-1]), flush=True)
        arguments.out.write_text(json.dumps(rows, indent=1))

    with tempfile.TemporaryDirectory() as folder, using_home(Path(folder)):
        for case in arguments.cases:
            preset, settings, learning_minutes, _ = CASES[case]
            if preset != "pong-pixels" and not learning_minutes:
                report(case, without_a_culture(preset, settings))
            for seed in arguments.seeds:
                report(case, through_a_culture(case, seed))


if __name__ == "__main__":
    main()
