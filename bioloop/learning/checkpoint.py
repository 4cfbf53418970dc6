"""A session's stored networks: each version of the acting weights, and the latest checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from bioloop.errors import InputError
from bioloop.learning.adam import Moments
from bioloop.policy.networks import Networks
from bioloop.storage import require_version, write_atomically

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.safetensors"


@dataclass
class Checkpoint:
    """All that the learner needs to go on as if it had not stopped."""

    networks: Networks
    version: int = 0
    """Updates so far. It goes on counting across resumed sessions."""
    mean_counts: list[float] | None = None
    optimizer_state: Moments = field(default_factory=dict)

    def save(self, directory: Path) -> None:
        """The version goes first: the loop never plays with weights that the record lacks."""
        path = version_path(directory, self.version)
        save_weights(path, self.networks.acting_weights(), self.version)
        tensors = {f"networks.{name}": value for name, value in self.networks.state_dict().items()}
        for index, state in self.optimizer_state.items():
            tensors |= {f"optimizer.{index}.{name}": value for name, value in state.items()}
        if self.mean_counts is not None:
            tensors["mean_counts"] = torch.tensor(self.mean_counts, dtype=torch.float64)
        save_weights(directory / CHECKPOINT, tensors, self.version)

    @classmethod
    def load(cls, directory: Path, networks: Networks) -> "Checkpoint":
        """Fill `networks`, which must have the stored architecture."""
        path = directory / CHECKPOINT
        tensors, version = _read(path)
        checkpoint, weights = cls(networks, version), {}
        for key, tensor in tensors.items():
            group, _, name = key.partition(".")
            if group == "networks":
                weights[name] = tensor
            elif group == "optimizer":
                index, _, name = name.partition(".")
                checkpoint.optimizer_state.setdefault(int(index), {})[name] = tensor
            else:
                checkpoint.mean_counts = tensor.tolist()
        _fill(networks.state_dict(), weights, path)
        return checkpoint


def load_for_other_electrodes(directory: Path, networks: Networks) -> None:
    """Another culture's checkpoint, but for the two layers that touch electrodes."""
    decoder = "decoder.hidden.0." if networks.config.decoder_use_mlp else "decoder.readout."
    ours = networks.state_dict()
    kept = {name for name in ours if name.startswith(("encoder.trunk.4.", decoder))}
    stored = {
        key.removeprefix("networks."): tensor
        for key, tensor in _read(directory / CHECKPOINT)[0].items()
        if key.startswith("networks.")
    }
    _fill(ours, stored | {name: ours[name] for name in kept}, directory / CHECKPOINT)


def save_weights(path: Path, tensors: dict[str, Tensor], version: int = 0) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One key, because safetensors writes several in an order that changes from run to run.
    metadata = {"bioloop": f"{FORMAT_VERSION} {version}"}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_weights(path: Path, targets: dict[str, Tensor]) -> None:
    """Copy the stored tensors into `targets`, which must match them."""
    _fill(targets, _read(path)[0], path)


def version_path(directory: Path, version: int) -> Path:
    return directory / "weights" / f"{version:06d}.safetensors"


def _read(path: Path) -> tuple[dict[str, Tensor], int]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            format_version, version = map(int, file.metadata()["bioloop"].split())
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read the weights in {path}: {error}") from None
    require_version(format_version, FORMAT_VERSION, path)
    return tensors, version


def _fill(targets: dict[str, Tensor], stored: dict[str, Tensor], path: Path) -> None:
    def size(tensors: dict[str, Tensor], name: str) -> str:
        return " x ".join(map(str, tensors[name].shape)) if name in tensors else "absent"

    for name in sorted(targets.keys() | stored.keys()):
        if size(targets, name) != size(stored, name):
            raise InputError(
                f"{path} does not fit these settings: {name} is {size(stored, name)} there and "
                f"{size(targets, name)} here"
            )
        if not stored[name].isfinite().all():
            raise InputError(f"{path} is damaged: {name} holds NaN or infinity")
        targets[name].copy_(stored[name])
