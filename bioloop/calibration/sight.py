"""Teaches an encoder that is given only frames to find the game's scalars in them."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from bioloop.calibration.teacher import Teacher
from bioloop.games.game import Batch
from bioloop.learning.offline import sample
from bioloop.policy.networks import Encoder

_FRAMES_PER_STEP = 32
_LEARNING_RATE = 1e-2


def learn_to_see(
    encoder: Encoder,
    teacher: Teacher,
    games: Batch,
    scalars: int,
    steps: int,
    seed: int,
    report: Callable[[float], None],
) -> nn.Linear:
    """Trains the CNN in place, with no twin. Returns the map from its output to the scalars."""
    assert encoder.cnn
    readout = nn.Linear(encoder.inputs, scalars)
    encoder.cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.Adam([*encoder.cnn.parameters(), *readout.parameters()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, steps, pct_start=0.15, anneal_strategy="linear"
    )
    observed = games.reset(seed=seed)[0]
    for step in range(steps):
        observations = torch.as_tensor(observed, dtype=torch.float32)
        some = observations[torch.randint(len(observations), (_FRAMES_PER_STEP,))]
        found = readout(encoder.see(some).view(len(some), -1, encoder.inputs))
        optimizer.zero_grad()
        # Not squared: some frames cannot show a speed, and those must not blur the rest.
        functional.l1_loss(found, some[:, None, :scalars].expand_as(found)).backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            observed = games.step(sample(teacher(observations) / 2).numpy())[0]
        report((step + 1) / steps)
    encoder.cnn.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return readout
