"""A culture's file: its state as safetensors, with the recipe that regrows the rest."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from bioloop.culture.growth import Dish, grow
from bioloop.culture.parts import State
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
    recipe_json = recipe.model_dump_json()
    header = {
        "version": FORMAT_VERSION,
        "recipe": recipe_json,
        "wiring": _wiring_digest(dish),
        "checksum": _checksum(recipe_json, dish.state),
    }
    content = safetensors.numpy.save(dish.state._asdict(), {_KEY: json.dumps(header)})
    try:
        write_atomically(path, content)
    except OSError as error:
        raise Fault(f"cannot save the culture to {path}: {error.strerror}") from None


def read(path: Path) -> tuple[Recipe, Dish]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            require_version(header["version"], FORMAT_VERSION, path)
            state = State(*(file.get_tensor(name).copy() for name in State._fields))
        recipe = Recipe.model_validate_json(header["recipe"])
        checksum, wiring = header["checksum"], header["wiring"]
    except OSError as error:
        raise InputError(f"cannot read culture {path}: {error}") from None
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, ValidationError):
        raise InputError(f"{path} is not a saved culture, or is cut short") from None
    if checksum != _checksum(header["recipe"], state):
        raise InputError(f"{path} is damaged: its checksum does not match")
    dish = grow(recipe.kind, recipe.seed, recipe.geometry, recipe.settings)
    # The kernel checks no bounds, so the state must fit the dish. Only the queue can grow.
    fits = all(
        found.dtype == grown.dtype and (found.shape == grown.shape or found is state.queue)
        for found, grown in zip(
            state._asdict().values(), dish.state._asdict().values(), strict=True
        )
    )
    if wiring != _wiring_digest(dish) or not fits:
        raise InputError(
            f"{path} was saved by a version of bioloop or numpy that grows seed {recipe.seed} "
            "differently; open it with that version"
        )
    return recipe, dish._replace(state=state)


def _digest(arrays: Iterable[NDArray[Any]]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _wiring_digest(dish: Dish) -> str:
    return _digest([dish.network.arrivals, dish.contacts.listeners, dish.contacts.axons])


def _checksum(recipe_json: str, state: State) -> str:
    return _digest([np.frombuffer(recipe_json.encode(), np.uint8), *state])
