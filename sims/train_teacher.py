"""Trains the teachers that ship with the presets, and scores them on fresh games."""

import argparse
from contextlib import closing

import torch

from bioloop.calibration.teacher import SHIPPED, file_name, train_teacher
from bioloop.games.pong.env import pong_game
from bioloop.learning.checkpoint import save_weights
from bioloop.session.request import resolve

STEP_US = 100_000

argparse.ArgumentParser(description=__doc__).parse_args()
settings = resolve("pong", {}).settings
game = pong_game(settings.pong, 0)
teacher = train_teacher(game, STEP_US, settings.ppo.gamma, lambda _: None)
path = SHIPPED / file_name(game, STEP_US, settings.ppo.gamma)
save_weights(path, teacher.state_dict())

hits = misses = 0
with torch.no_grad(), closing(game.make_batch(256, STEP_US, False)) as games:
    observations = games.reset(seed=1)[0]
    for _ in range(1500):
        actions = teacher(torch.from_numpy(observations)).argmax(1).numpy()
        observations, *_, info = games.step(actions)
        hits, misses = hits + info["hit"].sum(), misses + info["miss"].sum()
print(f"{path.name}: {hits / (hits + misses):.1%} of {hits + misses:.0f} balls")
