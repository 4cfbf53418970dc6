"""A session's whole path as a diagram: game, encoder, electrodes, spikes, decoder and action."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bioloop.dashboard.diagram import activations, column, lines
from bioloop.errors import InputError
from bioloop.learning.checkpoint import load_weights, version_path
from bioloop.policy.networks import Networks, Shape
from bioloop.record.manifest import read_manifest
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse
from bioloop.worker import Channel, ChannelClosed

_PONG_SCALARS = ("ball x", "ball y", "ball vx", "ball vy", "own paddle", "other paddle")


class Pathway:
    """Inputs, stimulation, counts and logits are the loop's own numbers.

    The loop's runtime keeps no hidden layers, so those come from the record's weights.
    """

    def __init__(self, directory: Path, manifest: dict[str, Any], actions: list[str]) -> None:
        torch.set_num_threads(1)
        self._directory, self._actions, self._wiring = directory, actions, manifest["wiring"]
        settings, sizes = parse(SessionSettings, manifest["settings"]), manifest["game_sizes"]
        rows, columns = sizes["frame"]
        electrodes = len(self._wiring["encoding"]), len(self._wiring["readout"])
        self._shape = Shape(sizes["scalars"], rows, columns, *electrodes, sizes["actions"])
        self._networks = Networks(settings.network_config, self._shape).requires_grad_(False)
        self._encodes = settings.fixed.encoder == "off"
        self._decodes = settings.fixed.decoder == "off"
        self._labels = _PONG_SCALARS if settings.game == "pong" else None
        self._version: int | None = None

    def describe(self, frame: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The diagram, which is the same object while the weights are, and its activations."""
        if frame["version"] != self._version:
            path = version_path(self._directory, frame["version"])
            load_weights(path, self._networks.acting_weights())
            self._version = frame["version"]
            self._diagram = self._draw(key=str(path))
        lit = activations(self._diagram["key"], self._values(frame), frame["action"])
        return self._diagram, lit | {"amplitudes_ua": _floats(frame["amplitudes_ua"]).tolist()}

    def _draw(self, key: str) -> dict[str, Any]:
        shape, encoder, decoder = self._shape, self._networks.encoder, self._networks.decoder
        columns: list[dict[str, Any]] = []
        between: list[dict[str, Any]] = []

        def add(drawn: dict[str, Any], weights: Tensor | None = None) -> None:
            """`weights` is as torch has it, with a row for each output."""
            if weights is not None:
                sources = columns[-1]["size"]
                between.append(lines(len(columns), _strongest(weights, drawn["size"], sources)))
            columns.append(drawn)

        if shape.frame_rows:
            sides = shape.frame_rows, shape.frame_columns
            add(column("Frame", "image", sides[0] * sides[1], shape=sides, by="convolutions"))
        if self._encodes and encoder.cnn:
            add(column("Features", "units", encoder.inputs))
        elif shape.scalars:
            add(column("Game", "units", shape.scalars, labels=self._labels))
        *layers, heads = _linear(encoder.trunk)
        for number, layer in enumerate(layers if self._encodes else (), 1):
            add(column(f"Encoder {number}", "units", layer.out_features), layer.weight)
        if not self._encodes:
            columns[-1]["by"] = "fixed rule"
        sites = column("Electrodes", "electrodes", shape.sites, labels=self._wiring["encoding"])
        add(sites | {"unit": "Hz", "by": "culture"}, heads.weight if self._encodes else None)
        spikes = column("Spikes", "units", shape.readouts, names=self._wiring["readout"])
        add(spikes | {"unit": "spikes", "by": None if self._decodes else "fixed rule"})
        for number, layer in enumerate(_linear(decoder.hidden) if self._decodes else (), 1):
            add(column(f"Decoder {number}", "units", layer.out_features), layer.weight)
        outputs = column("Action", "outputs", shape.actions, labels=self._actions)
        add(outputs, decoder.readout_weight() if self._decodes else None)
        return {"key": key, "columns": columns, "lines": between, "title": "From game to action"}

    def _values(self, frame: dict[str, Any]) -> list[Any]:
        shape, encoder = self._shape, self._networks.encoder
        observed = _floats(frame["observation"])
        values = [observed[shape.scalars :]] if shape.frame_rows else []
        if self._encodes:
            seen = encoder.see(observed[None])[0, : encoder.inputs]
            values += [seen, *_hidden(encoder.trunk, seen)]
        elif shape.scalars:
            values.append(observed[: shape.scalars])
        counts = torch.from_numpy(np.frombuffer(frame["counts"], np.int64).copy())
        values += [_floats(frame["frequencies_hz"]), counts]
        if self._decodes:
            values += _hidden(self._networks.decoder.hidden, _floats(frame["features"]))
            values.append(_floats(frame["logits"]).softmax(0))
        else:
            values.append(torch.arange(shape.actions) == frame["action"])
        return [tensor.numpy() for tensor in values]


def _floats(stored: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(stored, np.float32).copy())


def _linear(layers: Iterable[nn.Module]) -> list[nn.Linear]:
    return [layer for layer in layers if isinstance(layer, nn.Linear)]


def _hidden(layers: Iterable[nn.Module], values: Tensor) -> list[Tensor]:
    found = []
    for layer in layers:
        values = layer(values)
        if not isinstance(layer, nn.Linear):
            found.append(values)
    return found


def _strongest(weights: Tensor, targets: int, sources: int) -> NDArray[np.float32]:
    """Source by target. An electrode has several heads and rounds; its strongest stands for all."""
    parted = weights.numpy().reshape(-1, targets, weights.shape[1] // sources, sources)
    every = parted.transpose(3, 1, 0, 2).reshape(sources, targets, -1)
    return np.take_along_axis(every, np.abs(every).argmax(2)[..., None], 2)[..., 0]


@lru_cache(maxsize=1)
def _pathway(record: bytes, *actions: str) -> Pathway:
    directory = Path(os.fsdecode(record))
    return Pathway(directory, read_manifest(directory), list(actions))


def main() -> None:
    """Answers `Tracer`. A diagram is large, so it is sent only when it has changed."""
    channel, sent = Channel.to_parent(), None
    with suppress(ChannelClosed):
        while True:
            record, actions, frame = channel.take(None)
            diagram = lit = None
            with suppress(InputError):
                diagram, lit = _pathway(record, *actions).describe(frame)
            changed = {} if diagram is sent else {"diagram": diagram}
            channel.post(changed | {"activations": lit}, wait=True)
            sent = diagram


if __name__ == "__main__":
    main()
