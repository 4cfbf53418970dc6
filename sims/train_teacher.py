"""Trains the teachers and the CNN that ship with the presets, and scores them on fresh games."""

import argparse
from contextlib import closing

import numpy as np
import torch

from bioloop.calibration.sight import GAMES, Sight, sight_name, train_sight
from bioloop.calibration.teacher import SHIPPED, file_name, find_teacher, train_teacher
from bioloop.games.match import Match, hit_rate
from bioloop.learning.checkpoint import save_weights
from bioloop.policy.networks import Networks, Shape
from bioloop.session.game_choice import checked_game
from bioloop.session.request import resolve

STEP_US = 100_000
NO_FRAMES = {"ppo.encoder_use_cnn": False}
TEACHERS = {
    "pong": ("pong", {}),
    "cartpole": ("gym", {}),
    "basic": ("doom", NO_FRAMES),
    "defend_the_center": ("doom", NO_FRAMES | {"doom.scenario": "defend_the_center"}),
}


def train_pongs_sight():
    """Scored by the teacher, playing from the scalars that the CNN reads off the frames."""
    request = resolve("pong-pixels", {})
    game, config = checked_game(request), request.settings.ppo
    teacher = find_teacher(game, STEP_US, config.gamma, lambda _: None)
    networks = Networks(config, Shape(game.scalars, *game.frame_shape, 1, 1, game.actions))
    sight, path = Sight(networks), SHIPPED / sight_name(networks, game, STEP_US, config.gamma)
    train_sight(sight, teacher, game.make_batch(GAMES, STEP_US, True), lambda _: None)
    save_weights(path, sight.state_dict())
    games, balls = game.make_batch(GAMES, STEP_US, True), np.zeros(2)
    seen = games.reset(seed=1)[0]
    for _ in range(400):
        seen, *_, info = games.step(teacher(sight(torch.from_numpy(seen))).argmax(1).numpy())
        balls += info["hit"].sum(), info["miss"].sum()
    print(f"pong-pixels: {path.name}, {hit_rate(*balls):.1%} of {balls.sum():.0f} balls hit")


parser = argparse.ArgumentParser(description=__doc__)
every = [*TEACHERS, "pong-pixels"]
parser.add_argument("--games", nargs="+", choices=every, default=every)
for name in parser.parse_args().games:
    if name == "pong-pixels":
        train_pongs_sight()
        continue
    request = resolve(*TEACHERS[name])
    game, gamma = (
        checked_game(request),
        request.settings.pretrain.discount(request.settings.ppo.gamma),
    )
    teacher = train_teacher(game, STEP_US, gamma, lambda _: None)
    path = SHIPPED / file_name(game, STEP_US, gamma)
    save_weights(path, teacher.state_dict())
    with torch.no_grad(), closing(game.make_env(STEP_US)) as env:
        match = Match(env, seed=1)
        while len(match.scores) < 20:
            match.step(int(teacher(torch.from_numpy(match.observation)[None]).argmax()))
    hits = hit_rate(match.tally["hit"], match.tally["miss"])
    balls = "" if hits is None else f", {hits:.1%} of balls hit"
    print(f"{name}: {path.name}, mean score {np.mean(match.scores):.1f}{balls}")
