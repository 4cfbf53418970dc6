"""Reads a plan file into its steps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from bioloop.calibration.settings import CalibrationSettings
from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.rig.limits import Limits
from bioloop.session.request import NOT_RESUMED, preset_names
from bioloop.session.settings import SessionSettings
from bioloop.settings import Settings, parse
from bioloop.studies.controls.arms import BLOCK_S, MINUTES
from bioloop.toml_file import read_toml

MAX_STEPS = 100


class Check(Settings):
    seconds: float = Field(5, ge=0.1, le=600)
    """Of listening."""


class Calibrate(Settings):
    when: Literal["needed", "always"] = "needed"
    """`needed` starts with a drift check, if there is a calibration to compare with."""
    calibration: CalibrationSettings = CalibrationSettings()
    lead_ms: float | None = Field(None, gt=0, le=200)

    @property
    def names_settings(self) -> bool:
        return "calibration" in self.model_fields_set


class _PlayKeys(SessionSettings):
    session: str = "pong"
    resume: bool = False


@dataclass(frozen=True)
class Play:
    session: str
    resume: bool
    """Go on from the weights of the play step before."""
    settings: dict[str, Any]
    """Laid over the session's. They can only be judged together with those."""
    in_file: dict[str, Any]
    """What a session file held when the plan was read."""


class Rest(Settings):
    minutes: float = Field(gt=0, le=7 * 24 * 60)


class Controls(Settings):
    minutes: float = Field(MINUTES, ge=0)
    block_s: float = BLOCK_S
    arms: tuple[str, ...] | None = None


class Report(Settings):
    pass


@dataclass(frozen=True)
class Export:
    metadata: dict[str, Any]


Action = Check | Calibrate | Play | Rest | Controls | Report | Export
KINDS = ("check", "calibrate", "play", "rest", "controls", "report", "export")
_PLAIN: dict[str, type[Check | Calibrate | Rest | Controls | Report]] = {
    model.__name__.lower(): model for model in (Check, Calibrate, Rest, Controls, Report)
}


@dataclass(frozen=True)
class Step:
    number: int
    kind: str
    action: Action
    text: str
    """The table as JSON, by which a resumed day knows the step again."""

    def __str__(self) -> str:
        return f"step {self.number} ({self.kind})"


class PlanFile(Settings):
    array: str | None = None
    culture: str | None = None
    seed: int | None = Field(None, ge=0, le=2**52)
    limits: Limits = Limits()
    driver: dict[str, Any] = Field(default_factory=dict)
    step: tuple[dict[str, Any], ...] = Field((), max_length=MAX_STEPS)


@dataclass(frozen=True)
class DayPlan:
    path: Path
    array: str
    culture: str | None
    seed: int | None
    limits: Limits
    driver: dict[str, Any]
    steps: tuple[Step, ...]


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Say where the bad input is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_plan(path: Path) -> DayPlan:
    typed = read_toml(path)
    with naming(path):
        if isinstance(typed.get("step"), dict):
            raise InputError("write [[step]], with double brackets, above each step")
        for key in typed.keys() - PlanFile.model_fields.keys():
            if key in _PlayKeys.model_fields:
                place = f"[step.{key}]" if isinstance(typed[key], dict) else "it"
                raise InputError(f"{key} belongs to one step; write {place} below that [[step]]")
        given = parse(PlanFile, typed)
        if not given.step:
            raise InputError('it has no steps; start each with [[step]], and then do = "play"')
        steps: list[Step] = []
        for number, table in enumerate(given.step, 1):
            steps.append(_step(number, merge({}, table), steps, path.parent))
        if not given.array:
            raise InputError('it needs a line such as array = "sim:mature:1", above the steps')
    array = given.array.strip()
    if array.lower().endswith(".toml"):
        array = str(path.absolute().parent / Path(array).expanduser())
    return DayPlan(path, array, given.culture, given.seed, given.limits, given.driver, (*steps,))


def _step(number: int, table: dict[str, Any], earlier: list[Step], folder: Path) -> Step:
    keys, kinds = dict(table), ", ".join(KINDS)
    if "do" not in keys:
        meant = [key for key, value in keys.items() if str(value).lower() in KINDS]
        hint = f"; did you mean do in place of {meant[0]}?" if meant else ""
        raise InputError(f'step {number} needs a line do = "...", with one of {kinds}{hint}')
    if (kind := str(keys.pop("do")).strip().lower()) not in KINDS:
        raise InputError(f"step {number}: do is {table['do']!r}; allowed: {kinds}")
    with naming(f"step {number} ({kind})"):
        for key in ("array", "culture", "driver"):
            if key in keys:
                raise InputError(f"{key} is the whole day's; move it above the first [[step]]")
        plays = [step for step in earlier if isinstance(step.action, Play)]
        if kind in ("controls", "report", "export") and not plays:
            raise InputError("it needs a play step before it")
        action: Action
        if kind == "play":
            action = _play(keys, plays[-1] if plays else None, folder)
        elif kind == "export":
            action = Export(keys)
        else:
            spelled = {"when": str(keys["when"]).strip().lower()} if "when" in keys else {}
            action = parse(_PLAIN[kind], keys | spelled)
        uses_weights = isinstance(action, Controls) or (isinstance(action, Play) and action.resume)
        if uses_weights and any(step.kind == "calibrate" for step in earlier[plays[-1].number :]):
            raise InputError(
                f"it uses the weights of {plays[-1]}, which the calibration between them would "
                "make unfit; move the calibrate step"
            )
    return Step(number, kind, action, json.dumps(keys, sort_keys=True))


def _play(keys: dict[str, Any], before: Step | None, folder: Path) -> Play:
    if "preset" in keys:
        raise InputError("unknown setting preset; did you mean session?")
    settings = {key: keys[key] for key in keys if key in SessionSettings.model_fields}
    own = parse(_PlayKeys, {key: keys[key] for key in keys if key not in settings})
    if own.resume and not before:
        raise InputError("resume needs a play step before it")
    session = own.session.strip()
    if own.resume and before and "session" not in keys:
        assert isinstance(before.action, Play)
        session = before.action.session
        # Its session file would otherwise undo what that step laid over it.
        kept = {k: v for k, v in before.action.settings.items() if k not in NOT_RESUMED}
        settings = merge(kept, settings)
    elif session.lower() not in preset_names():
        session = str(folder / Path(session).expanduser())
    is_file = session.lower() not in preset_names() and Path(session).exists()
    return Play(session, own.resume, settings, read_toml(Path(session)) if is_file else {})
