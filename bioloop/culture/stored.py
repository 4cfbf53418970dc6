"""A culture's file. It holds the whole dish, so it opens however seeds come to be grown."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from bioloop.culture.electrodes import Faults
from bioloop.culture.growth import Dish
from bioloop.culture.parts import Contacts, Network, Physiology, State
from bioloop.culture.settings import CultureSettings
from bioloop.errors import Fault, InputError
from bioloop.rig.geometry import Geometry
from bioloop.settings import Settings
from bioloop.storage import require_version, write_atomically

FORMAT_VERSION = 1
_KEY = "bioloop_culture"


class Recipe(Settings):
    kind: str
    seed: int = Field(ge=0)
    geometry: Geometry
    settings: CultureSettings
    now_us: int


def write(path: Path, recipe: Recipe, dish: Dish) -> None:
    arrays = dish.network._asdict() | dish.contacts._asdict() | dish.state._asdict()
    constants = {"body": dish.body._asdict(), "faults": dish.faults._asdict()}
    described = json.dumps({"recipe": recipe.model_dump_json(), **constants})
    header = {
        "version": FORMAT_VERSION,
        "dish": described,
        "checksum": _checksum(described, arrays),
    }
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = safetensors.numpy.save(contiguous, {_KEY: json.dumps(header)})
    try:
        write_atomically(path, content)
    except OSError as error:
        raise Fault(f"cannot save the culture to {path}: {error.strerror}") from None


def read(path: Path) -> tuple[Recipe, Dish]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            require_version(header["version"], FORMAT_VERSION, path)
            arrays = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
        # The kernel checks no bounds, so nothing damaged may reach it.
        if header["checksum"] != _checksum(header["dish"], arrays):
            raise InputError(f"{path} is damaged: its checksum does not match")
        described = json.loads(header["dish"])
        return Recipe.model_validate_json(described["recipe"]), Dish(
            Physiology(**described["body"]),
            Network(*(arrays[name] for name in Network._fields)),
            Contacts(*(arrays[name] for name in Contacts._fields)),
            State(*(arrays[name] for name in State._fields)),
            Faults(*(tuple(described["faults"][name]) for name in Faults._fields)),
        )
    except OSError as error:
        raise InputError(f"cannot read culture {path}: {error}") from None
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, ValidationError):
        raise InputError(f"{path} is not a saved culture, or is cut short") from None


def _checksum(described: str, arrays: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(described.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
