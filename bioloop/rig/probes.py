"""An array's geometry from a probeinterface file."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from bioloop.errors import InputError
from bioloop.rig.geometry import MAX_ELECTRODES, Geometry

MAX_FILE_MB = 32
MAX_SPAN_UM = 100_000
UM_PER_UNIT = {"um": 1.0, "mm": 1e3, "m": 1e6}


def read_probe(path: Path) -> Geometry:
    """An electrode's number is its device channel, or its place in the file if none is wired.

    Channels without a contact are reserved. The material is the probe's `material` annotation.
    """
    probes = _load(path.expanduser())
    positions_um = np.concatenate([_flat_positions_um(probe, path) for probe in probes])
    areas_um2 = np.concatenate([_areas_um2(probe, path) for probe in probes])
    channels = _channels(probes, path)
    wired = channels >= 0
    channels, positions_um = channels[wired], positions_um[wired]
    if not len(channels) or channels.max() >= MAX_ELECTRODES:
        count = channels.max(initial=-1) + 1
        raise InputError(f"{path} has {count} channels; allowed: 1 to {MAX_ELECTRODES}")
    if len(set(channels)) < len(channels):
        raise InputError(f"{path} wires two contacts to one channel")
    if not np.ptp(positions_um, axis=0).max() <= MAX_SPAN_UM:
        raise InputError(
            f"{path} has contacts over {MAX_SPAN_UM // 1000} mm apart, or at no position; "
            "check its si_units"
        )
    by_channel = np.tile(positions_um[0], (channels.max() + 1, 1))
    by_channel[channels] = positions_um
    materials = {str(probe.annotations.get("material") or "") for probe in probes}
    return Geometry(
        name=path.stem,
        positions_um=tuple((x, y) for x, y in by_channel.tolist()),
        reserved=tuple(np.setdiff1d(np.arange(len(by_channel)), channels).tolist()),
        area_um2=float(areas_um2[wired].min()),
        material=(materials.pop() or None) if len(materials) == 1 else None,
    )


def _load(path: Path) -> list[Any]:
    from probeinterface import ProbeGroup

    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_MB * 2**20 + 1)
    except OSError as error:
        raise InputError(f"cannot read probe file {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_MB * 2**20:
        raise InputError(f"{path} is over {MAX_FILE_MB} MB, too large for a probe file")
    try:
        probes: list[Any] = ProbeGroup.from_dict(json.loads(content)).probes
    except Exception as error:  # The library has no error type of its own, and also asserts.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a probeinterface JSON file: {cause}") from None
    if not probes:
        raise InputError(f"{path} holds no probe")
    return probes


def _um_per_unit(probe: Any, path: Path) -> float:
    if probe.si_units not in list(UM_PER_UNIT):
        raise InputError(f"{path} has si_units {probe.si_units!r}; allowed: um, mm, m")
    return UM_PER_UNIT[probe.si_units]


def _flat_positions_um(probe: Any, path: Path) -> Any:
    positions_um = probe.contact_positions.astype(float) * _um_per_unit(probe, path)
    if probe.ndim == 2:
        return positions_um
    level_axes = np.flatnonzero(np.ptp(positions_um, axis=0) == 0)
    if not len(level_axes):
        raise InputError(f"{path} has contacts in three dimensions; a dish needs them in a plane")
    return np.delete(positions_um, level_axes[-1], axis=1)


def _areas_um2(probe: Any, path: Path) -> list[float]:
    try:
        areas = [
            math.pi * size["radius"] ** 2
            if shape == "circle"
            else size["width"] * size["width" if shape == "square" else "height"]
            for shape, size in zip(probe.contact_shapes, probe.contact_shape_params, strict=True)
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} lacks a contact's radius, width or height") from None
    return [area * _um_per_unit(probe, path) ** 2 for area in areas]


def _channels(probes: list[Any], path: Path) -> Any:
    wiring = [probe.device_channel_indices for probe in probes]
    unwired = [channels is None for channels in wiring]
    if all(unwired):
        return np.arange(sum(probe.get_contact_count() for probe in probes))
    if any(unwired):
        raise InputError(f"{path} gives device channels for only some of its probes")
    return np.concatenate(wiring)
