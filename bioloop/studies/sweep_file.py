"""Reads a sweep file into its runs, each checked before the first one starts."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

import bioloop
from bioloop.culture.settings import KINDS, CultureSettings
from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.session.request import PRESETS, preset_names, resolve
from bioloop.settings import Settings, parse
from bioloop.studies.scores import Measure
from bioloop.studies.sweep_index import Arm, Index, Run
from bioloop.toml_file import read_toml

MAX_RUNS, MAX_ARMS = 10_000, 500
_SET_BY_THE_SWEEP = {
    "seed": "each run takes its culture's seed; list those in cultures",
    "culture": "each run grows its own simulated culture, with no profile",
    "control": "each run grows its own simulated culture, with no profile",
}


class SweepFile(Settings):
    preset: str = "pong"
    cultures: tuple[Annotated[int, Field(ge=0, le=2**53)], ...] = Field(min_length=1)
    """Their seeds."""
    measure: Measure | None = None
    effect: float | None = Field(None, gt=0)
    """The smallest difference in the measure that a study should find."""
    settings: dict[str, Any] = Field(default_factory=dict)
    conditions: dict[str, dict[str, Any]] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    index: Index
    jobs: dict[str, dict[str, Any]]
    """The arguments of `bioloop.run`, by the name of the run's folder."""


def flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def assignment(key: str, value: object) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def read_plan(path: Path) -> Plan:
    typed = read_toml(path)
    try:
        return _plan(_checked(typed))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _checked(typed: dict[str, Any]) -> SweepFile:
    cultures = typed.get("cultures")
    if type(cultures) is int and 0 < cultures <= MAX_RUNS:
        cultures = list(range(1, cultures + 1))
    if not isinstance(cultures, list):
        raise InputError(
            f"cultures is {'missing' if cultures is None else repr(cultures)}; allowed, above the "
            f"first [table]: how many, from 1 to {MAX_RUNS:,}, or their seeds, such as [101, 102]"
        )
    if unknown := sorted(typed.keys() - SweepFile.model_fields.keys()):
        raise InputError(
            f"unknown key {unknown[0]}; allowed: {', '.join(SweepFile.model_fields)}. "
            "A session's settings go under [settings]"
        )
    file = parse(SweepFile, typed | {"cultures": cultures})
    if len(set(file.cultures)) < len(file.cultures):
        raise InputError("cultures holds a seed twice, which would count one culture as two")
    if file.preset.strip().lower() not in preset_names():
        raise InputError(f"preset is {file.preset!r}; allowed: {', '.join(preset_names())}")
    return file


def _plan(file: SweepFile) -> Plan:
    # Or [conditions.silent] would be DishBrain's Stimulus under another name.
    named = read_toml(PRESETS / f"{file.preset.strip().lower()}.toml").get("conditions", {})
    conditions = {
        name: ({"condition": name} if name in named else {}) | changes
        for name, changes in (file.conditions or {"": {}}).items()
    }
    grid = dict(flattened(file.grid))
    _check_grid(grid, conditions, len(file.cultures))
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def name_of(condition: str, point: dict[str, Any]) -> str:
        words = [condition, *(assignment(key, value) for key, value in point.items())]
        return ", ".join(filter(None, words)) or file.preset

    arms, jobs, seen = [], {}, dict[str, str]()
    for point, (condition, changes) in product(points, conditions.items()):
        name = name_of(condition, point)
        reference = name_of(next(iter(conditions)), point if len(conditions) > 1 else points[0])
        settings = merge(merge(file.settings, changes), point)
        try:
            kind, digest = _checked_arm(file, settings)
        except InputError as error:
            raise InputError(f"in {name}: {error}") from None
        if digest in seen:
            raise InputError(f"{seen[digest]} and {name} have the same settings")
        seen[digest] = name
        # The folder is named by what decides its result, so an edited file reuses what it can.
        runs = [Run(culture=seed, folder=f"{digest}-{seed}") for seed in file.cultures]
        arms.append(Arm(name=name, against=None if name == reference else reference, runs=runs))
        for run in runs:
            dish = {"array": f"sim:{kind}:{run.culture}", "seed": run.culture}
            jobs[run.folder] = {"session": file.preset, "settings": settings | dish}
    return Plan(Index(arms=arms, measure=file.measure, effect=file.effect), jobs)


def _check_grid(grid: dict[str, Any], conditions: dict[str, dict[str, Any]], cultures: int) -> None:
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{key} must be a list of the values to try, such as [1, 2]")
    arms = len(conditions) * prod(map(len, grid.values()))
    if arms > MAX_ARMS or arms * cultures > MAX_RUNS:
        raise InputError(
            f"it has {arms:,} combinations on {cultures:,} cultures; allowed: up to {MAX_ARMS} "
            f"combinations and {MAX_RUNS:,} runs"
        )
    for name, changes in conditions.items():
        if both := sorted(grid.keys() & dict(flattened(changes)).keys()):
            raise InputError(f"{both[0]} is set by both the grid and the condition {name}")


def _checked_arm(file: SweepFile, changes: dict[str, Any]) -> tuple[str, str]:
    """The kind of culture, and a digest of everything else that decides a run's result."""
    for key, because in _SET_BY_THE_SWEEP.items():
        if key in changes:
            raise InputError(f"{key} cannot be set: {because}")
    settings = resolve(file.preset, changes).settings
    kind = re.fullmatch(rf"sim:({'|'.join(KINDS)})", settings.array.strip().lower())
    if not kind:
        raise InputError(
            f"array is {settings.array!r}; a sweep runs only simulated cultures. Allowed: "
            f"sim:KIND with no seed, where KIND is one of {', '.join(KINDS)}"
        )
    parse(CultureSettings, settings.driver, "driver").check_for(kind[1])
    if file.measure == "hit_rate" and settings.game != "pong":
        raise InputError("measure is hit_rate, and only Pong has hits and misses")
    decisive = [bioloop.__version__, settings.model_dump(mode="json") | {"array": kind[0]}]
    return kind[1], hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:10]
