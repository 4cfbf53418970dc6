"""Trains the teachers that ship with the presets, and scores them on fresh games."""

import argparse
from contextlib import closing

import numpy as np
import torch

from bioloop.calibration.teacher import SHIPPED, file_name, train_teacher
from bioloop.games.match import Match, hit_rate
from bioloop.learning.checkpoint import save_weights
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

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--games", nargs="+", choices=TEACHERS, default=list(TEACHERS))
for name in parser.parse_args().games:
    request = resolve(*TEACHERS[name])
    game, gamma = checked_game(request), request.settings.ppo.gamma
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
