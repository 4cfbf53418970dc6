"""The rig file: which devices there are, and which electrode each of their channels is."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.rig.geometry import MAX_ELECTRODES, Geometry, standard_grid
from bioloop.rig.limits import CHARGE_DENSITY_UC_PER_CM2
from bioloop.rig.probes import read_probe
from bioloop.settings import Settings, parse
from bioloop.toml_file import FORMAT_VERSION, read_toml

Port = Annotated[int, Field(ge=1, le=65_534)]
Pair = Field(min_length=2, max_length=2)


class Electrodes(Settings):
    channels: tuple[str, ...] = Field(min_length=1, max_length=MAX_ELECTRODES)
    """What the recording program calls each electrode, in their order; "" if it has no channel."""
    material: str
    """TiN or Pt."""
    diameter_um: float | None = Field(None, ge=1, le=10_000)
    """Of a contact on the standard grid."""
    probe_file: str | None = None
    """A probeinterface JSON file, in place of the standard grid. Relative to the rig file."""


class IntanSettings(Settings):
    host: str = "127.0.0.1"
    port: Port
    """RHX's command port. RHX is asked for the other two."""
    marker_output: int = Field(ge=1, le=16)
    """A digital output with nothing plugged in, which is pulsed to align the clocks."""


class OpenEphysSettings(Settings):
    host: str = "127.0.0.1"
    port: Port
    """The ZMQ Interface's data port."""


class StimJimSettings(Settings):
    port: str
    """The serial device."""
    electrodes: Annotated[tuple[int, ...], Pair]
    """Those that outputs 0 and 1 are wired to."""
    sync_lines: Annotated[tuple[Annotated[int, Field(ge=1, le=256)], ...], Pair]
    """The digital inputs, counted from 1, that IN0 and IN1 are wired to."""
    current_offsets: Annotated[tuple[Annotated[int, Field(ge=-100, le=100)], ...], Pair]
    """As the StimJim prints them when it starts."""


class Rig(Settings):
    format_version: int = FORMAT_VERSION
    timing_ms: float = Field(3, ge=0.5, le=15)
    """How long after its time a pulse may start. It is added to the blanking."""
    latency_ms: float | None = Field(None, ge=1, le=150)
    """How long spikes may take to arrive. By default, what is usual for the source."""
    emulator: str | None = Field(None, min_length=16)
    """Written by `bioloop emulate`. The rig counts as simulated if each device repeats it."""
    electrodes: Electrodes


class IntanRig(Rig):
    intan: IntanSettings


class StimJimRig(Rig):
    open_ephys: OpenEphysSettings
    stimjim: StimJimSettings


def read_rig(path: Path, overrides: Mapping[str, Any]) -> tuple[IntanRig | StimJimRig, Geometry]:
    values = merge(read_toml(path), overrides)
    try:
        rig = parse(_kind(values), values)
        geometry = _geometry(rig.electrodes, path.parent)
        if isinstance(rig, StimJimRig):
            _check_leads(rig.stimjim, geometry)
    except InputError as error:
        raise InputError(f"rig file {path}: {error}") from None
    return rig, geometry


def electrodes_by_channel(electrodes: Electrodes) -> dict[str, int]:
    return {channel_key(name): n for n, name in enumerate(electrodes.channels) if name.strip()}


def channel_key(name: str) -> str:
    return " ".join(name.lower().split())


def _kind(values: Mapping[str, Any]) -> type[IntanRig | StimJimRig]:
    """By the tables' names however they are spelled, so that a slip is then named as one."""
    tables = [key for key in values if key not in Rig.model_fields]
    intan, *others = (get_close_matches(n, tables) for n in ("intan", "open_ephys", "stimjim"))
    if bool(intan) == any(others):
        raise InputError("it needs either an [intan] table, or [open_ephys] and [stimjim]")
    return IntanRig if intan else StimJimRig


def _geometry(given: Electrodes, folder: Path) -> Geometry:
    if given.material.strip().lower() not in CHARGE_DENSITY_UC_PER_CM2:
        raise InputError(f"electrodes.material is {given.material!r}; allowed: TiN, Pt")
    if given.probe_file and given.diameter_um is None:
        geometry = read_probe(folder / Path(given.probe_file).expanduser())
    elif given.diameter_um and not given.probe_file:
        geometry = standard_grid(round(math.pi * given.diameter_um**2 / 4, 1))
    else:
        raise InputError("give either electrodes.diameter_um or electrodes.probe_file")
    names = list(map(channel_key, given.channels))
    if len(names) != geometry.count:
        raise InputError(
            f"electrodes.channels has {len(names)} names, and layout {geometry.name} has "
            f'{geometry.count} places; write "" for each that has no channel'
        )
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"electrodes.channels has {given.channels[names.index(twice[0])]!r} twice")
    reserved = {*geometry.reserved, *(number for number, name in enumerate(names) if not name)}
    if len(reserved) == geometry.count:
        raise InputError("electrodes.channels names no electrode that can be used")
    return replace(geometry, reserved=tuple(sorted(reserved)), material=given.material.strip())


def _check_leads(stimjim: StimJimSettings, geometry: Geometry) -> None:
    for key in ("electrodes", "sync_lines"):
        if len(set(pair := getattr(stimjim, key))) < 2:
            raise InputError(f"stimjim.{key} has {pair[0]} twice")
    if stray := set(stimjim.electrodes) - set(geometry.usable):
        raise InputError(
            f"stimjim.electrodes holds {min(stray)}; allowed: 0 to {geometry.count - 1}, except "
            f"the reserved {list(geometry.reserved)}"
        )
