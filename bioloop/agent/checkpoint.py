"""A training run's folder. Each file is replaced whole, and the checkpoint alone resumes it."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioloop.agent.recipe import Recipe
from bioloop.agent.trainer import Trainer
from bioloop.errors import InputError
from bioloop.games.pong.agent import AGENT_FILE, Agent, pack, unpack
from bioloop.games.pong.settings import NAMED, player_name
from bioloop.settings import parse
from bioloop.storage import write_atomically

CHECKPOINT = "checkpoint.safetensors"
_RIVAL = "opponent"


def save(trainer: Trainer, folder: Path) -> None:
    if trainer.rival:
        (folder / _RIVAL).mkdir(exist_ok=True)
        write_atomically(folder / _RIVAL / AGENT_FILE, trainer.rival.to_bytes())
    agent, arrays = trainer.agent(), trainer.arrays() | {"curve": trainer.curve.counts}
    about = {"updates": trainer.updates, "rng": trainer.rng.bit_generator.state}
    about |= {"crc32": _checksum(arrays), **agent.origin}
    write_atomically(folder / CHECKPOINT, pack("checkpoint", about, arrays))
    write_atomically(folder / AGENT_FILE, agent.to_bytes())
    write_atomically(folder / "curve.csv", trainer.curve.to_csv())
    if trainer.steps:
        write_atomically(folder / "curve.png", trainer.curve.to_png())


def load(folder: Path) -> Trainer:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise InputError(f"cannot resume {folder}: it holds no {CHECKPOINT}")
    about, arrays = unpack("checkpoint", path)
    try:
        if about["crc32"] != _checksum(arrays):
            raise ValueError("its numbers have changed")
        recipe = parse(Recipe, about["recipe"])
        has_rival = any(player_name(name) not in NAMED for name in recipe.opponents)
        trainer = Trainer(recipe, about["seed"], Agent.load(folder / _RIVAL) if has_rival else None)
        for name, array in trainer.arrays().items():
            np.copyto(array, arrays[name], "no")
        trainer.steps, trainer.updates = int(about["steps"]), int(about["updates"])
        trainer.rng.bit_generator.state, trainer.curve.counts = about["rng"], arrays["curve"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot resume from {path}, which is damaged: {error}") from None
    return trainer


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum
