"""A trained pixel agent: its dense network, its file, and its seat at a table. No torch."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numba import njit
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError, safe_open

from bioloop.errors import InputError
from bioloop.games.pong.engine import HELD, Engine, Ints
from bioloop.games.pong.view import HALVED, Cells, Input, View
from bioloop.settings import Settings, parse
from bioloop.storage import require_version

Weights = NDArray[np.float32]

SHIPPED = Path(__file__).with_name("shipped")
AGENT_FILE = "agent.safetensors"
FORMAT_VERSION = 1
MAX_FRAME_SKIP = 100
ACTION_NAMES = ("up", "down", "stay")


class Senses(Settings):
    """How an agent saw the game in training, and so how it must see it in play."""

    input: Input
    frame_skip: int = Field(ge=1, le=MAX_FRAME_SKIP)
    shape: tuple[int, int]


def pack(kind: str, about: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    header = json.dumps({"format_version": FORMAT_VERSION, **about}, allow_nan=False)
    return safetensors.numpy.save(dict(arrays), {f"bioloop-pong-{kind}": header})


def unpack(kind: str, path: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        with safe_open(path, "numpy") as file:
            about = dict(json.loads(file.metadata()[f"bioloop-pong-{kind}"]))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a Pong {kind}: {error}") from None
    require_version(about.get("format_version"), FORMAT_VERSION, path)
    return about, arrays


@dataclass(frozen=True, eq=False)
class Agent:
    """ReLU layers, then a softmax over up, down and perhaps stay."""

    weights: Sequence[Weights]
    """By layer, each with a row for every input and a column for every unit."""
    biases: Sequence[Weights]
    senses: Senses
    origin: Mapping[str, Any]
    """The seed, steps and settings that made it."""

    @classmethod
    def load(cls, folder: str | os.PathLike[str] = SHIPPED) -> "Agent":
        path = Path(folder) / AGENT_FILE
        about, arrays = unpack("agent", path)
        try:
            weights, biases = (
                [arrays[f"{name}.{layer}"].astype(np.float32) for layer in range(len(arrays) // 2)]
                for name in ("weights", "biases")
            )
            agent = cls(weights, biases, parse(Senses, about["senses"]), dict(about["origin"]))
            sizes = [agent.senses.shape[0] * agent.senses.shape[1], *map(len, biases)]
            if (
                [layer.shape for layer in weights] != list(pairwise(sizes))
                or any(layer.ndim != 1 for layer in biases)
                or sizes[-1] not in (2, 3)
            ):
                raise ValueError("its layers do not fit together")
            if not all(a.dtype == np.float16 and np.isfinite(a).all() for a in arrays.values()):
                raise ValueError("its weights are not finite 16-bit numbers")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return agent

    def to_bytes(self) -> bytes:
        arrays = {
            f"{name}.{layer}": array.astype(np.float16)
            for name, layers in (("weights", self.weights), ("biases", self.biases))
            for layer, array in enumerate(layers)
        }
        return pack("agent", {"senses": self.senses.model_dump(), "origin": self.origin}, arrays)

    def forward(self, cells: Cells) -> list[Weights]:
        """For each game: every hidden layer's activations, then the actions' probabilities."""
        sums = _sparse_layer(cells, self.weights[0], self.biases[0])
        layers = []
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            layers.append(np.maximum(sums, 0, out=sums))
            sums = sums @ weights
            sums += biases
        _softmax(sums)
        return [*layers, sums]


class Seat:
    """An agent playing one side of an engine's games, wherever that paddle is `HELD`."""

    def __init__(self, agent: Agent, engine: Engine, side: int) -> None:
        self.agent, self._engine, self._side = agent, engine, side
        self.view = View(engine, agent.senses.input, side)
        if self.view.shape != agent.senses.shape:
            rows, columns = agent.senses.shape
            raise InputError(
                f"the agent was trained with pong.width_px = {columns * HALVED} and "
                f"pong.height_px = {rows * HALVED}, and cannot see any other field"
            )

    def begin(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.view.forget()
        self.decide()
        # Loads a compiled kernel now, rather than when a viewer first asks.
        self.thought()

    def decide(self) -> None:
        self._cells = self.view.look()
        self._layers = self.agent.forward(self._cells)
        lots = self._rng.random(len(self._cells))
        self._actions = choose(self._layers[-1], lots)
        ours = self._engine.drivers[:, self._side] == HELD
        np.copyto(self._engine.actions[:, self._side], self._actions, where=ours)
        self.ticks_left = self.agent.senses.frame_skip

    def thought(self) -> dict[str, Any]:
        """The first game's latest decision. A left player's `input` is mirrored."""
        *hidden, probabilities = (layer[0] for layer in self._layers)
        return {
            "input": self.view.image(self._cells[0]),
            "hidden": hidden,
            "probabilities": probabilities,
            "action": int(self._actions[0]),
        }


@njit(cache=True)
def _sparse_layer(cells: Cells, weights: Weights, biases: Weights) -> Weights:
    sums = np.empty((len(cells), len(biases)), np.float32)
    for game in range(len(cells)):
        for unit in range(len(biases)):
            sums[game, unit] = biases[unit]
        for index in range(cells.shape[1]):
            cell = cells[game, index]
            if cell == 0:
                break
            pixel, sign = abs(cell) - 1, np.float32(1 if cell > 0 else -1)
            for unit in range(len(biases)):
                sums[game, unit] += sign * weights[np.uint64(pixel), unit]
    return sums


@njit(cache=True)
def _softmax(logits: Weights) -> None:
    for row in logits:
        top, total = row.max(), np.float32(0)
        for action in range(len(row)):
            row[action] = np.exp(row[action] - top)
            total += row[action]
        for action in range(len(row)):
            row[action] /= total


@njit(cache=True)
def choose(probabilities: Weights, lots: NDArray[np.float64]) -> Ints:
    """Samples each game's action, given a number from 0 to 1 for each."""
    actions = np.zeros(len(lots), np.int64)
    for game, lot in enumerate(lots):
        for action in range(probabilities.shape[1] - 1):
            lot -= probabilities[game, action]
            actions[game] += lot >= 0
    return actions
